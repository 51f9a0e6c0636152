"""One of N pieces of a run. Every host cuts the same cases in the same way."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from kernelproof.row import ShardLabel
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.memory import largest_first


@dataclass(frozen=True)
class Shard:
    index: int  # from 1
    count: int

    def of(self, cases: Sequence[Case]) -> list[Case]:
        """Cases are dealt by size, forth and back, so that the pieces take about as long."""
        own = (self.index - 1, 2 * self.count - self.index)
        dealt = enumerate(largest_first(cases))
        names = {case.name for turn, case in dealt if turn % (2 * self.count) in own}
        return [case for case in cases if case.name in names]

    def label(self, cases: Sequence[Case], options: Options) -> ShardLabel:
        """What a row carries, so that `kernelproof report` can tell whether the run is whole."""
        run = json.dumps([sorted(case.name for case in cases), options.seed, options.slack])
        run += " strict" * options.strict
        digest = hashlib.sha256(run.encode()).hexdigest()[:16]
        return {"index": self.index, "count": self.count, "cases": len(cases), "run": digest}
