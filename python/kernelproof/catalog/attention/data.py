"""The numbers in one sequence's q, k and v. Each kind shows a fault that the others hide."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof.catalog.attention.masks import Sight
from kernelproof.numerics.formats import FP16, Array, DType
from kernelproof.specs import kinds

_MOST_PROBED = 40_000  # keys. Among more, one alone is within the error of their sum
_PIECE = 1 << 14  # elements that are edited at once: they stay in the cache


@dataclass
class Draft:
    """The bits of one sequence, each [tokens, heads, size]. They start normal, and are edited."""

    rng: np.random.Generator
    dtype: DType
    q: Array
    k: Array
    v: Array
    sight: Sight
    scale: float

    @property
    def group(self) -> int:
        return int(self.q.shape[1] // self.k.shape[1])

    def multiply(self, bits: Array, factor: float | Array) -> None:
        bits[...] = self.dtype.encode(self.dtype.decode(bits) * factor)

    def add_to_scores(self, of_rows: Array, of_keys: Array) -> None:
        """Gives the first column to a term of_rows[query, head] · of_keys[key] in each score."""
        self.q[..., 0] = self.dtype.encode(of_rows / (self.scale * 16))
        self.k[..., 0] = self.dtype.encode(of_keys[:, None] * 16)

    def per_row(self, least: float, most: float) -> Array:
        """A number for each query and head, spread evenly over the logarithms."""
        numbers = np.geomspace(most, least, self.q.shape[0] * self.q.shape[1])
        return self.rng.permutation(numbers).reshape(self.q.shape[:2])

    def aim(self, queries: Array, heads: Array, keys: Array, scores: Array) -> None:
        """Moves each key along its query until they have this score."""
        step = max(_PIECE // self.k.shape[-1], 1)
        for start in range(0, len(keys), step):
            self._aim(*(each[start : start + step] for each in (queries, heads, keys, scores)))

    def _aim(self, queries: Array, heads: Array, keys: Array, scores: Array) -> None:
        q, at = self.dtype.decode(self.q[queries, heads]), (keys, heads // self.group)
        k = self.dtype.decode(self.k[at])
        lacking = scores / self.scale - np.einsum("nd,nd->n", q, k)
        k += q * (lacking / np.maximum(np.einsum("nd,nd->n", q, q), 1e-30))[:, None]
        self.k[at] = self.dtype.encode(k)


def _mask_edges(d: Draft) -> Iterator[tuple[Array, Array]]:
    """Queries and keys on each side of each edge of the mask. No key comes twice in one lot."""
    sight, order = d.sight, d.rng.permutation(len(d.q))
    prefix = np.full(len(d.q), sight.prefix)
    for edge in (sight.begin, sight.end, *([prefix, prefix * 0] if sight.prefix else [])):
        for side in (edge - 1, edge):
            keys, first = np.unique(side[order], return_index=True)
            exists = (keys >= 0) & (keys < len(d.k))
            yield order[first][exists], keys[exists]
    if len(d.q) > 1 and sight.end[0] == len(d.k):  # the key that a causal mask would hide first
        yield np.array([0]), np.array([len(d.k) - 1])


def _probing(d: Draft) -> None:
    """Every key decides part of some row, and a key just out of sight would decide its own."""
    rng, sight, kv_heads = d.rng, d.sight, d.k.shape[1]
    keys, crowd = sight.keys, np.log(sight.counts + 1)
    keys = keys if len(keys) <= _MOST_PROBED else keys[(keys + 1) % 64 < 2]

    # Each key goes to one head of one query that sees it. Together a row's keys outweigh the rest.
    first = np.where(keys < sight.prefix, 0, np.searchsorted(sight.end, keys, "right"))
    stop = np.where(keys < sight.prefix, len(d.q), np.searchsorted(sight.begin, keys, "right"))
    queries, heads = rng.integers(first, stop), rng.integers(d.q.shape[1], size=len(keys))
    rivals = np.log1p(len(keys) / (len(d.q) * d.q.shape[1]))
    at_tile_edge = (keys + 1) % 16 < 2
    d.aim(
        queries,
        heads,
        keys,
        crowd[queries] - rivals + at_tile_edge + rng.uniform(0.5, 1.5, len(keys)),
    )

    # A spike in one column makes the key stand out even among hundreds of rivals. The first and
    # last keys get none: they will weigh enough to drown a column.
    inner, size = keys[1:-1], d.v.shape[-1]
    spikes = rng.uniform(1, 2, len(inner)) * rng.choice([-1, 1], len(inner))
    at = inner, heads[1:-1] // d.group, rng.integers(size, size=len(inner))
    is_key_too = np.may_share_memory(d.k, d.v)  # then a tall one would take over the scores
    d.v[at] = d.dtype.encode(spikes * np.clip(np.exp(rivals) / 16, 6, 6 if is_key_too else size))

    for queries, keys in _mask_edges(d):
        heads = np.tile(np.arange(kv_heads) * d.group, len(keys))
        heads += rng.integers(d.group, size=len(heads))
        queries, keys = np.repeat(queries, kv_heads), np.repeat(keys, kv_heads)
        d.aim(queries, heads, keys, crowd[queries] - rng.random(len(keys)))


def _far(d: Draft) -> None:
    """Rows whose scores all lie where exp overflows, or all where it underflows."""
    _probing(d)
    signs = (-1) ** np.add.outer(np.arange(len(d.q)), np.arange(d.q.shape[1]))
    d.add_to_scores(d.per_row(100, 250) * signs, np.ones(len(d.k)))


def _abyss(d: Draft) -> None:
    """Scores below the finite numbers that kernels use for minus infinity."""
    d.add_to_scores(-d.per_row(11_000, 80_000), np.ones(len(d.k)))


def _rising(d: Draft) -> None:
    """The maximum keeps rising, gently or steeply. In every fourth row the scores fall."""
    rises = d.per_row(2, 2 * len(d.k))
    rises.reshape(-1)[np.argsort(-rises, None)[2::4]] *= -1
    d.add_to_scores(rises, np.linspace(0, 1, len(d.k)))


def _sharp(d: Draft) -> None:
    """Large scores, which 16 bits cannot hold closely enough to weigh the best two."""
    d.multiply(d.q, d.per_row(8, 32)[..., None])


def _dominant(d: Draft) -> None:
    """The first key takes nearly all the weight and has no value, as in a trained model."""
    d.add_to_scores(d.per_row(6, 30), np.arange(len(d.k)) == 0)
    d.v[0] = 0


def _offset(d: Draft) -> None:
    """Values that do not cancel, so that the errors of a sum in 16 bits add up."""
    means = kinds.factors(d.rng, d.v.shape[1:]) * 4
    d.v[...] = d.dtype.encode(d.dtype.decode(d.v) + means)


def _stalling(d: Draft) -> None:
    """Behind the first and last keys, a whole tile adds less than a sum in 16 bits can notice.

    The tile for which that just holds runs from one key to 512, by the row.
    """
    _offset(d)
    d.multiply(d.q, 0.25)
    d.multiply(d.v[1:-1], -1)
    is_end = np.isin(np.arange(len(d.k)), (0, len(d.k) - 1))
    d.add_to_scores(np.log(d.per_row(1, 512) / d.dtype.unit_roundoff), is_end)


def _wide_range(d: Draft) -> None:
    """Sums that pass the largest fp16, and in the other types inputs that do."""
    _offset(d)
    d.multiply(d.v, 2.0**12 if d.dtype == FP16 else 2.0**40)
    d.multiply(d.q, 2.0**8 if d.dtype == FP16 else 2.0**30)
    d.multiply(d.k, 2.0**-8 if d.dtype == FP16 else 2.0**-30)


def _level(d: Draft) -> None:
    """Every score is the same."""
    d.q[...] = 0


def _non_finite(d: Draft) -> None:
    """One fault in every other KV head, so that each has clean neighbours."""
    nan, infinity = d.dtype.encode([np.nan, np.inf])
    for number, head in enumerate(range(1, d.k.shape[1], 2)):
        key, column = d.rng.choice(d.sight.keys), d.rng.integers(8)
        if number % 5 == 0:
            d.k[key, head, column] = nan
        elif number % 5 == 1:
            d.v[key, head, column] = nan
        elif number % 5 == 2:
            d.q[-1, head * d.group, column] = nan
        elif number % 5 == 3:
            d.v[key, head, column] = infinity
        else:  # scores of either infinity, by the sign of the query
            d.k[key, head, column] = infinity


KINDS: dict[str, Callable[[Draft], None]] = {
    "normal": lambda draft: None,
    "probing": _probing,
    "far": _far,
    "abyss": _abyss,
    "rising": _rising,
    "sharp": _sharp,
    "dominant": _dominant,
    "offset": _offset,
    "stalling": _stalling,
    "wide-range": _wide_range,
    "level": _level,
    "non-finite": _non_finite,
}
