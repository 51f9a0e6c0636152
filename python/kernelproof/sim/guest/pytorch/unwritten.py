"""Following values that nothing has written through torch's operators.

Correct programs copy such values, and mask them. So an operator is tried with several values in
their place, and the results that change count as unwritten too. Only their reaching the host, or
deciding where an operator looks, is a finding.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from .memory import Place
from .values import differences, words_of

# In every byte. As floats these give 0, NaN, and large numbers of either sign.
_TRIAL_BYTES = (0x00, 0xFF, 0x7B, 0xFB)
_MOST_REMEMBERED = 1 << 12

# By a storage's address: the operator that first read what its unwritten values came from.
_first_readers: dict[int, str] = {}


class DecisiveError(Exception):
    """The unwritten values decide more than the values of tensors."""


def filled(tensor: torch.Tensor, holes: torch.Tensor | None, byte: int) -> torch.Tensor:
    copy = tensor.clone()
    if holes is not None:
        words = words_of(copy)
        word = bytes([min(byte, 1) if tensor.dtype == torch.bool else byte]) * words.element_size()
        words.masked_fill_(holes[..., None], int.from_bytes(word, "little", signed=len(word) > 1))
    return copy


def spoilt(trial: Callable[[int], list[Any]]) -> list[torch.Tensor | None]:
    """For each value that `trial` gives, the elements that depend on the byte that it is given."""
    first = trial(_TRIAL_BYTES[0])
    masks: list[torch.Tensor | None] = [None] * len(first)
    for byte in _TRIAL_BYTES[1:]:
        try:
            others = trial(byte)
        except (RuntimeError, IndexError, ValueError) as error:
            raise DecisiveError from error
        for place, (one, other) in enumerate(itertools.zip_longest(first, others)):
            if not isinstance(one, torch.Tensor):
                if repr(one) != repr(other):
                    raise DecisiveError
            elif one.shape != other.shape:
                raise DecisiveError
            elif (changed := differences(one, other)).any():
                before = masks[place]
                masks[place] = changed if before is None else before | changed
    return masks


def pass_on(source: Place, result: Place, reader: bytes, origin: bytes) -> None:
    if len(_first_readers) == _MOST_REMEMBERED:
        del _first_readers[next(iter(_first_readers))]
    own = f"{reader.decode()} read them first" + f", at {origin.decode()}" * bool(origin)
    _first_readers[result.storage] = _first_readers.get(source.storage, own)


def report(place: Place, holes: torch.Tensor, what: str, origin: bytes) -> None:
    first = tuple(holes.nonzero()[0].tolist())
    which = f"{int(holes.sum())} of {holes.numel()} elements" + f", first {list(first)}" * bool(
        first
    )
    history = f" ({_first_readers[place.storage]})" if place.storage in _first_readers else ""
    detail = f"{what} values that nothing has written{history}: {which}"
    native.complain(native.UNWRITTEN, 0, native.encoded(detail), origin)
