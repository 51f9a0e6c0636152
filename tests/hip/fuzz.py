"""Feeds the simulator damaged code objects: `python -m hip.fuzz FILE SEED ROUNDS`."""

import re
import struct

import numpy as np

from kernelproof.prebuilt.elf import Elf
from sim.fuzzing import fuzz


def kernel_code(image):
    """Where each kernel's instructions lie in the file, by its name."""
    code, sections = {}, Elf(image).sections()
    text, names = sections[".text"], image[sections[".dynstr"]]
    functions = [
        it for it in struct.iter_unpack("<IB3xQQ", image[sections[".dynsym"]]) if it[1] & 15 == 2
    ]
    lowest = min(address for _, _, address, _ in functions)  # the section starts with a kernel
    for name, _, address, length in functions:
        first = text.start + address - lowest
        code[names[name:].partition(b"\0")[0].decode()] = range(first, first + length, 4)
    return code


def damaged(image, code, rng):
    data = bytearray(image)
    descriptors = [found.start() - 16 for found in re.finditer(rb"(?s)\0{20}...\0.\0.\0", image)]
    places = rng.choice(
        [
            code,
            code,
            code,
            range(0, 600, 4),
            range(0, len(image) - 4, 4),
            range(len(image) - 1700, len(image) - 4, 4),
        ]
        + [range(start, start + 64, 4) for start in rng.sample(descriptors, 1)]
    )
    for _ in range(rng.choice([1, 2, 8])):
        at = rng.choice(places)
        (word,) = struct.unpack_from("<I", data, at)
        flipped = word ^ 1 << rng.randrange(32)
        others = [
            0,
            2**32 - 1,
            rng.getrandbits(32),
            word ^ rng.getrandbits(10) << rng.randrange(23),
        ]
        struct.pack_into("<I", data, at, rng.choice([flipped, *others]))
    return bytes(data)


def rounds_of(image):
    code = kernel_code(image)

    def draw(rng):
        kernel = rng.choice(sorted(code))
        launch = kernel, 2, 128, np.zeros(4096, "i4"), np.zeros(4096, "i4"), 0
        return damaged(image, code[kernel], rng), *launch

    return draw


if __name__ == "__main__":
    fuzz(rounds_of)
