"""Makes Triton's interpreter do what a compiled kernel does, where the two differ.

It holds bf16 as 16-bit integers, truncates when it converts to them, and does arithmetic on the
bits. It also takes any grid. A verdict on that would be about the interpreter, not the kernel.
"""

import importlib
import importlib.util
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from kernelproof.errors import NotApplicableError
from kernelproof.numerics.formats import BF16

Method = Callable[..., Any]

_ARITHMETIC = ("unary_op", "binary_op", "ternary_op", "create_fma")
_MOST_IN_Y_OR_Z, _MOST_PROGRAMS = 65_535, 32_768  # it takes about a millisecond for each


@contextmanager
def as_if_compiled() -> Iterator[None]:
    with ExitStack() as stack:
        if os.environ.get("TRITON_INTERPRET", "0") not in ("", "0"):
            for name, method in _mended().items():
                stack.enter_context(patch.object(_interpreter().InterpreterBuilder, name, method))
            for name in ("nanargmax", "nanargmin"):
                stack.enter_context(patch.object(np, name, _taking_all_nan(getattr(np, name))))
        yield


def _taking_all_nan(find: Method) -> Method:
    """The interpreter would raise for a row of NaN, even one that is masked off."""

    def call(values: Any, axis: int | None = None, **options: Any) -> Any:
        return find(np.where(np.isnan(values).all(axis, keepdims=True), 0, values), axis, **options)

    return call


def _interpreter() -> Any:
    return importlib.import_module("triton.runtime.interpreter")


def _mended() -> dict[str, Method]:
    if not importlib.util.find_spec("triton"):
        return {}
    handle, tl = _interpreter().TensorHandle, _interpreter().tl
    own = dict(vars(_interpreter().InterpreterBuilder))

    def is_bf16(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar == tl.bfloat16

    def wide(value: Any) -> Any:
        is_bits = is_bf16(value) and value.data.dtype == np.uint16
        return handle(BF16.decode(value.data).astype(np.float32), tl.float32) if is_bits else value

    def narrow(value: Any) -> Any:
        return handle(BF16.encode(value.data), tl.bfloat16)

    def in_fp32(method: Method) -> Method:
        def call(builder: Any, *operands: Any) -> Any:
            result = method(builder, *map(wide, operands))
            rounds = any(map(is_bf16, operands)) and result.data.dtype == np.float32
            return narrow(result) if rounds else result

        return call

    def cast(builder: Any, source: Any, to: Any) -> Any:
        if to.scalar == tl.bfloat16:
            return narrow(wide(source))
        return own["cast_impl"](builder, wide(source), to)

    def convert(builder: Any, source: Any, to: Any, mode: Any) -> Any:
        if to.scalar == tl.bfloat16 and source.data.dtype.kind == "f" and "RTZ" not in str(mode):
            return narrow(source)
        return own["create_fp_to_fp"](builder, source, to, mode)

    def dot(builder: Any, a: Any, b: Any, *rest: Any) -> Any:
        return own["create_dot"](builder, wide(a), wide(b), *rest)

    def set_grid(builder: Any, *grid: int) -> None:
        if max(grid[1:]) > _MOST_IN_Y_OR_Z:
            raise OSError(f"a GPU refuses the grid {grid}: y and z go up to {_MOST_IN_Y_OR_Z}")
        if math.prod(grid) > _MOST_PROGRAMS:
            raise NotApplicableError(f"over {_MOST_PROGRAMS} programs in Triton's interpreter")
        own["set_grid_dim"](builder, *grid)

    methods = {name: in_fp32(own[name]) for name in _ARITHMETIC if name in own}
    methods |= {"cast_impl": cast, "create_fp_to_fp": convert, "create_dot": dot}
    methods |= {"set_grid_dim": set_grid}
    return {name: method for name, method in methods.items() if name in own}
