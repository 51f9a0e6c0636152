"""Reads the mask that transformers made, and cuts it into pieces that `attention` can express.

Nothing is assumed about where a mask came from, so padding on either side, windows, packed
sequences, static caches and a caller's own masks all take the same path.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernelproof.models.patch.site import Declined

_MOST_RUNS = 64  # in one sequence; beyond it, a dense mask is the faster way


class Run(NamedTuple):
    """Consecutive queries, and all the keys that they see. It may be none."""

    queries: slice
    keys: slice
    is_causal: bool = False
    window: int = 0


class Piece(NamedTuple):
    sequences: slice
    run: Run


def unmasked(queries: int, keys: int, is_causal: bool) -> list[Piece]:
    """As for torch's `is_causal`, which aligns the first query with the first key."""
    if is_causal and queries > keys:
        raise Declined("causal attention has more queries than keys")
    return [
        Piece(slice(None), Run(slice(queries), slice(queries if is_causal else keys), is_causal))
    ]


def pieces_of(mask: Tensor) -> list[Piece] | str:
    """For a mask `[batch or 1, 1, queries, keys]`, or else why there are none."""
    visible = mask[:, 0]
    if mask.dtype != torch.bool:
        visible = visible == 0
        if not (visible | (mask[:, 0] <= torch.finfo(mask.dtype).min)).all():
            return "the attention mask adds a bias"
    starts = visible.view(torch.uint8).argmax(-1)
    rises = visible[..., 1:] > visible[..., :-1]
    edges = rises.sum(-1, dtype=torch.int32) + visible[..., 0]
    spans = torch.stack([starts, starts + visible.sum(-1, dtype=torch.int32), edges], -1).tolist()

    pieces, first = [], 0
    for rows, alike in itertools.groupby(spans):
        if any(edges > 1 for _, _, edges in rows):
            return "the attention mask has a gap among a query's keys"
        runs, count = list(_runs(rows)), len(list(alike))
        if len(runs) > _MOST_RUNS:
            return "the attention mask is too irregular"
        sequences = slice(None) if count == len(spans) else slice(first, first + count)
        pieces += [Piece(sequences, run) for run in runs]
        first += count
    return pieces


def _runs(rows: Sequence[Sequence[int]]) -> Iterator[Run]:
    """Each row starts with the first key that a query sees, and the one after its last."""
    first = 0
    while first < len(rows):
        start, stop = rows[first][:2]
        end, window, is_causal = first + 1, 0, False
        while end < len(rows) and rows[end] == rows[first]:
            end += 1
        while end < len(rows) and start < stop and (is_causal or end == first + 1):
            low, high = rows[end][:2]
            width = window or (high - low if low == start + 1 else 0)
            if high != stop + 1 or low != (high - width if width else start):
                break
            end, stop, window, is_causal = end + 1, high, width, True
        yield Run(slice(first, end), slice(start, stop), is_causal, window)
        first = end
