"""Holds the very call that is timed to the op's spec."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.judge import judge
from kernelproof.row import Status
from kernelproof.specs.spec import Arguments, Results
from kernelproof.specs.workload import Workload


class Checker:
    """Judges each contender in one workload, every tile of which has the inputs `tile`."""

    def __init__(self, workload: Workload, tile: Arguments) -> None:
        self._case, self._tiles, self._tile = workload.case, workload.tiles, tile
        self._spec = all_specs()[workload.case.op]
        self._expected: Mapping[str, Expected] = {}

    def check(self, results: Results) -> tuple[Status, str]:
        """Only the tiles whose bits differ from the first one's are judged separately."""
        if any(len(result.bits) % self._tiles for result in results.values()):
            return Status.BAD_SHAPE, "an output does not have a part for each token"
        parts = {name: np.split(result.bits, self._tiles) for name, result in results.items()}
        for at in range(self._tiles):
            if at and all(np.array_equal(part[at], part[0]) for part in parts.values()):
                continue
            given = {name: replace(results[name], bits=part[at]) for name, part in parts.items()}
            status, detail = self._check_tile(given)
            if status is not Status.GREEN:
                return status, f"in tile {at}, {detail}" if at else detail
        return Status.GREEN, ""

    def _check_tile(self, given: Results) -> tuple[Status, str]:
        # On finite inputs only what an op returns, such as near ties, has several right answers.
        if self._spec.returns or not self._expected:
            with np.errstate(all="ignore"):
                self._expected = self._spec.expect(self._case, self._tile, given)
        for name, result in given.items():
            due = self._expected[name]
            shape = (due.bits if isinstance(due, Exact) else due.value).shape
            if (result.dtype, result.shape) != (due.dtype, shape):
                return Status.BAD_SHAPE, f"{name} is {result.dtype} {list(result.shape)}"
            if complaint := judge(name, result.bits, due).complaint:
                return Status.DRIFT, complaint
        return Status.GREEN, ""
