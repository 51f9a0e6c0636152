"""A workload: one call of an op at a real model's size, and what to hold it against."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from kernelproof.numerics.formats import DType
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Arguments, Spec

Limit = Literal["copy", "read", "matmul"]
Call = Callable[[], Any]

# Takes the op's arguments as torch tensors, and returns the call to time. That call writes and
# returns what the op does, or is Returning. It raises ImportError or NotImplementedError if it is
# not to be had.
Peer = Callable[..., Call]

# The float64 reference is computed for this many tokens, the fewest in which a bias shows.
TILE_TOKENS = 256
PREFILL_TOKENS = 8192


class Returning(partial[Any]):
    """A call that returns new tensors where the op writes to its arguments, as its users have it.

    `outputs` gives them by those arguments' names and in their layout, and is not timed.
    """

    outputs: Callable[[Any], Mapping[str, Any]]


def returning(call: Call, outputs: Callable[[Any], Mapping[str, Any]]) -> Returning:
    marked = Returning(call)
    marked.outputs = outputs
    return marked


@dataclass(frozen=True)
class Goal:
    """What the CPU back end is tuned to reach in 16-bit types. 0 is no goal."""

    of_limit: float = 0
    over_peers: float = 0
    seconds: float = 0


def repeating(*names: str) -> Callable[[Arguments, int], Arguments]:
    """Enlarges a call by repeating these arguments along their first axis."""

    def enlarge(arguments: Arguments, tiles: int) -> Arguments:
        bits = {name: np.concatenate([arguments[name].bits] * tiles) for name in names}
        return arguments | {name: replace(arguments[name], bits=bits[name]) for name in names}

    return enlarge


@dataclass(frozen=True)
class Workload:
    """The timed call is `tiles` copies of `case`, end to end, so each output repeats too."""

    case: Case  # its name is "op/label/dtype"
    work: int  # of one tile: bytes read and written, or floating-point operations for "matmul"
    limit: Limit | None = None
    goal: Goal = Goal()
    peers: Mapping[str, Peer] = field(default_factory=dict)
    cold: bool = True  # whether its arrays are kept out of the cache
    tiles: int = 1
    enlarge: Callable[[Arguments, int], Arguments] = lambda arguments, tiles: arguments

    @property
    def shape(self) -> list[int]:
        return [self.case.shape[0] * self.tiles, *self.case.shape[1:]]


@dataclass(frozen=True)
class Phase:
    """Decode is one token, which the op before has left in the cache. Prefill is many, cold."""

    name: str
    tokens: int  # of a tile
    tiles: int

    def workload(
        self,
        case: Case,
        work: int,
        goal: Goal,
        peers: Mapping[str, Peer],
        enlarge: Callable[[Arguments, int], Arguments],
        decode_seconds: float = 0,
    ) -> Workload:
        if self.name == "decode":
            return Workload(case, work, None, Goal(0, 1, decode_seconds), peers, cold=False)
        limit: Limit | None = "copy" if goal.of_limit else None
        return Workload(case, work, limit, goal, peers, True, self.tiles, enlarge)


def phases(scale: float, prefill_tokens: int = PREFILL_TOKENS) -> list[Phase]:
    tokens = scaled(prefill_tokens, scale)
    tile = min(tokens, TILE_TOKENS)
    return [Phase("decode", 1, 1), Phase("prefill", tile, tokens // tile)]


def on_rows(
    spec: Spec,
    dtype: DType,
    scale: float,
    row: tuple[int, ...],
    row_bytes: int,
    repeated: str,
    of_copy: float = 0.6,
    label: str = "",
    **params: Any,
) -> Iterator[Workload]:
    """Decode and prefill of an op with no peer. `repeated` names the arrays with a row a token."""
    for phase in phases(scale):
        case = spec.case(phase.name + label, dtype, (phase.tokens, *row), **params)
        enlarge = repeating(*repeated.split())
        yield phase.workload(case, phase.tokens * row_bytes, Goal(of_copy), {}, enlarge)


def scaled(size: int, scale: float) -> int:
    return max(1, round(size * scale))
