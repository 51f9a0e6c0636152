"""Known reasons for an attention that is out of bounds."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelproof.catalog.attention import outcome
from kernelproof.catalog.attention.reference import Sequence
from kernelproof.numerics.formats import Array, DType
from kernelproof.specs.spec import Arguments, Fit, Results

Sequences = Callable[[Arguments], Iterator[tuple[outcome.Place, Sequence]]]
Score = Callable[[Array, Array, float], Array]

STALE = (
    "It reads slots of the cache that no query sees, where engines leave stale NaN: those past a "
    "sequence's end, or pages before its window. Multiplying them by 0 is not enough."
)


def _narrow_scores(dtype: DType) -> dict[str, list[Score]]:
    rnd, wide = dtype.round, "Keep them in fp32, or accept the loss with --slack."
    return {
        f"Its scores are rounded to 16 bits, as in transformers' eager attention. {wide}": [
            lambda q, k, scale: rnd(rnd(q @ k) * np.float32(scale)),
            lambda q, k, scale: rnd(q @ k * np.float32(scale)),
            lambda q, k, scale: rnd(q @ k) * scale,
            lambda q, k, scale: rnd(rnd(q * np.float32(scale)) @ k),
        ],
        f"Its scaled queries are rounded to 16 bits, and so its scores lose bits. {wide}": [
            lambda q, k, scale: rnd(q * np.float32(scale)) @ k,
            lambda q, k, scale: rnd(q * np.float32(scale * np.log2(np.e))) @ k * np.log(2),
        ],
    }


def lost_precision(arguments: Arguments, sequences: Sequences, results: Results, fits: Fit) -> str:
    """Repeats each way of rounding, so it is named only if it gives these very errors."""
    dtype = arguments["q"].dtype
    for cause, ways in _narrow_scores(dtype).items() if dtype.itemsize == 2 else ():
        for score in ways:
            rounded = ((place, replace(s, score=score)) for place, s in sequences(arguments))
            if fits(outcome.expected(arguments, rounded, results)):
                return cause
    return ""
