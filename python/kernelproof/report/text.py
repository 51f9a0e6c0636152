"""Plain text that is safe on a terminal and the same in a log."""

import os
import sys
from collections.abc import Iterable, Sequence

_COLOURS = {"green": 32, "red": 31, "yellow": 33, "bold": 1}


def printable(text: str) -> str:
    """With control characters spelled out, so that a kernel's message cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str, end: str = "\n") -> None:
    print(printable(line), end=end, flush=True)


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def coloured(text: str, colour: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def table(header: Sequence[str], lines: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    cells = [[printable(str(cell)) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [
        "  ".join(
            (str.ljust if column < left else str.rjust)(cell, widths[column])
            for column, cell in enumerate(line)
        ).rstrip()
        for line in cells
    ]
    return "\n".join([coloured(aligned[0], "bold"), *aligned[1:]])
