"""What this host offers to a staged build."""

import ctypes
import os
import platform
import sysconfig
from pathlib import Path

from kernelproof.prebuilt.elf import Elf

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def cpu() -> str:
    return platform.machine()


def python_abi() -> str:
    return str(sysconfig.get_config_var("SOABI"))


def lacks(library: str, versions: list[str]) -> str:
    """What the host lacks of this library and these symbol versions, or "" if nothing."""
    try:
        handle = ctypes.CDLL(library)._handle
    except OSError:
        return library
    link_map = ctypes.POINTER(_LinkMap)()
    dlinfo = ctypes.CDLL("libdl.so.2").dlinfo
    if dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map)):
        return ""  # the loader will say, if anything is amiss
    path = Path(os.fsdecode(link_map.contents.path))
    present = Elf.at(path).strings(versions) if versions and path.is_file() else versions
    absent = [name for name in versions if name not in present]
    return f"{', '.join(absent)} in {path}" if absent else ""
