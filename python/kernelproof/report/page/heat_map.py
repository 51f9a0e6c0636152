"""A row's heat map, as an image that lives in its own address."""

import base64
import struct
import zlib
from collections.abc import Sequence

LEGEND = (
    "the last axis runs across and the others down. Blue is within the bound, and orange to dark "
    "red ever further beyond it."
)
_PALETTE = bytes.fromhex("eef4fb d8e6f5 c0d7ee a6c6e6 fdb863 f98e3b ea5a24 c92a1d 96111a 5c0812")
_INDICES = bytes.maketrans(b"0123456789", bytes(range(10)))


def as_image(rows: Sequence[str]) -> str:
    """A PNG with a pixel for each digit."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE" + _PALETTE,
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.encode().translate(_INDICES) for row in rows)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
