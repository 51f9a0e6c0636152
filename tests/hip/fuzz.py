"""Feeds the simulator damaged code objects: `python -m hip.fuzz FILE SEED ROUNDS`."""

import random
import re
import struct
import sys
from pathlib import Path

import numpy as np

from sim.fuzzing import outcome


def kernel_code(image):
    """Where each kernel's instructions lie in the file, by its name."""
    start, count = struct.unpack_from("<Q12xH", image, 40)
    sections = [struct.unpack_from("<4xI8xQQQI20x", image, start + 64 * n) for n in range(count)]
    _, _, offset, size, strings = next(section for section in sections if section[0] == 11)
    code = {}
    for name, kind, index, address, length in struct.iter_unpack("<IBxHQQ", image[offset:][:size]):
        if kind & 15 == 2:
            first = address - sections[index][1] + sections[index][2]
            words = image[sections[strings][2] + name :].partition(b"\0")[0]
            code[words.decode()] = range(first, first + length, 4)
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


def main(path, seed, rounds):
    image = Path(path).read_bytes()
    code = kernel_code(image)
    for number in range(int(rounds)):
        rng = random.Random(f"{seed} {number}")
        kernel = rng.choice(sorted(code))
        launch = kernel, 2, 128, np.zeros(4096, "i4"), np.zeros(4096, "i4"), 0
        print(number, outcome(damaged(image, code[kernel], rng), *launch), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
