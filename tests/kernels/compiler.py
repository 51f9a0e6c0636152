import os
import shutil
import subprocess
from pathlib import Path

from needs import need

HERE = Path(__file__).parent


def plain_environment():
    """Without the sanitizer that the tests may be running under."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def compile_program(name, *flags):
    compiler = need(shutil.which("c++"), "a C++ compiler")
    command = [
        compiler,
        "-std=c++17",
        f"-I{HERE.parents[1]}/csrc",
        HERE / "programs" / name,
        *flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=plain_environment())
    assert done.returncode == 0, done.stderr
