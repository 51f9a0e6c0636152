"""One case again: at any shape, and as an .npz file that anyone can load with numpy alone."""

import io
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.numerics.expected import Exact
from kernelproof.numerics.formats import BF16, FLOATS, Array, DType
from kernelproof.report.rows import shape_text
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.specs.operand import OMITTED, Arrays, Operand, Role, operands_of
from kernelproof.specs.spec import Results
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.pipeline import Plan, Task, check_reference, verify
from kernelproof.verify.shrink import named_sizes, resized
from kernelproof.verify.trial.rows import Options, kept_results

SCHEMA = 1
_MOST_ELEMENTS = 1 << 34


def replay(
    subject: Subject, case: Case, options: Options, shrinks: bool, keeps_results: bool
) -> tuple[Row, Results]:
    subject.must_simulate = False  # one case may well launch nothing
    with tempfile.TemporaryDirectory(prefix="kernelproof-") as folder:
        subject.keeps_outputs_in = Path(folder) if keeps_results else None
        task = Task(subject, [case], options)
        check_reference(task)
        [row] = verify(Plan([task], shrinks="crashes too" if shrinks else "nothing"))
        return row, kept_results(Path(folder), case)


def at_shape(case: Case, sizes: list[tuple[str, int]]) -> Case:
    shape, named = tuple(size for name, size in sizes if not name), {n: s for n, s in sizes if n}
    changed, own = resized(case, shape, named), named_sizes(case)
    is_alike = len(shape) == len(case.shape) and named.keys() <= own.keys() and all(named.values())
    if not is_alike or not spec_of(case).allows(changed):
        raise UsageError(
            f"{case.name} cannot have that shape. Its own is {shape_text(case.shape, own)}."
        )
    if not case.reference and math.prod(max(size, 1) for _, size in sizes) > _MOST_ELEMENTS:
        raise UsageError(f"--shape is over the limit of {_MOST_ELEMENTS} elements")
    return changed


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


def archive(case: Case, row: Row, results: Results) -> bytes:
    """The inputs by name; `got.`, `expected.` and `bound.` each output, if the kernel answered."""
    spec, seed = spec_of(case), row.extra["seed"]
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
    about = {"status": row.status, "detail": row.detail, "replay": row.replay}
    arrays["about"] = np.array(json.dumps({**call, **about}, default=str))
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()
