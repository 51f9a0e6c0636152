"""One case as an .npz file, which anyone can load with numpy alone."""

import io
import json
from typing import Any

import numpy as np

from kernelproof.numerics.expected import Exact
from kernelproof.numerics.formats import BF16, FLOATS, Array, DType
from kernelproof.specs.case import Case
from kernelproof.specs.operand import OMITTED, Arrays, Operand, Role, operands_of
from kernelproof.specs.spec import Results, Spec

SCHEMA = 1


def _portable(dtype: DType, bits: Array) -> Array:
    """numpy has no bf16, which fp32 holds exactly, and no fp8, which stays as its bytes."""
    if dtype == BF16:
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(dtype.library_name) if dtype in FLOATS else bits


def _described(value: Any) -> Any:
    if isinstance(value, Arrays):
        return [_described(operand) for operand in value.operands]
    if not isinstance(value, Operand):
        return value
    layout = {"shape": value.shape, "strides": value.steps, "offset": value.offset}
    layout |= {"gap": value.gap} if value.gap else {}
    return {"dtype": value.dtype.name, "role": value.role.value, **layout}


def archive(spec: Spec, case: Case, seed: int, results: Results, **about: Any) -> bytes:
    """The inputs by name; `got.`, `expected.` and `bound.` each output, if the kernel answered."""
    with np.errstate(all="ignore"):
        arguments = spec.arguments(case, seed)
        expected = spec.expect(case, arguments, results) if results else {}
    arrays = {
        name: _portable(operand.dtype, operand.bits)
        for name, operand in operands_of(arguments).items()
        if operand.role is not Role.WRITTEN
    }
    for name, due in expected.items():
        arrays[f"got.{name}"] = _portable(results[name].dtype, results[name].bits)
        if isinstance(due, Exact):
            arrays[f"expected.{name}"] = _portable(due.dtype, due.bits)
        else:
            arrays[f"expected.{name}"] = due.value
            arrays[f"bound.{name}"] = np.broadcast_to(due.bound, due.value.shape)
    passed = {name: _described(value) for name, value in arguments.items() if value is not OMITTED}
    call = {"schema": SCHEMA, "op": case.op, "case": case.name, "seed": seed, "arguments": passed}
    arrays["about"] = np.array(json.dumps({**call, **about}, default=str))
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()
