"""What a spec's formula says that the outputs must be.

Its parameters are named after the op's arguments, and `dtype` is the case's. A float array comes as
an Approx. It returns the output, or a dict of them by name. One that the op returns has the case's
dtype, unless the formula gives `.stored(dtype)`, or integers.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import DType, dtype_named
from kernelproof.specs.operand import OMITTED, Operand, operands_of


def expected(
    formula: Callable[..., Any],
    dtype: DType,
    arguments: Mapping[str, Any],
    results: Mapping[str, Operand],
) -> dict[str, Expected]:
    known, wanted = {"dtype": dtype, **arguments}, inspect.signature(formula).parameters
    if unknown := [name for name in wanted if name not in known]:
        raise TypeError(f"reference() takes {unknown[0]}, which is none of {', '.join(known)}")
    due = formula(**{name: _number(known[name]) for name in wanted if known[name] is not OMITTED})
    operands = operands_of(dict(arguments))
    if not isinstance(due, Mapping):
        returns_its_out = len(results.keys() - operands) == 1 and len(results) == 2
        if len(results) != 1 and not (returns_its_out and _are_alike(*results.values())):
            raise TypeError(f"reference() must return a dict of {list(results)}")
        due = dict.fromkeys(results, due)
    return {name: _output(name, value, operands.get(name), dtype) for name, value in due.items()}


def _are_alike(first: Operand, second: Operand) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape)


def _number(argument: Any) -> Any:
    if not isinstance(argument, Operand):
        return argument
    return Approx(argument.values) if argument.dtype.is_float else argument.values


def _output(name: str, due: Any, declared: Operand | None, dtype: DType) -> Expected:
    if isinstance(due, Bounded | Exact):
        return due
    if declared and np.shape(due) != declared.shape:
        raise ValueError(
            f"reference() gives {name} the shape {np.shape(due)}, not {declared.shape}"
        )
    if isinstance(due, Approx):
        return due.stored(declared.dtype if declared else dtype)
    if (values := np.asarray(due)).dtype.kind not in "iu":
        raise TypeError(f"reference() gives {name} without its error. Compute it from the Approx.")
    dtype = declared.dtype if declared else dtype_named(values.dtype.name, values.itemsize)
    return Exact(dtype, dtype.encode(values))
