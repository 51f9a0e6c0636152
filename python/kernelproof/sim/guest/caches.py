"""Where compilers keep what they make for the simulator.

It must stay apart from what they make for a GPU: a tuner's choice here rests on no measurement, and
code from there may carry no PTX.
"""

import os
from pathlib import Path

_APART = "kernelproof-sim"


def keep_apart(variable: str) -> Path:
    """Points the variable at a folder of the simulator's, inside the one that it names if any."""
    folder = Path(given) if (given := os.environ.get(variable)) else None
    if folder is None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(home, _APART, variable.lower().removesuffix("_dir").removesuffix("_cache"))
    elif _APART not in folder.parts:
        folder /= _APART
    os.environ[variable] = str(folder)
    return folder
