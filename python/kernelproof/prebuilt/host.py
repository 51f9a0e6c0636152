"""This host's processor, Python, libraries and allocator."""

import ctypes
import os
import platform
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from kernelproof.prebuilt.elf import Elf

_LOADER, _RTLD_DI_LINKMAP = ctypes.CDLL("libdl.so.2"), 2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def cpu() -> str:
    return platform.machine()


def python_abi() -> str:
    return str(sysconfig.get_config_var("SOABI"))


def loaded_from(library: ctypes.CDLL) -> Iterator[bytes]:
    """Its path, and then that of each library that the loader brought in after it."""
    entry = ctypes.c_void_p()
    _LOADER.dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(entry))
    address = entry.value
    while address:
        link = _LinkMap.from_address(address)
        yield link.name or b""
        address = link.next


def lacks(library: str, versions: list[str]) -> str:
    """What the host lacks of this library and these symbol versions, or "" if nothing."""
    try:
        loaded = ctypes.CDLL(library)
    except OSError:
        return library
    path = Path(os.fsdecode(next(loaded_from(loaded), b"")))
    if not (versions and path.is_file()):
        return ""  # the loader will say, if anything is amiss
    present = Elf.at(path).strings(versions)
    absent = [name for name in versions if name not in present]
    return f"{', '.join(absent)} in {path}" if absent else ""


def keep_freed_memory(all_of_it: bool = False) -> None:
    """Else each large temporary is mapped afresh, which takes as long as using it."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(*((_M_MMAP_MAX, 0) if all_of_it else (_M_MMAP_THRESHOLD, 32 << 20)))
        mallopt(_M_TRIM_THRESHOLD, -1 if all_of_it else 256 << 20)
