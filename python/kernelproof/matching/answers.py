"""What a call's outputs must be, by one run of its reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelproof.errors import Inconclusive, UsageError
from kernelproof.matching.call import Call, gradients, leaves_behind
from kernelproof.matching.contents import Named, restoring, state_of
from kernelproof.numerics.estimate import DEVIATIONS, Estimate
from kernelproof.numerics.expected import EPS32, Bounded, Exact, Expected, half_ulp
from kernelproof.numerics.formats import DType
from kernelproof.numerics.roundings import stored
from kernelproof.numerics.samples import sample_of
from kernelproof.specs.operand import Role
from kernelproof.torch.tensors import dtype_of
from kernelproof.torch.traced.mode import Trace
from kernelproof.torch.traced.ruling import Watch
from kernelproof.torch.traced.step import Manner

_CANCELLED = 16 * EPS32  # of a gradient's typical size, where another formula's terms cancel


def as_judged(output: Any, device: Any = None) -> Any:
    """A number is a tensor, and a complex one is two."""
    if isinstance(output, int | float):
        dtype = torch.float32 if isinstance(output, float) else None
        return torch.tensor(output, device=device, dtype=dtype)
    is_complex = isinstance(output, torch.Tensor) and output.is_complex()
    return torch.view_as_real(output.resolve_conj()) if is_complex else output


def as_bounded(due: Expected) -> Bounded:
    if isinstance(due, Bounded):
        return replace(due, bound=np.broadcast_to(due.bound, due.value.shape))
    return Bounded(due.dtype, due.dtype.decode(due.bits).astype(float), np.zeros(due.bits.shape))


def shapes_of(expected: Mapping[str, Expected]) -> dict[str, tuple[int, ...]]:
    return {n: (e.bits if isinstance(e, Exact) else e.value).shape for n, e in expected.items()}


class Measured(NamedTuple):
    share: float  # of an output's deviations, that its 16-bit roundings really give
    most: float  # how many of those deviations one error may be
    of_fp32: Any  # the deviations without those roundings, which the measure cannot see


@dataclass
class Answer:
    expected: dict[str, Expected]
    returned: list[str]  # in order
    passed_back: dict[str, str]  # those that are arguments which it wrote
    roles: dict[str, Role]  # of the arguments that it wrote
    state: list[str]  # the tensors of its modules that it wrote
    attributes: set[str]  # of its modules, that it assigned
    parameters: Named  # what has a gradient, beside the arguments
    seeds: Named  # the outputs' weights, for the gradients
    manner: Manner
    narrowest: DType
    is_constant: bool  # no input went into its outputs
    measured: dict[str, Measured] | None = None  # for outputs of many 16-bit stages

    def sharpened(self, expected: Mapping[str, Expected]) -> dict[str, Expected]:
        found = dict(expected)
        for name, (share, most, of_fp32) in (self.measured or {}).items():
            if isinstance(due := found.get(name), Bounded) and due.deviation is not None:
                likely = most * due.deviation + DEVIATIONS * of_fp32
                likely += 2 * half_ulp(np.abs(due.value), due.dtype)
                bound = np.where(np.isfinite(likely), np.minimum(due.bound, likely), due.bound)
                deviation = np.minimum(np.hypot(due.deviation * share, of_fp32), due.deviation)
                found[name] = replace(due, bound=bound, deviation=deviation)
        return found


def answer_to(call: Call, manner: Manner, watch: Watch | None = None) -> Answer:
    trace, modules = Trace(manner, watch), call.modules_of(call.reference)
    shadows, before = trace.shadows, state_of(modules)
    seeds: Named = {}
    parameters: Named = {}
    with torch.inference_mode(False), restoring(modules) as attributes:
        tensors = call.detached(list(call.tensors.values()))
        with trace.running():
            returned, put = call.make(call.reference, tensors)
            outputs = {name: as_judged(each) for name, each in (returned | put).items()}
            if any(isinstance(each, np.ndarray) for each in outputs.values()):
                raise UsageError("the reference returns a numpy array, expected torch tensors")
            if call.grad:
                leaves = {name: tensors[name] for name in call.differentiated}
                seeds, parameters = _seeds(outputs), _parameters(outputs, leaves, before)
                grads = gradients(outputs, seeds, leaves | parameters)
                outputs |= {name: as_judged(each) for name, each in grads.items()}
            given = {name: as_judged(each) for name, each in tensors.items()}
        stored_names = {p + n for p, module in modules.items() for n in module.state_dict()}
        state = {
            name: x
            for name, x in state_of(modules).items()
            if (shadows.was_written(x) if x is before.get(name) else name in stored_names)
        }

    written = {name: each for name, each in given.items() if shadows.was_written(each)}
    if shadows.wrote_beside([*written.values(), *before.values()]):
        raise Inconclusive(
            "the reference writes to a tensor that is no argument and no module's, so the kernel's "
            "write to it could not be judged. Pass it as an argument."
        )
    roles = {
        n: Role.WRITTEN if shadows.was_only_written(x) else Role.UPDATED for n, x in written.items()
    }
    if not (outputs := written | outputs | state):
        raise UsageError("the reference returns no tensor and writes to none, so nothing can match")
    estimates = {name: shadows.read(x) for name, x in outputs.items()}
    return Answer(
        {name: _expected(name, estimates[name], x) for name, x in outputs.items()},
        list(returned),
        {name: own for name, x in returned.items() for own in written if x is tensors[own]},
        roles,
        list(state),
        attributes,
        parameters,
        seeds,
        manner,
        shadows.narrowest,
        all(x.is_constant for x in estimates.values()),
    )


def rerun(
    call: Call, first: Answer, watch: Watch | None = None, **changes: Any
) -> dict[str, Expected] | None:
    """In another manner. None if the reference then has no answer of the same shape."""
    manner = replace(first.manner, selections=set(), steps=set(), chosen=[], **changes)
    try:
        other = answer_to(call, manner, watch).expected
    except (IndexError, RuntimeError, ValueError):
        return None
    return first.sharpened(other) if shapes_of(other) == shapes_of(first.expected) else None


def _seeds(outputs: Named) -> Named:
    """Random, since equal weights cancel in a softmax or a norm. A loss's is 1."""
    generator = torch.Generator().manual_seed(0)
    with _disable_current_modes():
        seeds = {
            name: torch.randn(x.shape, generator=generator).to(x)
            if x.numel() > 1
            else x.new_ones(x.shape)
            for name, x in outputs.items()
            if x.requires_grad
        }
    if not seeds:
        raise UsageError("grad=True, but no output depends on a tensor that can have a gradient")
    return seeds


def _parameters(outputs: Named, leaves: Named, state: Named) -> Named:
    reached = leaves_behind(list(outputs.values()))
    named = {name: each for name, each in state.items() if id(each) in reached}
    known = set(map(id, (*leaves.values(), *named.values())))
    others = (each for each in reached.values() if id(each) not in known)
    return named | {f"captured[{number}]": each for number, each in enumerate(others)}


def _expected(name: str, x: Estimate, tensor: Any) -> Expected:
    dtype = dtype_of(tensor)
    if tensor.is_floating_point() and not dtype.is_float:
        raise Inconclusive(f"there are no rules for {dtype}. Cast {name} to the kernel's dtype.")
    if x.is_exact and not dtype.is_float:
        return Exact(dtype, np.array(x.value).view(dtype.raw))
    due = stored(x, dtype)
    if name.endswith(".grad") and not x.is_exact and not due.bound.all():
        sizes = np.abs(sample_of(x.value))
        floor = _CANCELLED * np.max(sizes, where=np.isfinite(sizes), initial=0) + dtype.underflow
        due = replace(due, bound=np.where(due.bound > 0, due.bound, floor))
    return due
