"""Applies an op's rule: from its tensors to their estimates, and from the results to tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from kernelproof.numerics.estimate import Estimate, as_fp32, or_nearest
from kernelproof.torch.traced import moving, pointwise, reductions, selections  # noqa: F401
from kernelproof.torch.traced.shadows import NARROW, Shadows, tensor_of
from kernelproof.torch.traced.step import RULES, Manner, Registered, Step, whole

Watch = Callable[[str, list[Estimate], list[Estimate]], None]  # an op, its operands and results

_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")
_MOST_REMEMBERED = 4096
_metas: dict[Any, Any] = {}  # an op's results on the meta device, where many take a millisecond


def tensors_in(*given: Any) -> list[Any]:
    flat = (x for each in given for x in (each if isinstance(each, list | tuple) else [each]))
    return [each for each in flat if isinstance(each, torch.Tensor)]


def _mapped(change: Callable[[Any], Any], given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [_mapped(change, each) for each in given]
    return change(given) if isinstance(given, torch.Tensor) else given


def _described(given: Any) -> Any:
    if isinstance(given, torch.Tensor):
        return tuple(given.shape), given.stride(), given.dtype
    return (
        tuple(map(_described, given)) if isinstance(given, list | tuple) else (type(given), given)
    )


def _on_meta(op: Any, args: Any, kwargs: Any) -> Any:
    """Its results' types and strides, or None if their shapes depend on the data."""
    key = op, _described(args), _described(list(kwargs.items())), torch.get_default_dtype()
    if key not in _metas:
        if len(_metas) > _MOST_REMEMBERED:
            _metas.clear()

        def meta(x: Any) -> Any:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

        options = {name: _mapped(meta, each) for name, each in kwargs.items()}
        options |= {"device": "meta"} if "device" in kwargs else {}
        try:
            _metas[key] = op(*_mapped(meta, args), **options)
        except (NotImplementedError, RuntimeError):  # if the call is wrong, its rule will say so
            _metas[key] = None
    return _metas[key]


class Ruling:
    def __init__(self, shadows: Shadows, manner: Manner, watch: Watch | None) -> None:
        self._shadows, self._manner, self._watch = shadows, manner, watch

    def dispatch(self, op: Any, name: str, args: Any, kwargs: Any, outer: str) -> Any:
        """`outer` is the op that the reference ran, of which this may be a part."""
        tensors, rule = tensors_in(*args, *kwargs.values()), RULES.get(name)
        has_floats = any(each.is_floating_point() for each in tensors)
        if not tensors or (has_floats and not rule):
            return NotImplemented
        read = {id(each): self._shadows.read(each) for each in tensors}
        operands, metas = list(read.values()), _on_meta(op, args, kwargs)
        dtypes = [each.dtype for each in tensors_in(metas) or tensors[:1]]
        is_whole = not has_floats and not any(each.is_floating_point for each in dtypes)

        results: Any = NotImplemented
        is_plain = is_whole and all(each.is_exact for each in operands)
        if rule and (name in selections.CHOOSING or not is_plain):
            given = {
                each.name: args[n] if n < len(args) else kwargs.get(each.name, each.default_value)
                for n, each in enumerate(op._schema.arguments)
                if each.name not in _PLACEMENT
            }
            named = {key: _mapped(lambda x: read[id(x)], each) for key, each in given.items()}
            step = Step(op, named, dtypes, self._manner, self._shadows.input_type)
            results = _applied(rule, step, given)
        if results is NotImplemented and is_whole and not op._schema.is_mutable:
            results = _on_integers(op, args, kwargs, read)
        if not isinstance(results, Estimate | list | tuple):
            return results

        listed = [results] if isinstance(results, Estimate) else list(results)
        if self._watch:
            self._watch(outer, operands, [each for each in listed if each])
        device = kwargs.get("device") or next((x.device for x in tensors if not x.is_cpu), "cpu")
        if name == "convolution" and any(map(_is_channels_last, tensors)):  # which meta ignores
            metas = metas.contiguous(memory_format=torch.channels_last)
        metas = metas if isinstance(metas, list | tuple) else [metas] * len(listed)
        made = [
            each and self._tensor(_unshared(each, operands), meta, dtypes[0], device)
            for each, meta in zip(listed, metas, strict=True)
        ]
        first, *others = op._schema.returns
        return tuple(made) if others else made if "List" in str(first.type) else made[0]

    def _tensor(self, x: Estimate, meta: Any, dtype: Any, device: Any) -> Any:
        if meta is not None and meta.shape == x.value.shape:
            tensor = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device=device)
        else:
            dtype = dtype if x.value.dtype == np.float64 else tensor_of(x.value).dtype
            tensor = torch.empty(x.value.shape, dtype=dtype, device=device)
        kind = torch.float64 if tensor.is_floating_point() else tensor.dtype
        self._shadows.attach(tensor, replace(x, value=tensor_of(x.value).to(kind).numpy()))
        return tensor


