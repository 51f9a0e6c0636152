"""Whether a pass means anything, and a sharper test where many 16-bit stages blunt the bound."""

from collections.abc import Mapping

import numpy as np

from kernelproof.errors import Inconclusive
from kernelproof.matching.answers import Answer, Measured, as_bounded, rerun
from kernelproof.matching.call import Call
from kernelproof.numerics.estimate import DEVIATIONS, LEAST, Estimate
from kernelproof.numerics.expected import EPS32, Bounded, Expected
from kernelproof.numerics.formats import BF16, FP32, Array
from kernelproof.numerics.judge import NO_BOUND, noise_of
from kernelproof.numerics.power import missed_corruption, sameness
from kernelproof.numerics.samples import sample_of
from kernelproof.specs.spec import Results
from kernelproof.torch.traced.mode import place_in_the_reference

_SUSPECT_NOISE = 0.85  # in deviations. Few right kernels have more, so few pay for the measure
_LEAST_INDEPENDENT = 64  # errors, for a measure of their size
_LEAST_SHARE = 0.05  # of the derived deviation
_OVER_THE_LARGEST = 3  # times the largest measured error, for any one element
_MOST_LOOSENESS = 100


def _is_deep(due: Expected, first: Answer) -> bool:
    """Whether its error is mostly that of several 16-bit roundings."""
    if not isinstance(due, Bounded) or due.deviation is None or first.manner.coarsest.itemsize != 2:
        return False
    if due.independent < _LEAST_INDEPENDENT or first.manner.accumulator != FP32:
        return False
    with np.errstate(all="ignore"):
        shares = sample_of(due.deviation) / np.abs(sample_of(due.value))
    return bool(np.mean(shares > first.manner.coarsest.unit_roundoff) > 0.5)


def _noise(got: Array, due: Bounded) -> float:
    return noise_of(got, *(sample_of(np.asarray(each)) for each in (due.value, due.deviation)))


def needs_measuring(first: Answer, results: Results) -> bool:
    deep = {name: as_bounded(due) for name, due in first.expected.items() if _is_deep(due, first)}
    return any(
        _noise(due.dtype.decode(sample_of(results[name].bits)), due) > _SUSPECT_NOISE
        or _weakness(first, {name: due}, 1)
        or sameness(due, 1)
        for name, due in deep.items()
        if (results[name].dtype, results[name].shape) == (due.dtype, due.value.shape)
    )


def _weakness(first: Answer, expected: Mapping[str, Bounded], slack: float) -> str:
    sizes = (np.abs(sample_of(as_bounded(due).value)) for due in first.expected.values())
    scale = max([1, *(np.max(each, where=np.isfinite(each), initial=0) for each in sizes)])
    coarsest = first.manner.coarsest if first.manner.accumulator == FP32 else BF16
    for name, due in expected.items():
        if missed := missed_corruption(due, coarsest, slack, scale):
            advice = " Gradients are judged only where requires_grad is set." * (".grad" in name)
            return f"{name} is within its bound, but so would be {missed}.{advice}"
    return ""


def measure_noise(call: Call, first: Answer) -> None:
    """The deviations overstate more with each stage, so they are scaled to the noise of a run
    that does round wherever a kernel may."""
    deep = {name: as_bounded(due) for name, due in first.expected.items() if _is_deep(due, first)}
    noisiest = rerun(call, first, keeps_roundings=True, rounds_operands=True) or {}
    fused = rerun(call, first, fuses_roundings=True) or {}
    first.measured = {
        name: _measured(due, as_bounded(noisiest[name]).value, as_bounded(fused[name]).deviation)
        for name, due in deep.items()
        if noisiest and fused
    }


def _measured(due: Bounded, noisy: Array, of_fp32: Array | None) -> Measured:
    with np.errstate(all="ignore"):
        scores = np.abs(noisy - due.value) / due.deviation
    scores = scores[np.isfinite(scores)]
    noise = np.sqrt(np.square(scores).sum() / max(scores.size, 1))
    share = np.clip(noise * max(4 / 3, 1 + 4 / np.sqrt(due.independent)), _LEAST_SHARE, 1)
    most = max(_OVER_THE_LARGEST * scores.max(initial=0), DEVIATIONS * share)
    return Measured(float(share), float(most), 0 if of_fp32 is None else of_fp32)


def checked(
    call: Call, first: Answer, results: Results, expected: Mapping[str, Expected], slack: float
) -> str:
    """What the pass does not cover. Raises Inconclusive if that is too much."""
    bounded = {name: due for name, due in expected.items() if isinstance(due, Bounded)}
    if weakness := _weakness(first, bounded, slack):
        raise Inconclusive(
            f"{weakness} {_weakest_stage(call, first)}Try data that the result depends on more, "
            f"{'fp32, ' * (first.narrowest != FP32)}or one stage at a time."
        )
    alike = [sameness(as_bounded(due), slack) for due in expected.values()]
    if all(alike) and not first.is_constant:
        raise Inconclusive(f"{alike[0]}. Try data that the result depends on more.")

    unbounded = {name: due.bound > NO_BOUND for name, due in bounded.items()}
    for name, is_open in unbounded.items():
        if is_open.any() and not np.isfinite(results[name].values[is_open]).all():
            raise Inconclusive(
                f"{name} is not finite in elements that have no bound, as the reference leaves "
                "them unwritten, or divides by what may be 0."
            )
    count = sum(map(np.count_nonzero, unbounded.values()))
    return f"{count} elements have no bound." if count else ""


def _looseness(x: Estimate) -> float:
    """Its mean error, as a share of each value or of the typical one."""
    if x.is_exact or not x.value.size:
        return 0
    size, error = np.abs(sample_of(x.value).astype(float)), sample_of(x.error)
    typical = np.sqrt(np.square(size[np.isfinite(size)]).sum() / len(size))
    return float(np.minimum(error / (np.fmax(size, typical) + LEAST), _MOST_LOOSENESS).mean())


def _weakest_stage(call: Call, first: Answer) -> str:
    stages: list[tuple[float, float, str]] = []  # its growth, its bound, and which it is

    def watch(op: str, operands: list[Estimate], results: list[Estimate]) -> None:
        before, after = (max(map(_looseness, each), default=0) for each in (operands, results))
        floor = max([EPS32, *(each.fits.unit_roundoff for each in results if each.fits)])
        story = f"{op}{place_in_the_reference()}, from {before:.2g} to {after:.3g} of the value"
        stages.append((after / max(before, floor), min(after, 1), story))

    rerun(call, first, watch)
    loosest = max((after for _, after, _ in stages), default=0)
    growth, _, story = max((it for it in stages if it[1] >= loosest / 30), default=(0, 0, ""))
    return f"The bound grows most in {story}. " if growth > 2 else ""
