"""A covering array: few rows, among which every pair or triple of the axes' values occurs.

A row holds the number of one value for each axis. It counts for a combination only if that could
not go unseen there: a row with a hardening or blunt value counts only for the combinations with
that value. Where all of a combination's values can matter at once, some row has them do so.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs.axes import Axis, Table

Row = tuple[int, ...]

_CANDIDATES, _QUICK_REPAIRS, _REPAIRS = 32, 6, 100
_PRICE_OF_COSTLY = 1.5  # in combinations covered. Sizes multiply, so each further one doubles it


class Space:
    """The rows that some axes allow. `barred` are the words of each axis that none may have."""

    def __init__(self, axes: Sequence[Axis], barred: Mapping[str, set[str]] | None = None) -> None:
        self.axes, self.sizes = axes, np.array([len(axis.values) for axis in axes])
        self._rules = [Table.of(axis.allowed, axes) for axis in axes if axis.allowed]
        self._matters = {n: Table.of(a.matters, axes) for n, a in enumerate(axes) if a.matters}
        self._named = self._marks([[word for word in axis.values if word] for axis in axes])
        self._apart = self._marks([(*axis.hardening, *axis.blunt) for axis in axes])
        self._costly = self._marks([axis.costly for axis in axes])
        self._open = self._marks([a.values.keys() - (barred or {}).get(a.name, ()) for a in axes])
        self._each = np.arange(len(axes))

    def _marks(self, words: Sequence[Sequence[str] | set[str]]) -> Array:
        """[axes, values], true for these words."""
        marks = np.zeros((len(self.axes), self.sizes.max()), bool)
        for number, (axis, own) in enumerate(zip(self.axes, words, strict=True)):
            marks[number, : len(axis.values)] = [word in own for word in axis.values]
        return marks

    def allows(self, rows: Array) -> Array:
        allowed = np.asarray(self._open[self._each, rows].all(1))
        for rule in self._rules:
            allowed &= rule.at(rows)
        return allowed

    def matter(self, rows: Array) -> Array:
        """[rows, axes], true where the value would be missed if it were ignored."""
        live = np.ones(rows.shape, bool)
        for number, rule in self._matters.items():
            live[:, number] = rule.at(rows) | ~self._named[number, rows[:, number]]
        return live

    def apart(self, rows: Array) -> Array:
        marked: Array = self._apart[self._each, rows]
        return marked

    def price(self, rows: Array) -> Array:
        prices: Array = (2.0 ** self._costly[self._each, rows].sum(1) - 1) * _PRICE_OF_COSTLY
        return prices

    def completions(
        self, fixed: Mapping[int, int], must_matter: bool, rng: np.random.RandomState
    ) -> Array:
        """Some allowed rows that count for these values, or none if there are none."""
        choices = self._open & ~self._apart
        choices[~choices.any(1)] = self._open[~choices.any(1)]
        rules = list(self._rules)
        for number, value in fixed.items():
            choices[number] = self._open[number] & (np.arange(choices.shape[1]) == value)
            if must_matter and number in self._matters and self._named[number, value]:
                rules.append(self._matters[number])
        rows = self._drawn(rules, choices, rng, _QUICK_REPAIRS)
        return rows if len(rows) else self._drawn(rules, _supported(rules, choices), rng, _REPAIRS)

    def _drawn(
        self, rules: Sequence[Table], choices: Array, rng: np.random.RandomState, repairs: int
    ) -> Array:
        """Rows are drawn at random, and the axes of each rule that one breaks are drawn again."""
        counts, options = choices.sum(1), np.argsort(~choices, 1, kind="stable")
        rows = np.zeros((_CANDIDATES, len(counts)), int)
        redraw = np.ones(rows.shape, bool)
        for _ in range(repairs if counts.all() else 0):
            drawn = options[self._each, (rng.random_sample(rows.shape) * counts).astype(int)]
            rows, redraw = np.where(redraw, drawn, rows), np.zeros(rows.shape, bool)
            for rule in rules:
                redraw[:, rule.scope] |= ~rule.at(rows)[:, None]
            if (~redraw.any(1)).sum() >= _CANDIDATES // 4:
                break
        return np.asarray(rows[~redraw.any(1)])

    def neighbours(self, row: Array) -> Array:
        """The allowed rows that differ from it on one axis at most."""
        axes, values = np.nonzero(self._open)
        rows = np.tile(row, (len(axes), 1))
        rows[np.arange(len(axes)), axes] = values
        return np.asarray(rows[self.allows(rows)])


def _supported(rules: Sequence[Table], choices: Array) -> Array:
    """Without the values that some rule allows beside none of the others. Among tight rules,
    chance alone would miss the few rows that there are."""
    choices, count = choices.copy(), -1
    while count != (count := choices.sum()) and choices.any(1).all():
        for rule in rules:
            places = rule.places[choices[rule.scope, rule.places].all(1)]
            choices[rule.scope] = False
            choices[rule.scope, places] = True
    return choices


class _Combinations:
    """Numbers each combination of `strength` values twice: as it matters, and as it is present."""

    def __init__(self, space: Space, strength: int) -> None:
        self._space, count = space, len(space.axes)
        self._subsets = np.array(list(itertools.combinations(range(count), min(strength, count))))
        self._shapes = space.sizes[self._subsets]
        self._starts = np.r_[0, np.cumsum(self._shapes.prod(1))]
        # [axes, subsets]: what a value adds to the number, and 1 for an axis outside the subset.
        self._steps = np.zeros((count, len(self._subsets)), np.float32)
        strides = self._shapes.prod(1, keepdims=True) // self._shapes.cumprod(1)
        self._steps[self._subsets, np.arange(len(self._subsets))[:, None]] = strides
        self._others = (self._steps == 0).astype(np.float32)
        self.count = int(self._starts[-1])
        self.is_due = np.r_[np.ones(2 * self.count, bool), False]  # the last stands for none

    def of(self, rows: Array) -> Array:
        """[rows, ...], the numbers of those that each row counts for."""
        apart, matter = self._space.apart(rows), self._space.matter(rows)
        numbers = (rows.astype(np.float32) @ self._steps).astype(np.intp) + self._starts[:-1]
        counts = apart @ self._others == 0
        is_live = counts & (~matter @ (1 - self._others) == 0)
        both = np.where(is_live, numbers, -1), np.where(counts, numbers + self.count, -1)
        return np.concatenate(both, 1)

    def values(self, number: int) -> dict[int, int]:
        subset = int(np.searchsorted(self._starts, number % self.count, "right")) - 1
        place = np.unravel_index(number % self.count - self._starts[subset], self._shapes[subset])
        return dict(zip(self._subsets[subset].tolist(), map(int, place), strict=True))

    def due(self, rng: np.random.RandomState) -> Iterator[int]:
        """Those of the longest axes first, as they decide how many rows there must be."""
        sizes = np.repeat(self._shapes.prod(1), self._shapes.prod(1))
        order = np.argsort(-sizes - rng.random_sample(self.count), kind="stable")
        return (n for n in np.r_[order, order + self.count].tolist() if self.is_due[n])


def covering(space: Space, strength: int, seed: int, start: Sequence[Row] = ()) -> list[Row]:
    """The rows to add to `start`. numpy's old generator gives them alike on every host."""
    rng = np.random.RandomState([seed % 2**32, strength])
    combinations, rows = _Combinations(space, strength), []
    if start:
        combinations.is_due[combinations.of(np.array(start))] = False

    def best_of(candidates: Array, number: int) -> tuple[Array, float]:
        numbers = combinations.of(candidates)
        gains = combinations.is_due[numbers].sum(1) - space.price(candidates)
        gains[~(numbers == number).any(1)] = -np.inf
        return candidates[gains.argmax()], float(gains.max())

    for number in combinations.due(rng):
        candidates = space.completions(
            combinations.values(number), number < combinations.count, rng
        )
        if len(candidates):
            row, gain = best_of(candidates, number)
            while (step := best_of(space.neighbours(row), number))[1] > gain:
                row, gain = step
            combinations.is_due[combinations.of(row[None])] = False
            rows.append(tuple(row.tolist()))
    return list(dict.fromkeys(rows))
