"""What an op's signature is written with. This imports neither numpy nor torch.

A signature is a function with the op's name, in its folder's `__init__.py`. Its annotations give
the torch schema, its docstring is the manual's entry, and its body is the fake kernel: it runs on
tensors that have no data, and returns ones of the results' shapes.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

In = Annotated[Any, "an array that is read"]
Out = Annotated[Any, "an array that is written, and may be read too"]
New = Annotated[Any, "an array that is returned"]
Choosing = Annotated[Any, "an array that only selects, so that no result varies with it"]
Size = Annotated[int, "a number that torch may trace as a symbol"]

Kernel = Callable[..., Any]
_Signature = TypeVar("_Signature", bound=Kernel)


def adapted_by(adapt: Callable[[Kernel], Kernel]) -> Callable[[_Signature], _Signature]:
    """For an op that `kernelproof.ops` checks more strictly than its module does."""

    def mark(signature: _Signature) -> _Signature:
        vars(signature)["adapt"] = adapt
        return signature

    return mark


def without_annotations(signature: Kernel) -> inspect.Signature:
    parameters = inspect.signature(signature).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
