"""What this host offers to a staged build."""

import ctypes
import os
import platform
import sysconfig
from pathlib import Path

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
    content = path.read_bytes() if versions and path.is_file() else None
    absent = [name for name in versions if content and name.encode() + b"\0" not in content]
    return f"{', '.join(absent)} in {path}" if absent else ""
