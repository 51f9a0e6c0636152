"""Registers each signature as `torch.ops.kernelproof.<op>`, so that torch can trace through it."""

import inspect
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args, get_origin

import torch

from kernelproof.catalog import signatures
from kernelproof.specs.signature import Choosing, Dtype, In, Kernel, New, Out, Size
from kernelproof.torch import autograd

# {} takes a letter for what is written. Without `-> *`, jit.trace takes a write to a list's
# tensors for dead code.
_TYPES: dict[Any, str] = {In: "Tensor", Choosing: "Tensor", Out: "Tensor({}!)", Size: "SymInt"}
_TYPES |= {Dtype: "ScalarType"}
_TYPES |= {kind: kind.__name__ for kind in (bool, int, float, str)}
_TYPES |= {kind | None: f"{name}?" for kind, name in _TYPES.items()}
_TYPES |= {Sequence[In]: "Tensor[]", Sequence[Out]: "Tensor({}! -> *)[]", Sequence[int]: "int[]"}

_LIBRARY = torch.library.Library("kernelproof", "DEF")

# An op that returned its own argument could not be made functional. So one that ends in an
# optional `out` and returns it has the overload `into`. This holds the place of that `out`.
_PLACE_OF_OUT: dict[str, tuple[int, str]] = {}  # and its name

# In a tuple, the operator has an empty tensor for an argument, and for None.
_MAY_RETURN_OTHERS: dict[str, Kernel] = {}  # their fake kernels, which say where


def _schema(name: str, parameters: Sequence[inspect.Parameter], returned: Any) -> str:
    letters, parts = iter(string.ascii_lowercase), []
    for each in parameters:
        kind = _TYPES[each.annotation]
        default = "" if each.default is each.empty else f"={each.default!r}"
        parts.append(f"{kind.format(next(letters)) if '!' in kind else kind} {each.name}{default}")
    results = (
        "Tensor" if returned == New else f"({', '.join('Tensor' for _ in get_args(returned))})"
    )
    return f"{name}({', '.join(parts)}) -> {results}"


def _define(schema: str, kernel: Kernel, fake: Kernel, choosing: Sequence[str] = ()) -> None:
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, fake, "Meta")
    op, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.kernelproof, op), overload or "default")
    _LIBRARY.impl(name, autograd.kernel_for(operator, choosing), "Autograd")

    # Torch's fallbacks for lazy tensors do not suit these ops, so the modules deal with them.
    for key in ("Negative", "Conjugate", "ZeroTensor"):
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, key)


def _returning_nothing(function: Kernel) -> Kernel:
    def call(*args: Any) -> None:
        function(*args)

    return call


def _is_new(result: Any, args: Iterable[Any]) -> bool:
    return result is not None and not any(result is each for each in args)


def _returning_only_new(function: Kernel) -> Kernel:
    def call(*args: Any) -> tuple[Any, ...]:
        return tuple(it if _is_new(it, args) else args[0].new_empty(0) for it in function(*args))

    return call


def register(kernel_of: Callable[[str], Kernel]) -> None:
    """Call it once. `kernel_of` gives the function that runs an op on real tensors."""
    _define(autograd.REFUSAL, autograd.refuse, autograd.fake_refuse)
    for op, fake in signatures().items():
        signature, kernel = inspect.signature(fake), kernel_of(op)
        parameters, returned = list(signature.parameters.values()), signature.return_annotation
        choosing = [p.name for p in parameters if p.annotation in (Choosing, Choosing | None)]
        if returned == New and parameters[-1].name in ("out", "output"):
            out = parameters.pop()
            if parameters[-1].default is signature.empty:  # or a schema needs its default too
                out = out.replace(annotation=Out, default=signature.empty)
            _PLACE_OF_OUT[op] = len(parameters), out.name
            schema = _schema(f"{op}.into", [*parameters, out], None)
            _define(schema, _returning_nothing(kernel), _returning_nothing(fake), choosing)
        kinds = [each.annotation for each in parameters]
        if get_origin(returned) is tuple and (
            New | None in get_args(returned) or Out | None in kinds
        ):
            _MAY_RETURN_OTHERS[op] = fake
            kernel, fake = _returning_only_new(kernel), _returning_only_new(fake)
        _define(_schema(op, parameters, returned), kernel, fake, choosing)


def traced(op: str, *args: Any, **kwargs: Any) -> Any:
    """What `kernelproof.ops` calls while torch is tracing."""
    operator = getattr(torch.ops.kernelproof, op)
    if op in _MAY_RETURN_OTHERS:
        given = (*args, *kwargs.values())
        both = zip(_MAY_RETURN_OTHERS[op](*args, **kwargs), operator(*args, **kwargs), strict=True)
        return tuple(result if _is_new(fake, given) else fake for fake, result in both)
    if op not in _PLACE_OF_OUT:
        return operator(*args, **kwargs)
    place, name = _PLACE_OF_OUT[op]
    out = args[place] if place < len(args) else kwargs.pop(name, None)
    if out is None:
        return operator.default(*args[:place], **kwargs)
    operator.into(*args[:place], **kwargs, **{name: out})
    return out
