"""Holds the very call that is timed to the op's spec."""

from collections.abc import Mapping

import numpy as np

from kernelproof.bench.workload import Workload
from kernelproof.row import Status
from kernelproof.specs import all_specs
from kernelproof.specs.expected import Exact
from kernelproof.specs.operand import Operand
from kernelproof.specs.spec import Arguments
from kernelproof.verify.judge import judge


def check(
    workload: Workload, tile: Arguments, results: Mapping[str, Operand]
) -> tuple[Status, str]:
    """Every tile has the inputs `tile`, so only those whose bits differ are judged separately."""
    if any(len(result.bits) % workload.tiles for result in results.values()):
        return Status.BAD_SHAPE, "an output does not have a part for each token"
    parts = {name: np.split(result.bits, workload.tiles) for name, result in results.items()}
    for at in range(workload.tiles):
        if at and all(np.array_equal(part[at], part[0]) for part in parts.values()):
            continue
        given = {name: Operand(results[name].dtype, part[at]) for name, part in parts.items()}
        status, detail = _check_tile(workload, tile, given)
        if status is not Status.GREEN:
            return status, f"in tile {at}, {detail}" if at else detail
    return Status.GREEN, ""


def _check_tile(
    workload: Workload, tile: Arguments, given: Mapping[str, Operand]
) -> tuple[Status, str]:
    with np.errstate(all="ignore"):
        expected = all_specs()[workload.case.op].expect(workload.case, tile, given)
    for name, result in given.items():
        due = expected[name]
        shape = (due.bits if isinstance(due, Exact) else due.value).shape
        if (result.dtype, result.shape) != (due.dtype, shape):
            return Status.BAD_SHAPE, f"{name} is {result.dtype} {list(result.shape)}"
        if complaint := judge(name, result.bits, due).complaint:
            return Status.DRIFT, complaint
    return Status.GREEN, ""
