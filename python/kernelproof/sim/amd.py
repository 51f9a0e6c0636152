"""Which AMD chip to simulate for some code."""

from kernelproof.prebuilt.elf import AMD, MAGIC, NVIDIA, Elf, Image

CHIPS = {"gfx950": 0x4F, "gfx942": 0x4C}  # each with its number in a code object's flags
RUNTIMES = ("libamdhip64.so.6", "libamdhip64.so.7")


def is_amd_code(image: bytes) -> bool:
    """Any bare ELF file counts, so that a damaged one is refused for what is wrong with it."""
    return image.startswith((b"__CLANG_OFFLOAD", b"CCOB", MAGIC)) and Elf(image).machine != NVIDIA


def chip_for(image: Image) -> str:
    """The first of CHIPS that a code object, bundle or program has code for, else the first."""
    found = {code.flags & 0xFF for code in Elf(image).embedded() if code.machine == AMD}
    return next((chip for chip, number in CHIPS.items() if number in found), next(iter(CHIPS)))
