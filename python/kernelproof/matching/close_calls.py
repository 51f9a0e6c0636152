"""The other answers that are right, for results that are not the reference's first."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.errors import Inconclusive
from kernelproof.matching.answers import Answer, as_bounded, rerun, shapes_of
from kernelproof.matching.call import Call
from kernelproof.numerics.expected import Bounded, Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.numerics.judge import judge
from kernelproof.specs.spec import Results
from kernelproof.torch.traced.step import Manner

_MOST_NUDGES, _FEWEST_NUDGES = 32, 4
_LONGEST_TO_SHOW_TF32 = 4096  # terms of a product, in their worst order
_MOSTLY = 4  # times as many wrong elements as a close call has moved, which no further run excuses


def wrong_in(results: Results, expected: Mapping[str, Expected], slack: float) -> dict[str, Array]:
    """For each output that fails, which elements are out of bounds."""
    judged = {name: judge(name, results[name].bits, due, slack) for name, due in expected.items()}
    return {n: j.errors.wrong.reshape(results[n].shape) for n, j in judged.items() if j.errors}


def nearest_answer(
    call: Call, first: Answer, expected: Mapping[str, Expected], results: Results, slack: float
) -> Mapping[str, Expected]:
    """A kernel may keep every rounding, where their errors do not cancel, its sums may meet an
    unlucky order, and a close call may fall either way."""
    selections, steps = first.manner.selections, first.manner.steps
    hints = {name: each.values for name, each in results.items() if not each.dtype.is_float}
    followed = list(hints.values())
    if hints and selections:
        expected = rerun(call, first, hints=followed) or expected
    if not (wrong := wrong_in(results, expected, slack)):
        return expected
    kept = rerun(call, first, hints=followed, keeps_roundings=True)
    if kept and not wrong_in(results, kept, slack):
        return kept
    if in_any_order := _in_any_order(call, first, results, followed, slack):
        return in_any_order
    # Indices that a choice gave as they are have had their hearing.
    is_refused = any(
        np.array_equal(as_bounded(first.expected[name]).value.ravel(), indices.ravel())
        for name in wrong.keys() & hints.keys()
        for indices in first.manner.chosen
    )
    if is_refused or not (selections or steps) or not any(each.any() for each in wrong.values()):
        return expected

    start = {name: as_bounded(expected[name]) for name in wrong}
    nearest, moved = dict(start), {name: np.zeros(each.shape, bool) for name, each in wrong.items()}
    for nudge in range(1, _MOST_NUDGES + 1):
        in_turn = (nudge - 1) // 2 % 4 == 1 or not selections
        other = rerun(call, first, hints=followed, nudge=nudge, decides_steps=in_turn) or expected
        for name, due in start.items():
            own = as_bounded(other[name])
            with np.errstate(invalid="ignore"):
                moved[name] |= np.abs(own.value - due.value) > due.bound
            nearest[name] = _nearer(results[name].values, nearest[name], own, slack, first.manner)
        wrong = wrong_in(results, nearest, slack)
        excusable = sum(np.count_nonzero(each & moved[name]) for name, each in wrong.items())
        firm = sum(np.count_nonzero(each) for each in wrong.values()) - excusable
        is_clear = firm > _MOSTLY * sum(map(np.count_nonzero, moved.values()))
        if not (firm or excusable) or (nudge >= _FEWEST_NUDGES and is_clear):
            break
    if excusable and not firm:
        raise Inconclusive(
            f"{excusable} elements differ, and each depends on close calls in "
            f"{', '.join(sorted(selections | steps))}, of which {_MOST_NUDGES} tries found no "
            "outcome that fits. Have the kernel and the reference return the indices that they "
            "chose, or use data without ties."
        )
    return {**expected, **nearest}


def _in_any_order(
    call: Call, first: Answer, results: Results, hints: list[Array], slack: float
) -> Mapping[str, Expected] | None:
    """The first answer is for orders that ignore the terms' signs, which is far tighter."""
    longest = first.manner.longest_product
    if max(first.manner.longest_sum, longest) <= 2:
        return None
    expected = rerun(call, first, hints=hints, may_sort=True)
    if not expected or wrong_in(results, expected, slack):
        return None
    if longest > _LONGEST_TO_SHOW_TF32 and first.manner.coarsest == FP32:
        raise Inconclusive(
            f"its errors are as large as those of TF32, but {longest} products in the order of "
            "their signs would give such errors too. Try a shorter product."
        )
    return expected


def _nearer(got: Array, a: Bounded, b: Bounded, slack: float, manner: Manner) -> Bounded:
    """`b` where it fits and `a` does not. A choice among several must fit all that it spans."""
    span = range(1, got.ndim)[0 if manner.chooses_across_rows else -1 :]

    def fits(due: Bounded) -> Array:
        with np.errstate(invalid="ignore"):
            is_same = (got == due.value) | (np.isnan(got) & np.isnan(due.value))
            each = is_same | (np.abs(got - due.value) <= due.bound * slack)
        return np.asarray(each.all(tuple(span) if manner.selections else (), keepdims=True))

    takes = fits(b) & ~fits(a)

    def field(own: Any, theirs: Any) -> Any:
        return None if own is None else np.where(takes, 0 if theirs is None else theirs, own)

    names = ("value", "bound", "deviation")
    return replace(a, **{name: field(getattr(a, name), getattr(b, name)) for name in names})


def around(expected: Mapping[str, Expected], results: Results) -> dict[str, Expected]:
    """The same bounds, about these results."""
    if shapes_of(expected) != {name: each.shape for name, each in results.items()}:
        return dict(expected)
    return {
        name: replace(as_bounded(due), value=results[name].values.astype(float))
        for name, due in expected.items()
    }
