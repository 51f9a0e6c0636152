"""Takes each op that a reference runs to its rule, or to the ops that it is made of."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelproof.errors import Inconclusive
from kernelproof.numerics.estimate import UNKNOWN, Estimate, as_fp32, or_nearest
from kernelproof.numerics.expected import EPS32
from kernelproof.numerics.formats import FP32
from kernelproof.torch.traced import complex_numbers, formulas, pointwise, selections  # noqa: F401
from kernelproof.torch.traced.attention import attention
from kernelproof.torch.traced.shadows import NARROW, Shadows, array_of, tensor_of
from kernelproof.torch.traced.step import FORMULAS, RULES, Manner, Registered, Step

aten = torch.ops.aten
Keys = torch._C.DispatchKey
Watch = Callable[[str, list[Estimate], list[Estimate]], None]  # an op, its operands and results

_FACTORIES = [
    "zeros",
    "zeros_like",
    "new_zeros",
    "ones",
    "ones_like",
    "new_ones",
    "full",
    "full_like",
    "new_full",
    "scalar_tensor",
    "eye",
    "arange",
    "linspace",
    "tril_indices",
    "triu_indices",
    "_efficientzerotensor",
]
_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")
_ONLY_METADATA = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size")
_LEAVING = ("tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__")
_MOST_LISTED = 16  # exact floats that may go to Python: options, and not data
_MOST_NESTED = 3  # times that an op may come up in its own decomposition
_OURS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]))


def place_in_the_reference() -> str:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return f" (at {Path(frame.f_code.co_filename).name}:{frame.f_lineno})" if frame else ""


def _tensors(*given: Any) -> list[Any]:
    flat = (x for each in given for x in (each if isinstance(each, list | tuple) else [each]))
    return [each for each in flat if isinstance(each, torch.Tensor)]


def _described(given: Any) -> Any:
    if isinstance(given, torch.Tensor):
        return "tensor", tuple(given.shape), given.stride(), given.dtype
    return (
        tuple(map(_described, given)) if isinstance(given, list | tuple) else (type(given), given)
    )


@cache
def _is_composite(op: Any, key: Any = Keys.CompositeImplicitAutograd) -> bool:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(torch._C._dispatch_has_kernel(op.name()) and has(op.name(), key))


def _named(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of its schema, but those that only say where the result goes."""
    return {
        each.name: args[number] if number < len(args) else kwargs.get(each.name, each.default_value)
        for number, each in enumerate(op._schema.arguments)
        if each.name not in _PLACEMENT
    }


