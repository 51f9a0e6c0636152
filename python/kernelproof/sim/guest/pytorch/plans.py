"""The forms of an operator's results, which the caller needs before the operator has run."""

import contextlib
from functools import partial
from typing import Any, NamedTuple

import torch

from .arithmetic import LackingError, Values
from .traits import Traits
from .values import Form, items_in, mapped

_MOST_REHEARSED_ELEMENTS = 1 << 20
_MOST_PLANS = 1 << 14


class Given(NamedTuple):
    """A result that is one of the tensors that the operator was given, by its number among them."""

    number: int


class Plan(NamedTuple):
    results: Any  # with a Form or a Given for each tensor
    outs: list[Form]  # what the `out` arguments become


_plans: dict[object, Plan | None] = {}


def _key(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return Form.of(value), value.is_cuda
    if type(value) in (list, tuple):
        return tuple([_key(item) for item in value])
    return type(value), value


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise LackingError("the simulator lacks sparse and nested tensors")


def plan_of(traits: Traits, given: Values, results: Any) -> Plan:
    """From a call that was made."""
    numbers = {id(tensor): number for number, tensor in enumerate(items_in(given))}
    written = {id(tensor) for place in traits.written for tensor in items_in(given[place])}

    def describe(result: torch.Tensor) -> Form | Given:
        return Given(numbers[id(result)]) if id(result) in written else _plain(result)

    outs = [_plain(tensor) for place in traits.outs for tensor in items_in(given[place])]
    return Plan(mapped(results, describe), outs)


def _plain(result: torch.Tensor) -> Form:
    """An operator may give a view with gaps or overlaps, of a tensor that only it has."""
    require_dense(result)
    form = Form.of(result)
    if form.elements_spanned != result.numel():
        form = Form.of(torch.empty_like(result, device="meta"))
    return form._replace(is_conjugate=False, is_negative=False)


def _on(device: str, values: Values) -> Values:
    return [torch.device(device) if isinstance(it, torch.device) else it for it in values]


def _rehearse(traits: Traits, values: Values, filler: int) -> Plan:
    """The CPU's kernel checks its arguments as CUDA's does, which a meta kernel may not."""

    def stand_in(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cuda:
            return tensor
        form = Form.of(tensor)
        flat = torch.zeros(form.elements_spanned * form.dtype.itemsize, dtype=torch.uint8)
        return form.over(
            (flat.view(form.dtype).fill_(filler) if filler else flat).untyped_storage()
        )

    given = _on("cpu", mapped(values, stand_in))
    return _checked(plan_of(traits, given, traits.compute(given, 0)))


def _infer(traits: Traits, values: Values) -> Plan:
    def stand_in(tensor: torch.Tensor) -> torch.Tensor:
        return Form.of(tensor).allocate("meta") if tensor.is_cuda or tensor.dim() else tensor

    given = _on("meta", mapped(values, stand_in))
    return _checked(plan_of(traits, given, traits.compute(given, 0)))


def _checked(plan: Plan) -> Plan:
    if any(True for _ in items_in(plan.results, int | float | complex)):
        raise ValueError("a result is a number")
    return plan


def _make_plan(traits: Traits, values: Values) -> Plan | None:
    attempts = [partial(_rehearse, traits, values, filler) for filler in (0, 1)]
    if sum(tensor.numel() for tensor in items_in(values)) > _MOST_REHEARSED_ELEMENTS:
        attempts.insert(0, partial(_infer, traits, values))
    for attempt in attempts:
        try:
            return attempt()
        except LackingError:
            raise
        except Exception:  # the call is wrong, or needs real values: running it will tell
            continue
    return None


def plan_for(traits: Traits, values: Values) -> Plan | None:
    """None if only running the operator can tell."""
    if traits.waits(values):
        return None
    key = traits, torch.get_default_dtype(), _key(values)
    if key not in _plans:
        if len(_plans) == _MOST_PLANS:
            _plans.clear()
        _plans[key] = _make_plan(traits, values)
    plan = _plans[key]
    if plan is None and torch.cuda.is_current_stream_capturing():  # it cannot be run now
        with contextlib.suppress(NotImplementedError):
            return _infer(traits, values)
    return plan
