"""What an error that a kernel or a spec raised means, and how to say it."""

import dis
import sysconfig
import traceback
from pathlib import Path

from kernelproof.files import is_users_module
from kernelproof.specs.spec import Kernel

_LONGEST_MESSAGE = 1000
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_FRAMEWORKS = ("torch", "numpy", "triton", "ml_dtypes")


def said(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}"


def place_of(error: Exception) -> str:
    """The last line of the user's own file that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame, line) for frame, line in frames if is_users_module(frame.f_globals)]
    return f" (at {Path(own[-1][0].f_code.co_filename).name}:{own[-1][1]})" if own else ""


def is_declined(error: Exception, kernel: Kernel) -> bool:
    """Whether the kernel itself said that it lacks this case. torch raises the same error for an
    operator that it lacks, and that is the kernel breaking."""
    last = error.__traceback__
    if not isinstance(error, NotImplementedError) or last is None:
        return False
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    package = str(last.tb_frame.f_globals.get("__name__")).partition(".")[0]
    if dis.opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS":  # compiled code raised it
        return package == "kernelproof" and not hasattr(kernel, "__code__")
    if package in _FRAMEWORKS:
        return False
    is_installed = any(Path(code.co_filename).is_relative_to(folder) for folder in _INSTALLED)
    return not is_installed or package == str(getattr(kernel, "__module__", "")).partition(".")[0]
