"""Takes each op that a reference runs to its rule, or to the ops that it is made of."""

import contextlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from kernelproof.errors import Inconclusive
from kernelproof.torch.traced import complex_numbers, formulas, memory
from kernelproof.torch.traced.attention import attention
from kernelproof.torch.traced.ruling import Ruling, Watch, tensors_in
from kernelproof.torch.traced.shadows import Shadows
from kernelproof.torch.traced.step import FORMULAS, Manner

aten = torch.ops.aten
Keys = torch._C.DispatchKey

_ONLY_METADATA = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size")
_LEAVING = ("tolist", "numpy", "__array__", "__dlpack__")
_SHOWING = ("__repr__", "__format__")
_MOST_NESTED = 3  # times that an op may come up in its own decomposition
_NOT_THE_USERS = (
    str(Path(torch.__file__).parent),
    str(Path(__file__).parents[2]),
    contextlib.__file__,
)


def place_in_the_reference() -> str:
    if torch._C._current_graph_task_id() != -1:
        return " (in the backward pass)"
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return f" (at {Path(frame.f_code.co_filename).name}:{frame.f_lineno})" if frame else ""


@cache
def _has_kernel(op: Any, key: Any) -> bool:
    is_known = torch._C._dispatch_has_kernel(op.name())
    return bool(is_known and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


class Trace(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True  # so that they are refused by name

    def __init__(self, manner: Manner, watch: Watch | None = None) -> None:
        super().__init__()
        self.shadows = Shadows()
        self._memory = memory.Memory(self, self.shadows, manner)
        self._ruling = Ruling(self.shadows, manner, watch)
        self._within: list[Any] = []  # the op that the reference ran, and those that it led to
        self._refusal: Inconclusive | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares the second that importing it takes

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # The libraries' fused ops have no rules, and torch has a plain form of each.
            for library in ("mkldnn", "cudnn"):
                enable = getattr(torch._C, f"_set_{library}_enabled")
                stack.callback(enable, getattr(torch.backends, library).enabled)
                enable(False)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(self.shadows.fill_survivors)
            try:
                with _Surface(self), self:
                    yield
            finally:
                if self._refusal:  # the reference may have caught it
                    raise self._refusal from None

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Inconclusive as why:
            self._refusal = self._refusal or Inconclusive(f"{why}{place_in_the_reference()}")
            raise

    def real(self, tensor: Any, how: str) -> Any:
        with self._refusing(), _disable_current_modes():
            return self._memory.real(tensor, how)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._within.append(op)
        try:
            with self._refusing(), torch._C.DisableTorchFunction():
                is_circular = self._within.count(op) > _MOST_NESTED
                result = NotImplemented if is_circular else self._dispatch(op, args, kwargs or {})
                if result is NotImplemented:
                    whole = f", a part of {self._within[0]}" * (self._within[0] != op)
                    raise Inconclusive(f"testing.add_rule must give a rule for {op}{whole}")
                return result
        finally:
            self._within.pop()

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(op, torch._ops.OpOverload):
            raise Inconclusive(f"there is no rule for {op}, so it must be written in plain torch")
        name = op.overloadpacket.__name__ if op.namespace == "aten" else ""
        if users := FORMULAS.get(op) or FORMULAS.get(op.overloadpacket):
            with self:
                result = users(*args, **kwargs)
            return result if op._schema.returns else None
        if name == "set_":
            raise Inconclusive("the reference must be plain torch, but it hands its memory out")
        if name.startswith("_foreach_"):
            with self:
                return formulas.for_each(op, name, args, kwargs)
        if op.namespace == "prims":
            with self:
                return op.impl_aten(*args, **kwargs)
        if _has_kernel(op, Keys.CompositeImplicitAutograd):
            with self:
                return op._op_dk(Keys.CompositeImplicitAutograd, *args, **kwargs)
        if (result := self._memory.dispatch(op, name, args, kwargs)) is not NotImplemented:
            return result
        is_view = op.is_view or torch.Tag.inplace_view in op.tags or name in _ONLY_METADATA
        if is_view or op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            advice = ". Turn dropout off, as .eval() does" * ("bernoulli" in name or "drop" in name)
            raise Inconclusive(f"no one answer is right, as {op} is random{advice}")

        is_complex = any(each.is_complex() for each in tensors_in(*args, *kwargs.values()))
        is_complex |= getattr(kwargs.get("dtype"), "is_complex", False)
        if is_complex or name in complex_numbers.MAKERS:
            with self:
                result = complex_numbers.by_parts(op, args, kwargs)
        else:
            result = self._ruling.dispatch(op, name, args, kwargs, str(self._within[0]))
        if result is not NotImplemented:
            return result
        with self:
            return _decomposed(op, name, args, kwargs)


def _decomposed(op: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name in FORMULAS and (result := FORMULAS[name](op, *args, **kwargs)) is not NotImplemented:
        return result
    if name.endswith("_copy") and hasattr(aten, view := name.removesuffix("_copy")):
        return tree_map_only(torch.Tensor, torch.clone, getattr(aten, view)(*args, **kwargs))
    if op in decomposition_table:
        return decomposition_table[op](*args, **kwargs)
    if name in formulas.MADE_OF_OTHERS:
        return op._op_dk(Keys.CompositeExplicitAutograd, *args, **kwargs)
    return NotImplemented


class _Surface(TorchFunctionMode):  # type: ignore[misc]
    """For what must be met before the dispatcher, or never reaches it."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            return attention(*args, **kwargs)
        if name in (*_LEAVING, *_SHOWING):
            real = self._trace.real(args[0], f".{name}()" * (name in _LEAVING))
            with _disable_current_modes():
                return function(real, *args[1:], **kwargs)
        return function(*args, **kwargs)
