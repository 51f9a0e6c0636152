"""Says what an output's errors have in common, which often names the bug."""

import re
from dataclasses import dataclass

import numpy as np

from kernelproof.numerics.formats import Array

_HEAT_ROWS, _HEAT_COLUMNS = 12, 48
_HEAT_STEPS = [0.25, 0.5, 0.75, 1, 2, 4, 16, 256, 65_536]  # of error / bound
_LEAST_FOR_A_LAW = 8  # wrong elements; fewer fit any law by chance


@dataclass
class Errors:
    got: Array
    value: Array
    bound: Array
    wrong: Array
    axes: tuple[str, ...] = ()
    unwritten: Array | None = None  # which elements still hold what they held before the call

    def pattern(self) -> str:
        findings = [*self._places(), self._law()]
        return "; ".join(filter(None, findings))

    def _places(self) -> list[str]:
        rank = self.wrong.ndim
        names = [f"axis-{axis} index" for axis in range(rank)]
        known = self.axes or (("row", "column") if rank > 1 else ("element",))
        names = [*names, *known][: max(rank - len(known), 0)] + list(known[-rank:])
        places = []
        for axis in range(rank):
            hit = self.wrong.any(tuple(other for other in range(rank) if other != axis))
            places.append(_where(np.asarray(hit), names[axis], int(self.wrong.sum())))
        return places

    def _law(self) -> str:
        got, value = self.got[self.wrong], self.value[self.wrong]
        if self.unwritten is not None and self.unwritten[self.wrong].all():
            return "never written"
        if np.isnan(got).all():
            return "all NaN, as an overflow or a read of memory that holds no input gives"
        if np.isinf(got).all():
            return "all infinite"
        if not got.any():
            return "all zero"
        if (np.abs(got - value) <= 4 * self.bound[self.wrong]).all():
            return "within 4 times the bound, as lost precision gives"
        return self._fitted_law() if len(got) >= _LEAST_FOR_A_LAW else ""

    def _fitted_law(self) -> str:
        """Each law must also hold for the right elements of the rows that it would explain."""
        usable = np.isfinite(self.got) & np.isfinite(self.value)
        if not usable[self.wrong].all():
            return ""
        usable &= self.wrong.any(-1, keepdims=True)
        if self.wrong.sum() < usable.sum() / 4:
            usable = self.wrong
        got, value, bound = (np.where(usable, x, 0) for x in (self.got, self.value, self.bound))

        def fits(law: Array, scale: Array | float = 1) -> bool:
            return bool((np.abs(got - law) <= 2 * bound * np.maximum(np.abs(scale), 1)).all())

        factor = float((got * value).sum() / np.square(value).sum())
        if fits(value * factor, factor):
            return f"a constant factor of {factor:.4g}"
        offset = float(np.median((got - value)[usable]))
        if fits(value + offset * usable):
            return f"a constant offset of {offset:.4g}"
        for axes, each in ((-1, "row"), (tuple(range(got.ndim - 1)), "column")):
            if got.ndim > 1 and usable.sum(axes).max() >= 4:
                squares = np.square(value).sum(axes, keepdims=True)
                factors = (got * value).sum(axes, keepdims=True) / np.where(squares, squares, 1)
                if fits(value * factors, factors):
                    return f"a factor for each {each}"
        if np.array_equal(np.sort(self.got[self.wrong]), np.sort(self.value[self.wrong])):
            return "the right values in the wrong places"
        return ""

    def heat_map(self) -> list[str]:
        """Rows of digits, each for the worst error of a patch. From 4 on it is out of bounds."""
        shares = np.nan_to_num(np.abs(self.got - self.value) / self.bound, nan=0, posinf=np.inf)
        steps = np.digitize(shares, _HEAT_STEPS, right=True)
        steps = np.where(self.wrong, np.where(steps < 4, 9, steps), np.where(steps > 3, 0, steps))
        steps = steps.reshape(-1, steps.shape[-1] if steps.ndim else 1)
        for axis, most in enumerate((_HEAT_ROWS, _HEAT_COLUMNS)):
            patches = min(steps.shape[axis], most)
            steps = np.maximum.reduceat(
                steps, np.arange(patches) * steps.shape[axis] // patches, axis
            )
        return ["".join(map(str, row)) for row in steps.tolist()]


def _where(hit: Array, name: str, errors: int) -> str:
    """Which indices of one axis hold errors, if that says anything."""
    indices, size = np.flatnonzero(hit), len(hit)
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    names = re.sub("ys$", "ies", f"{name}s").replace("indexs", "indices")
    if count == size:
        return ""
    if last - first + 1 == count:
        span = f"{count} {names}" if count > 1 else name
        if last == size - 1:
            return f"only the last {span} of {size}"
        if first == 0:
            return f"only the first {span} of {size}"
        return (
            f"only {names} {first} to {last} of {size}"
            if count > 1
            else f"only {name} {first} of {size}"
        )
    period = int(np.gcd.reduce(np.diff(indices)))
    if period > 1 and count >= 3 and errors >= _LEAST_FOR_A_LAW:
        return f"only {names} {first}, {first + period}, {first + 2 * period} and so on"
    if last - first < size / 2 and errors >= _LEAST_FOR_A_LAW:
        return f"only among {names} {first} to {last} of {size}"
    return ""