def _is_channels_last(tensor: Any) -> bool:
    return bool(tensor.is_contiguous(memory_format=torch.channels_last) > tensor.is_contiguous())


def _on_integers(op: Any, args: Any, kwargs: Any, read: dict[int, Estimate]) -> Any:
    """They are exact. One that was too close to call is decided by further runs."""

    def native(x: Any) -> Any:
        return tensor_of(read[id(x)].value)

    options = {name: _mapped(native, each) for name, each in kwargs.items()}
    options |= {"device": torch.device("cpu")} if "device" in kwargs else {}
    results = op(*_mapped(native, args), **options)
    if any(each.is_floating_point() for each in tensors_in(results)):
        return NotImplemented
    is_constant = all(each.is_constant for each in read.values())
    return tree_map_only(
        torch.Tensor, lambda x: Estimate(x.numpy(), is_constant=is_constant), results
    )


def _unshared(x: Estimate, operands: list[Estimate]) -> Estimate:
    held = [field for each in operands for field in each.fields if field is not None]
    return x.moved(lambda f: np.array(f) if any(np.may_share_memory(f, it) for it in held) else f)


def _applied(rule: Registered, step: Step, given: dict[str, Any]) -> Any:
    if rule.promotes:
        step = replace(step, arguments=_promoted(step, given))
    with np.errstate(all="ignore"):
        results = rule.function(step, *step.arguments.values())
    if results is NotImplemented or not rule.rounds:
        return results

    def rounded(x: Estimate) -> Estimate:
        dtype = step.dtypes[0]
        return step.cast(replace(x, fits=None), dtype) if dtype.is_floating_point else whole(x)

    return (
        rounded(results) if isinstance(results, Estimate) else [x and rounded(x) for x in results]
    )


def _promoted(step: Step, given: dict[str, Any]) -> dict[str, Any]:
    """Torch casts the operands to one type, but for a number that multiplies or divides."""
    operands = [each for each in given.values() if isinstance(each, torch.Tensor | int | float)]
    dtype, arguments = step.dtypes[0], dict(step.arguments)
    if dtype == torch.bool and len(operands) == 2:
        dtype = torch.result_type(*operands)
    for number, (name, each) in enumerate(given.items()):
        is_tensor = isinstance(each, torch.Tensor)
        is_number = isinstance(each, int | float) or (is_tensor and not each.ndim and each.is_cpu)
        is_cast = dtype in NARROW and not (number and is_number and step.name in ("mul", "div"))
        if is_tensor and is_cast:
            arguments[name] = step.cast(arguments[name], dtype)
        elif isinstance(each, int | float):
            x = as_fp32(each)
            nearest = (
                or_nearest(Estimate(x.value, is_constant=True), NARROW[dtype]) if is_cast else x
            )
            arguments[name] = x if nearest.is_exact else nearest
    return arguments
