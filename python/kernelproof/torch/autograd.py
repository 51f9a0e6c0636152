"""The operators' part in autograd: they count their writes, and a backward pass through one raises.

The modules do the same for a direct call, in csrc/bindings/writes.cpp. Here it also holds for the
tensors that torch traces with, which never reach a module.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# torch.compile traces the backward pass along with the forward one. So the error is an operator,
# which raises only when it is run.
REFUSAL = "_no_gradient(Tensor grad, str op, SymInt[] size, ScalarType dtype) -> Tensor"


def refuse(grad: Tensor, op: str, size: list[int], dtype: torch.dtype) -> Tensor:
    raise RuntimeError(
        f"{op} has no gradient, and this backward pass leads through its result. "
        "Detach the result, or call it under torch.no_grad()."
    )


def fake_refuse(grad: Tensor, op: str, size: list[int], dtype: torch.dtype) -> Tensor:
    return grad.new_empty(size, dtype=dtype)


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Makes `written` depend on `sources`, in place."""

    @staticmethod
    def forward(context: Any, written: Tensor, op: str, *sources: Tensor) -> Tensor:
        context.op = op
        context.forms = [(each.shape, each.dtype) for each in (written, *sources)]
        context.mark_dirty(written)
        return written

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refusal = torch.ops.kernelproof._no_gradient
        first, *others = (refusal(grad, context.op, *form) for form in context.forms)
        return first, None, *others


def _tensors(args: tuple[Any, ...], places: Iterable[int]) -> list[Tensor]:
    found = []
    for place in places:
        value = args[place] if place < len(args) else None
        if value is not None:
            found += value if isinstance(value, list) else [value]
    return found


def kernel_for(operator: Any, choosing: Sequence[str]) -> Callable[..., Any]:
    """What the operator does at the dispatcher's Autograd key. No result varies with `choosing`."""
    op = operator._schema.name.partition("::")[2]
    parameters = list(enumerate(operator._schema.arguments))
    writes = [place for place, it in parameters if it.alias_info and it.alias_info.is_write]
    reads = [p for p, it in parameters if "Tensor" in str(it.type) and it.name not in choosing]

    def run(args: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*args)

    def kernel(*args: Any) -> Any:
        if forward_ad._current_level >= 0 and any(
            forward_ad.unpack_dual(tensor).tangent is not None for tensor in _tensors(args, reads)
        ):
            raise ValueError(
                f"{op}: an argument has a forward-mode tangent, expected none, "
                "as the op has no derivative"
            )
        tensors = _tensors(args, reads) if torch.is_grad_enabled() else ()
        sources = [tensor for tensor in tensors if tensor.requires_grad]
        if not sources:
            results = run(args)
            for tensor in _tensors(args, writes):
                if type(tensor) is not torch.Tensor and not tensor.is_inference():
                    torch.autograd.graph.increment_version(tensor)
            return results

        if torch._C._are_functorch_transforms_active():
            raise RuntimeError(f"{op} has no gradient, and a torch.func transform asks for one")
        for tensor in _tensors(args, writes):  # first, as torch refuses to have a leaf written
            NoGradient.apply(tensor, op, *sources)
        with torch.no_grad():
            results = run(args)
        for result in results if isinstance(results, tuple) else (results,):
            if result is not None and result.is_floating_point():
                NoGradient.apply(result, op, *sources)
        return results

    return kernel
