"""What an op's signature is written with. This imports neither numpy nor torch.

A signature is a function with the op's name, in its folder's `__init__.py`. Its annotations give
the torch schema, its docstring is the manual's entry, and its body is the fake kernel: it runs on
tensors that have no data, and returns ones of the results' shapes. Where the op returns an argument
or None in a tuple, so does the body.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Optional, TypeVar

In = Annotated[Any, "an array that is read"]
Out = Annotated[Any, "an array that is written, and may be read too"]
New = Annotated[Any, "an array that is returned"]
Choosing = Annotated[Any, "an array that only selects, so that no result varies with it"]
Size = Annotated[int, "a number that torch may trace as a symbol"]
Dtype = Annotated[Any, "a torch or numpy dtype"]

_PLAIN = (In, Out, Choosing, Size, Dtype, bool, int, float, str)
_LISTS = (Sequence[In], Sequence[Out], Sequence[int])
_KINDS = (*_PLAIN, *(Optional[kind] for kind in _PLAIN), *_LISTS)  # noqa: UP045

Kernel = Callable[..., Any]
_Signature = TypeVar("_Signature", bound=Kernel)


def adapted_by(adapt: Callable[[Kernel], Kernel]) -> Callable[[_Signature], _Signature]:
    """For an op that `kernelproof.ops` checks more strictly than its module does."""

    def mark(signature: _Signature) -> _Signature:
        vars(signature)["adapt"] = adapt
        return signature

    return mark


def fp8_like(tensor: Any) -> Any:
    """For a fake kernel, which runs only once torch is loaded."""
    return tensor.new_empty(tensor.shape, dtype=sys.modules["torch"].float8_e4m3fn)


def checked(signature: Kernel) -> Kernel:
    op, kinds = signature.__name__, inspect.get_annotations(signature, eval_str=True)
    for name in inspect.signature(signature).parameters:
        if kinds.get(name) not in _KINDS:
            raise TypeError(
                f"{op}: annotate {name} as In, Out, Choosing, Size, Dtype, bool, int, float "
                "or str, perhaps with `| None`, or as a Sequence of In, Out or int"
            )
    if not signature.__doc__ or "return" not in kinds:
        raise TypeError(
            f"{op}: a signature needs a docstring, and `-> None`, New or a tuple of New"
        )
    signature.__annotations__ = kinds
    return signature


def takes(kernel: Kernel, *names: str) -> bool:
    """A compiled function may not say, and is then taken to."""
    try:
        parameters = inspect.signature(kernel).parameters
    except ValueError:
        return True
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return is_open or all(name in parameters for name in names)


def surely_takes(kernel: Kernel, name: str) -> bool:
    try:
        return name in inspect.signature(kernel).parameters
    except ValueError:
        return False


def without_annotations(signature: Kernel) -> inspect.Signature:
    parameters = inspect.signature(signature).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
