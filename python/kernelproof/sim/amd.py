"""Which AMD chip to simulate for some code."""

import mmap
import re

CHIPS = ("gfx950", "gfx942")
RUNTIMES = ("libamdhip64.so.6", "libamdhip64.so.7")

# The start of an AMD code object's ELF header, up to the byte that numbers its chip.
_HEADER = re.compile(rb"\x7fELF\x02\x01\x01\x40.{10}\xe0\x00.{28}(.)", re.DOTALL)
_NUMBERS = {"gfx950": b"\x4f", "gfx942": b"\x4c"}


def is_amd_code(image: bytes) -> bool:
    """Any bare ELF file counts, so that a damaged one is refused for what is wrong with it."""
    is_cubin = image[18:20] == b"\xbe\x00"
    return image.startswith((b"__CLANG_OFFLOAD", b"CCOB", b"\x7fELF")) and not is_cubin


def chip_for(image: bytes | mmap.mmap) -> str:
    """The first of CHIPS that a code object, bundle or program has code for, else the first."""
    found = set(_HEADER.findall(image))
    return next((chip for chip in CHIPS if _NUMBERS[chip] in found), CHIPS[0])
