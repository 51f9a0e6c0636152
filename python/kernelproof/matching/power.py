"""Whether a pass means anything, and a sharper test where many 16-bit stages blunt the bound."""

from collections.abc import Mapping

import numpy as np

from kernelproof.errors import Inconclusive
from kernelproof.matching.answers import Answer, as_bounded, rerun
from kernelproof.matching.call import Call
from kernelproof.numerics.estimate import LEAST, Estimate, sample_of
from kernelproof.numerics.expected import EPS32, Bounded, Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.numerics.judge import noise_of
from kernelproof.numerics.power import missed_corruption
from kernelproof.specs.spec import Results
from kernelproof.torch.traced.mode import place_in_the_reference

_SUSPECT_NOISE = 0.7  # in deviations. Below it a measured one would fail nothing
_MARGIN = 4 / 3  # over the measured noise, which makes its limit twice that
_LEAST_SHARE = 0.4  # of the derived deviation


def _is_deep(due: Expected, first: Answer) -> bool:
    """Whether its error is mostly that of several 16-bit roundings."""
    if not isinstance(due, Bounded) or due.deviation is None or first.narrowest == FP32:
        return False
    with np.errstate(all="ignore"):
        shares = sample_of(due.deviation) / np.abs(sample_of(due.value))
    return bool(np.mean(shares > first.narrowest.unit_roundoff) > 0.5)


def _noise(got: Array, due: Bounded) -> float:
    return noise_of(got, *(sample_of(np.asarray(each)) for each in (due.value, due.deviation)))


def is_suspect(first: Answer, results: Results) -> bool:
    return any(
        _noise(due.dtype.decode(sample_of(results[name].bits)), due) > _SUSPECT_NOISE
        for name, due in first.expected.items()
        if isinstance(due, Bounded) and _is_deep(due, first)
        if (results[name].dtype, results[name].shape) == (due.dtype, due.value.shape)
    )


def measure_noise(call: Call, first: Answer) -> None:
    """The deviations overstate more with each stage, so they are scaled to the noise of a run
    that does round wherever a kernel may."""
    deep = {name: as_bounded(due) for name, due in first.expected.items() if _is_deep(due, first)}
    if first.shares is None and deep:
        noisiest = rerun(call, first, keeps_roundings=True, rounds_operands=True) or {}
        first.shares = {
            name: min(
                max(_MARGIN * _noise(sample_of(as_bounded(due).value), deep[name]), _LEAST_SHARE), 1
            )
            for name, due in noisiest.items()
            if name in deep
        }


def check_power(call: Call, first: Answer, expected: Mapping[str, Expected], slack: float) -> None:
    sizes = (np.abs(sample_of(as_bounded(due).value)) for due in expected.values())
    scale = max(1, *(np.max(each, where=np.isfinite(each), initial=0) for each in sizes))

    def weakness(expected: Mapping[str, Expected]) -> str:
        for name, due in expected.items():
            if missed := missed_corruption(as_bounded(due), first.narrowest, slack, scale):
                return f"{name} is within its bound, but so would be {missed}."
        return ""

    bounded = {name: due for name, due in expected.items() if isinstance(due, Bounded)}
    if (found := weakness(bounded)) and first.shares is None:
        measure_noise(call, first)
        found = weakness(first.sharpened(bounded))
    if found:
        raise Inconclusive(f"{found} {_weakest_stage(call, first)}".strip())


def _looseness(x: Estimate) -> float:
    """Its mean error, as a share of each value or of the typical one."""
    if x.is_exact or not x.value.size:
        return 0
    size, error = np.abs(sample_of(x.value).astype(float)), sample_of(x.error)
    typical = np.sqrt(np.square(size[np.isfinite(size)]).sum() / len(size))
    return float(np.minimum(error / (np.fmax(size, typical) + LEAST), 100).mean())


def _weakest_stage(call: Call, first: Answer) -> str:
    losses = [(1.0, "")]

    def watch(op: str, operands: list[Estimate], results: list[Estimate]) -> None:
        before, after = (max(map(_looseness, each), default=0) for each in (operands, results))
        floor = max([EPS32, *(each.fits.unit_roundoff for each in results if each.fits)])
        story = f"{op}{place_in_the_reference()}, from {before:.2g} to {after:.3g} of the value"
        losses.append((after / max(before, floor), f"The bound grows most in {story}."))

    rerun(call, first, watch)
    return max(losses)[1]
