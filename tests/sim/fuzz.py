"""Feeds the simulator damaged code: `python -m sim.fuzz FILE SEED ROUNDS`."""

import random
import re
import struct

import numpy as np

from sim.fuzzing import fuzz

ODD_TOKENS = ["0", "-1", "4294967296", "99999999999999999999", "{", "}", "[", '"', "/*", "_", "\0"]


def damaged_text(text: str, rng: random.Random) -> bytes:
    tokens = re.findall(r"\.?[\w%$]+\s*|.", text, re.S)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(tokens)), rng.choice(tokens)
        # One of the same kind mostly gets past the parser, and so reaches the interpreter.
        alike = rng.choice(
            [it for it in rng.sample(tokens, 99) if it[:1] == tokens[at][:1]] or [""]
        )
        tokens[at] = rng.choice(
            ["", other, tokens[at] + other, rng.choice(ODD_TOKENS), *[alike] * 5]
        )
    return "".join(tokens).encode()[: rng.choice([None] * 19 + [rng.randrange(len(text))])]


def damaged_binary(image: bytes, rng: random.Random) -> bytes:
    data = bytearray(image)
    starts = [0, *(found.start() for found in re.finditer(rb"\x7fELF|\.version", image))]
    for _ in range(rng.choice([1, 2, 8])):
        near_header = rng.choice(starts) + rng.randrange(-96, 96)
        at = rng.choice([near_header, rng.randrange(len(data))]) % (len(data) - 4) // 4 * 4
        struct.pack_into("<I", data, at, rng.choice([0, 1, 2**31, 2**32 - 1, rng.getrandbits(12)]))
    return bytes(data)


def rounds_of(image):
    text = image.decode(errors="replace")
    kernels = re.findall(r"\.entry (\w+)\([^,)]*,[^,)]*\)", text)  # those with two parameters

    def draw(rng):
        kernel = rng.choice(kernels)
        if image.startswith(b"\x50\xed"):
            code = damaged_binary(image, rng)
        else:  # the other kernels' text would only dilute the damage
            alone = re.sub(rf"\.visible \.entry (?!{kernel}\().*?\n}}\n", "", text, flags=re.S)
            code = damaged_text(re.sub(r"//.*", "", alone), rng)
        return code, kernel, 2, 64, np.zeros(4096, "i4"), np.arange(4096, dtype="i4")

    return draw


if __name__ == "__main__":
    fuzz(rounds_of)
