"""What a call's outputs must be: the reference's answer, and the others that are right as well."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelproof.errors import Inconclusive, UsageError
from kernelproof.matching.call import Call, Outputs, gradients
from kernelproof.numerics.estimate import Estimate, stored
from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import Array, DType, dtype_named
from kernelproof.numerics.judge import judge
from kernelproof.specs.operand import Role
from kernelproof.specs.spec import Results
from kernelproof.torch.traced.mode import Trace
from kernelproof.torch.traced.ruling import Watch
from kernelproof.torch.traced.step import Manner

_MOST_NUDGES, _FEWEST_NUDGES = 32, 4
_MOSTLY = 4  # times as many wrong elements as a close call has moved, which no further run excuses


def dtype_of(tensor: Any) -> DType:
    return dtype_named(str(tensor.dtype).removeprefix("torch."), tensor.element_size())


def as_judged(output: Any, device: Any) -> Any:
    """A number is a tensor, and a complex one is two."""
    if isinstance(output, int | float):
        return torch.tensor(
            output, device=device, dtype=torch.float32 if isinstance(output, float) else None
        )
    is_complex = isinstance(output, torch.Tensor) and output.is_complex()
    return torch.view_as_real(output.resolve_conj()) if is_complex else output


@contextlib.contextmanager
def keeping_buffers(call: Call, function: Any) -> Iterator[None]:
    """Puts back any that a module replaces."""
    held = [
        (each, dict(each._buffers))
        for top in call.modules_of(function).values()
        for each in top.modules()
    ]
    try:
        yield
    finally:
        for module, buffers in held:
            module._buffers.update(buffers)


@dataclass
class Answer:
    """One run of the reference."""

    expected: dict[str, Expected]
    returned: list[str]  # in order
    passed_back: dict[str, str]  # those that are arguments which it wrote
    roles: dict[str, Role]  # of the arguments that it wrote
    buffers: list[str]  # of its modules, that it wrote
    parameters: list[str]  # that have gradients
    seeds: Outputs  # the outputs' weights, for the gradients
    manner: Manner
    narrowest: DType
    has_side_effects: bool  # it writes to a tensor that is no argument and no buffer
    shares: dict[str, float] | None = None  # of its outputs' deviations, once they are measured

    def sharpened(self, expected: Mapping[str, Expected]) -> dict[str, Expected]:
        found = dict(expected)
        for name, share in (self.shares or {}).items():
            if isinstance(due := found.get(name), Bounded) and due.deviation is not None:
                found[name] = replace(due, deviation=due.deviation * share)
        return found


def answer_to(call: Call, manner: Manner, watch: Watch | None = None) -> Answer:
    trace, tensors = Trace(manner, watch), call.detached(list(call.tensors.values()))
    shadows, before = trace.shadows, call.state_of(call.reference, "buffers")
    state = call.state_of(call.reference, "parameters") if call.grad else {}
    parameters = {name: each for name, each in state.items() if each.requires_grad}
    with keeping_buffers(call, call.reference), torch.inference_mode(False), trace.running():
        returned = call.make(call.reference, tensors)
        outputs = {name: as_judged(each, "cpu") for name, each in returned.items()}
        if strays := [name for name, each in outputs.items() if not isinstance(each, torch.Tensor)]:
            kind = type(outputs[strays[0]]).__name__
            raise UsageError(f"the reference's {strays[0]} is a {kind}, expected a tensor")
        seeds = _seeds(outputs) if call.grad else {}
        if call.grad:
            leaves = {name: tensors[name] for name in call.differentiated} | parameters
            outputs |= gradients(outputs, seeds, leaves)
        buffers = call.state_of(call.reference, "buffers")
        judged = {name: as_judged(each, "cpu") for name, each in (tensors | outputs).items()}

    written = {name: judged[name] for name in tensors if shadows.was_written(judged[name])}
    roles = {
        n: Role.WRITTEN if shadows.was_only_written(x) else Role.UPDATED for n, x in written.items()
    }
    changed = {n: x for n, x in buffers.items() if x is not before.get(n) or shadows.was_written(x)}
    outputs = written | {name: judged[name] for name in outputs} | changed
    if not outputs:
        raise UsageError("the reference returns no tensor and writes to none, so nothing can match")
    expected = {name: _expected(name, shadows.read(x), x) for name, x in outputs.items()}
    passed_back = {n: own for n, x in returned.items() for own in written if x is tensors[own]}
    return Answer(
        expected,
        list(returned),
        passed_back,
        roles,
        list(changed),
        list(parameters),
        seeds,
        manner,
        shadows.narrowest,
        shadows.wrote_beside([*written.values(), *before.values()]),
    )


def _seeds(outputs: Outputs) -> Outputs:
    """Random, since equal weights cancel in a softmax or a norm."""
    generator = torch.Generator().manual_seed(0)
    with _disable_current_modes():
        seeds = {
            name: (torch.randn(x.shape, generator=generator) + 1.5 * (x.numel() == 1) * 2).to(x)
            for name, x in outputs.items()
            if x.requires_grad
        }
    if not seeds:
        raise UsageError(
            "grad=True, but no output of the reference depends on a tensor that has one"
        )
    return seeds


def _expected(name: str, x: Estimate, tensor: Any) -> Expected:
    dtype = dtype_of(tensor)
    if tensor.is_floating_point() and not dtype.is_float:
        raise Inconclusive(
            f"{name} is {dtype}, and the rules are for fp32 and the usual narrower types"
        )
    if x.is_exact and not dtype.is_float:
        return Exact(dtype, np.array(x.value).view(dtype.raw))
    return stored(x, dtype)


def wrong_in(results: Results, expected: Mapping[str, Expected], slack: float) -> dict[str, Array]:
    """For each output that fails, which elements are out of bounds."""
    judged = {name: judge(name, results[name].bits, due, slack) for name, due in expected.items()}
    return {n: j.errors.wrong.reshape(results[n].shape) for n, j in judged.items() if j.errors}


def as_bounded(due: Expected) -> Bounded:
    if isinstance(due, Bounded):
        return replace(due, bound=np.broadcast_to(due.bound, due.value.shape))
    return Bounded(due.dtype, due.dtype.decode(due.bits).astype(float), np.zeros(due.bits.shape))


def _shapes(expected: Mapping[str, Expected]) -> dict[str, tuple[int, ...]]:
    return {n: (e.bits if isinstance(e, Exact) else e.value).shape for n, e in expected.items()}


def rerun(
    call: Call, first: Answer, watch: Watch | None = None, **changes: Any
) -> dict[str, Expected] | None:
    """In another manner. None if the reference then has no answer of the same shape."""
    manner = replace(first.manner, selections=set(), steps=set(), **changes)
    try:
        other = answer_to(call, manner, watch).expected
    except (IndexError, RuntimeError, ValueError):
        return None
    return first.sharpened(other) if _shapes(other) == _shapes(first.expected) else None


def nearest_answer(
    call: Call, first: Answer, expected: Mapping[str, Expected], results: Results, slack: float
) -> Mapping[str, Expected]:
    """For results that are not as expected. A kernel may keep every rounding, where their errors
    do not cancel, and a close call may fall either way."""
    hints = [each.values for each in results.values() if not each.dtype.is_float]
    if hints and first.manner.selections:
        expected = rerun(call, first, hints=hints) or expected
    if not (wrong := wrong_in(results, expected, slack)):
        return expected
    kept = rerun(call, first, hints=hints, keeps_roundings=True)
    if kept and not wrong_in(results, kept, slack):
        return kept
    choices = first.manner.selections | first.manner.steps
    if not choices or not any(each.any() for each in wrong.values()):
        return expected

    start = {name: as_bounded(expected[name]) for name in wrong}
    nearest, moved = dict(start), {name: np.zeros(each.shape, bool) for name, each in wrong.items()}
    for nudge in range(1, _MOST_NUDGES + 1):
        in_turn = (nudge - 1) // 2 % 4 == 1 or not first.manner.selections
        other = rerun(call, first, hints=hints, nudge=nudge, decides_steps=in_turn) or expected
        for name, due in start.items():
            own = as_bounded(other[name])
            with np.errstate(invalid="ignore"):
                moved[name] |= np.abs(own.value - due.value) > due.bound
            nearest[name] = _nearer(results[name].values, nearest[name], own)
        wrong = wrong_in(results, nearest, slack)
        excusable = sum(np.count_nonzero(each & moved[name]) for name, each in wrong.items())
        firm = sum(np.count_nonzero(each) for each in wrong.values()) - excusable
        is_clear = firm > _MOSTLY * sum(map(np.count_nonzero, moved.values()))
        if not (firm or excusable) or (nudge >= _FEWEST_NUDGES and is_clear):
            break
    if excusable and not firm:
        raise Inconclusive(
            f"{excusable} elements differ, and each depends on close calls in "
            f"{', '.join(sorted(choices))}, of which {_MOST_NUDGES} tries found no outcome that "
            "fits. Have the kernel and the reference return the indices that they chose."
        )
    return {**expected, **nearest}


def around(expected: Mapping[str, Expected], results: Results) -> dict[str, Expected]:
    """The same bounds, about these results."""
    if _shapes(expected) != {name: each.shape for name, each in results.items()}:
        return dict(expected)
    return {
        name: replace(as_bounded(due), value=results[name].values.astype(float))
        for name, due in expected.items()
    }


def _nearer(got: Array, a: Bounded, b: Bounded) -> Bounded:
    with np.errstate(invalid="ignore"):
        gap, other = np.abs(got - a.value), np.abs(got - b.value)
        takes = (got == b.value) | ((other <= b.bound) & ~(gap <= other))
        takes &= ~((gap <= a.bound) & (np.abs(a.value - b.value) <= a.bound))

    def field(own: Any, theirs: Any) -> Any:
        return None if own is None else np.where(takes, 0 if theirs is None else theirs, own)

    names = ("value", "bound", "deviation")
    return replace(a, **{name: field(getattr(a, name), getattr(b, name)) for name in names})