class Trace(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, manner: Manner, watch: Watch | None = None) -> None:
        super().__init__()
        self.manner, self.shadows, self._watch = manner, Shadows(), watch
        self.narrowest = FP32  # of the types that it rounds to
        self._within: list[Any] = []  # the ops that are being decomposed
        self._results: dict[Any, Any] = {}  # on the meta device, by the op and its arguments
        self._refusal: Inconclusive | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares the second that importing it takes

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # The libraries' fused ops have no rules, and torch has a plain form of each.
        no_mkldnn = torch.backends.mkldnn.flags(False, None, None, None)
        no_cudnn = torch.backends.cudnn.flags(enabled=False)
        with no_mkldnn, no_cudnn, sdpa_kernel(SDPBackend.MATH), _Surface(self), self:
            yield
        if self._refusal:  # the reference may have caught it
            raise self._refusal

    def refusal(self, why: str) -> Inconclusive:
        self._refusal = Inconclusive(why + place_in_the_reference())
        return self._refusal

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._within.append(op)
        try:
            result = NotImplemented
            if Counter(self._within)[op] <= _MOST_NESTED:
                result = self._dispatch(op, args, kwargs or {})
            if result is NotImplemented:
                outer = f", which {self._within[0]} is made of" * (self._within[0] != op)
                raise self.refusal(f"there is no rule for {op}{outer}. testing.add_rule adds one")
            return result
        finally:
            self._within.pop()

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__ if op.namespace == "aten" else ""
        if users := FORMULAS.get(op) or FORMULAS.get(op.overloadpacket):
            with self:
                return users(*args, **kwargs)
        if op.namespace == "prims":
            with self:
                return op.impl_aten(*args, **kwargs)
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if _is_composite(op):
            with self:
                return op._op_dk(Keys.CompositeImplicitAutograd, *args, **kwargs)
        if op is aten.view.dtype:
            return self._bits(*args)
        if name in ("resize_", "resize_as_"):
            return self._resized(args[0], lambda: op(*args, **kwargs))
        if op.is_view or torch.Tag.inplace_view in op.tags or name in _ONLY_METADATA:
            return op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise self.refusal(
                f"the reference draws random numbers in {op}, so no one answer is right"
            )
        if op._schema.is_mutable and (result := self._writing(op, name, args, kwargs)) is not None:
            return result
        if name in _FACTORIES or "empty" in name.split("_"):
            return self._made(op, name, args, kwargs)
        if name == "_local_scalar_dense":
            return self.real(args[0], ".item()").item()

        tensors = _tensors(*args, *kwargs.values())
        is_complex = any(each.is_complex() for each in tensors) or name in complex_numbers.MAKERS
        if is_complex or getattr(kwargs.get("dtype"), "is_complex", False):
            with self:
                result = complex_numbers.by_parts(op, args, kwargs)
        else:
            result = self._by_rule(op, name, args, kwargs, tensors)
        return self._decomposed(op, name, args, kwargs) if result is NotImplemented else result

    def _decomposed(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        with self:
            if (
                name in FORMULAS
                and (result := FORMULAS[name](op, *args, **kwargs)) is not NotImplemented
            ):
                return result
            if op in decomposition_table:
                return decomposition_table[op](*args, **kwargs)
            if name and _is_composite(op, Keys.CompositeExplicitAutograd):
                return op._op_dk(Keys.CompositeExplicitAutograd, *args, **kwargs)
            if name.endswith("_copy") and hasattr(aten, view := name.removesuffix("_copy")):
                return tree_map_only(
                    torch.Tensor, torch.clone, getattr(aten, view)(*args, **kwargs)
                )
        return NotImplemented

    def _by_rule(self, op: Any, name: str, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        rule, has_floats = RULES.get(name), any(each.is_floating_point() for each in tensors)
        if has_floats and not rule:
            return NotImplemented
        read = {id(each): self.shadows.read(each) for each in tensors}
        operands = list(read.values())

        def estimated(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [estimated(each) for each in given]
            return read[id(given)] if isinstance(given, torch.Tensor) else given

        given = _named(op, args, kwargs)
        named = {key: estimated(each) for key, each in given.items()}
        step = Step(op, named, [], self.manner, self.shadows.input_type)
        devices = [each.device for each in tensors if each.device.type != "cpu"]
        device = kwargs.get("device") or next(iter(devices), "cpu")
        metas = self._on_meta(op, args, kwargs)
        step.dtypes = [each.dtype for each in _tensors(metas) or tensors[:1]]
        is_whole = not has_floats and not any(each.is_floating_point for each in step.dtypes)

        results: Any = NotImplemented
        is_choice = rule and rule.function is selections._along_an_axis
        if rule and (is_choice or not is_whole or not all(each.is_exact for each in operands)):
            results = self._apply(rule, step, given)
        if results is NotImplemented and is_whole and tensors:
            # Integers are exact. One that was too close to call is decided by further runs.
            to_cpu = {"device": torch.device("cpu")} if "device" in kwargs else {}
            natives = tree_map_only(
                torch.Tensor, lambda x: tensor_of(read[id(x)].value), (args, kwargs)
            )
            results = op(*natives[0], **natives[1] | to_cpu)
            is_constant = all(each.is_constant for each in operands)
            results = tree_map_only(
                torch.Tensor, lambda x: Estimate(x.numpy(), is_constant=is_constant), results
            )
        if not isinstance(results, Estimate | list | tuple):
            return results

        listed = [results] if isinstance(results, Estimate) else list(results)
        if self._watch:
            self._watch(str(self._within[0]), operands, [each for each in listed if each])
        metas = metas if isinstance(metas, list | tuple) else [metas] * len(listed)
        made = [
            each and self._new(each, meta, step.dtypes[0], device, operands)
            for each, meta in zip(listed, metas, strict=True)
        ]
        returns = op._schema.returns
        return (
            tuple(made) if len(returns) > 1 else made if "List" in str(returns[0].type) else made[0]
        )

    def _apply(self, rule: Registered, step: Step, given: dict[str, Any]) -> Any:
        if rule.promotes:
            step = replace(step, arguments=_promoted(step, given))
        results = rule.function(step, *step.arguments.values())
        if results is NotImplemented or not rule.rounds:
            return results
        if isinstance(results, Estimate):
            return _rounded(step, results, step.dtypes[0])
        return [each and _rounded(step, each, step.dtypes[0]) for each in results]

    def _on_meta(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Its results' types and strides, or None if their shapes depend on the data."""
        key = op, _described(args), _described(list(kwargs.items()))
        if key not in self._results:

            def meta(x: Any) -> Any:
                return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

            args, kwargs = tree_map_only(torch.Tensor, meta, (args, kwargs))
            try:
                self._results[key] = op(
                    *args, **kwargs | ({"device": "meta"} if "device" in kwargs else {})
                )
            except (
                NotImplementedError,
                RuntimeError,
            ):  # if the call is wrong, the rule will say so
                self._results[key] = None
        return self._results[key]

    def _new(
        self, x: Estimate, meta: Any, dtype: Any, device: Any, operands: list[Estimate]
    ) -> Any:
        held = [
            f
            for each in operands
            for f in (each.value, each.error, each.ratio, each.common)
            if f is not None
        ]
        x = x.moved(lambda f: np.array(f) if any(np.may_share_memory(f, it) for it in held) else f)
        if meta is not None and meta.shape == x.value.shape:
            tensor = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device=device)
        else:
            dtype = dtype if x.value.dtype == np.float64 else tensor_of(x.value).dtype
            tensor = torch.empty(x.value.shape, dtype=dtype, device=device)
        if not tensor.is_floating_point():
            x = replace(x, value=tensor_of(x.value).to(tensor.dtype).numpy())
        elif not x.is_exact and tensor.dtype in NARROW:
            self.narrowest = max(
                self.narrowest, NARROW[tensor.dtype], key=lambda it: it.unit_roundoff
            )
        self.shadows.attach(tensor, x)
        return tensor

    def _made(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        args = tree_map_only(
            torch.Tensor, lambda x: self.real(x, name) if name == "linspace" else x, args
        )
        tensor = op(*args, **kwargs)
        if name == "_efficientzerotensor":
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if tensor.is_complex():
            return tensor.zero_() if "empty" in name else tensor  # it is then taken as an input
        if "empty" in name:
            x = Estimate(array_of(torch.zeros_like(tensor)))
            x = replace(x, fits=NARROW.get(tensor.dtype))
            x = replace(x.within(np.full(x.value.shape, UNKNOWN)), lump=0.0, sources=frozenset())
        elif tensor.is_floating_point() and name != "_efficientzerotensor":
            x = Estimate(array_of(op(*args, **kwargs | {"dtype": torch.float64})), is_constant=True)
            x = or_nearest(x, FP32)
            if not x.is_exact and name in (
                "arange",
                "linspace",
            ):  # a start, and a multiple of a step
                x = x.within(np.full(x.value.shape, 4 * EPS32 * np.abs(x.value).max()))
            x = Step(op, {}, [], self.manner, FP32).cast(x, tensor.dtype)
        else:
            x = Estimate(array_of(tensor), is_constant=True)
        self.shadows.attach(tensor, x)
        return tensor

    def _writing(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An op in place or with `out=` is the plain one, and a copy. None if there is no such."""
        outs = [each.name for each in op._schema.arguments if each.is_out]
        targets = [kwargs[each] for each in outs] if outs else [args[0]]
        plain = {"_index_put_impl_": "_unsafe_index_put"}.get(name, name.removesuffix("_"))
        plain = name.replace("__i", "__") if name.endswith("__") else plain
        if name == "copy_":
            results = [args[1]]
        elif name in ("fill_", "zero_"):
            value = args[1] if name == "fill_" else 0
            with self:
                results = [
                    value if isinstance(value, torch.Tensor) else args[0].new_full((), value)
                ]
        elif (outs or name.endswith("_")) and plain and hasattr(aten, plain):
            options = {key: each for key, each in kwargs.items() if key not in outs}
            if outs and (
                plain in _FACTORIES
                or options.get("dtype", 0) is None
                or plain in ("sum", "cumsum", "mean", "prod")
            ):
                options["dtype"] = options.get("dtype") or targets[0].dtype
            with self:
                results = tree_leaves(
                    getattr(aten, plain)(
                        *args[: 4 if plain == "_unsafe_index_put" else None], **options
                    )
                )
        else:
            return None
        for target, result in zip(tree_leaves(targets), results, strict=True):
            if outs and target.shape != result.shape:
                self._resized(target, lambda t=target, r=result: t.resize_(r.shape))
            self._copy(op, target, result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _copy(self, op: Any, target: Any, source: Any) -> None:
        if target.is_complex():
            with self:
                parts = complex_numbers.parts_of(source)
                torch.view_as_real(target).copy_(torch.stack(parts, -1))
            return
        step = Step(op, {}, [target.dtype], self.manner, FP32)
        x = self.shadows.read(source)
        if source.dtype != target.dtype:
            x = pointwise.copy(step, x)
            if not x.is_exact and target.dtype in NARROW:
                self.narrowest = max(
                    self.narrowest, NARROW[target.dtype], key=lambda it: it.unit_roundoff
                )
        is_shared = source.untyped_storage() is target.untyped_storage()
        self.shadows.write(target, x.moved(np.array) if is_shared else x)

    def _resized(self, tensor: Any, resize: Callable[[], Any]) -> Any:
        before = tensor.untyped_storage().nbytes()
        resize()
        if tensor.untyped_storage().nbytes() != before:
            x = Estimate(array_of(torch.zeros_like(tensor)))
            self.shadows.attach(tensor, x.within(np.full(x.value.shape, UNKNOWN)))
        return tensor

    def _bits(self, tensor: Any, dtype: Any) -> Any:
        """Another type's view of it is a copy here, so a write to one does not reach the other."""
        if dtype == tensor.dtype:
            return aten.alias(tensor)
        if self.shadows.holds_real_bits(tensor):
            return tensor.view(dtype)
        is_stepped = not tensor.is_floating_point() or tensor.element_size() == 1
        x = self.shadows.read(tensor)
        if not (x.is_exact or is_stepped):
            raise self.refusal("the reference takes the bits of a number that has an error")
        return tensor_of(x.value).to(tensor.device, tensor.dtype, copy=True).view(dtype)

    def real(self, tensor: Any, how: str = "") -> Any:
        """A tensor that really holds its numbers. It is refused `how`, if an error would be lost."""
        if tensor.is_complex():
            return torch.view_as_complex(self.real(torch.view_as_real(tensor), how).contiguous())
        x = self.shadows.read(tensor)
        is_data = tensor.numel() > _MOST_LISTED or how not in (".item()", ".tolist()", "linspace")
        if how and tensor.is_floating_point() and (is_data or not x.is_exact):
            raise self.refusal(
                f"the reference takes floats out of torch with {how}. Keep them tensors"
            )
        return tensor_of(x.value).to(tensor.dtype, copy=True)


def _promoted(step: Step, given: dict[str, Any]) -> dict[str, Any]:
    """Torch casts the operands to one type, but for a number that multiplies or divides."""
    operands = [each for each in given.values() if isinstance(each, torch.Tensor | int | float)]
    dtype = step.dtypes[0]
    if dtype == torch.bool and len(operands) == 2:
        dtype = torch.result_type(*operands)
    arguments = dict(step.arguments)
    for number, (name, each) in enumerate(given.items()):
        if isinstance(each, int | float):
            x = as_fp32(each)
            is_factor = step.name in ("mul", "div")
            is_rounded = x.is_exact or name != "exponent" or True
            if dtype in NARROW and not is_factor and is_rounded:
                nearest = or_nearest(replace(x, error=None, ratio=None), NARROW[dtype])
                x = x if nearest.is_exact else nearest
            arguments[name] = x
        elif isinstance(each, torch.Tensor) and dtype in NARROW and each.dtype != dtype:
            is_factor = step.name in ("mul", "div") and number and not each.ndim and each.is_cpu
            arguments[name] = arguments[name] if is_factor else step.cast(arguments[name], dtype)
    return arguments


def _rounded(step: Step, x: Estimate, dtype: Any) -> Estimate:
    if dtype.is_floating_point:
        return step.cast(replace(x, fits=None), dtype)
    # Arithmetic on integers that were too close to call.
    return x if x.is_exact else x.within(np.floor(x.error + 0.01), x.ratio)


class _Surface(TorchFunctionMode):  # type: ignore[misc]
    """For what must be met before the dispatcher, or never reaches it."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if function is torch.nn.functional.scaled_dot_product_attention:
            return attention(*args, **kwargs or {})
        if name in _LEAVING:
            with _disable_current_modes():
                real = self._trace.real(
                    args[0], "" if name in ("__repr__", "__format__") else f".{name}()"
                )
                return function(real, *args[1:], **kwargs or {})
        return function(*args, **kwargs or {})
