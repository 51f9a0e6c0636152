"""Puts the verifier to the test: every planted bug must be caught, and no valid variant."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.run.select import Selection, in_settings, select
from kernelproof.specs import all_specs
from kernelproof.verify.trial import run_trial


@dataclass(frozen=True)
class Mutant:
    op: str
    name: str
    is_bug: bool


@dataclass(frozen=True)
class Finding:
    mutant: Mutant
    seed: int
    status: Status  # of the first case that is not GREEN, if there is one
    case: str = ""
    detail: str = ""

    @property
    def is_right(self) -> bool:
        """A bug that merely raises has tested nothing but its own code."""
        caught = self.status in (Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)
        return caught if self.mutant.is_bug else self.status is Status.GREEN


def all_mutants() -> list[Mutant]:
    return [
        Mutant(op, name, is_bug)
        for op, spec in all_specs().items()
        for is_bug, kernels in ((True, spec.mutants().bugs), (False, spec.mutants().variants))
        for name in kernels
    ]


def try_mutant(mutant: Mutant, seed: int) -> Finding:
    spec = all_specs()[mutant.op]
    kernel = (spec.mutants().bugs if mutant.is_bug else spec.mutants().variants)[mutant.name]
    impl = Impl(Host(), "hardware", {mutant.op: kernel})
    for case in select(in_settings(spec.cases(), ()), Selection("quick")):
        verdict = run_trial(spec, case, impl, seed)
        if verdict.status is not Status.GREEN:
            return Finding(mutant, seed, verdict.status, case.name, verdict.detail)
    return Finding(mutant, seed, Status.GREEN)


def try_mutants(mutants: Sequence[Mutant], seeds: Sequence[int]) -> Iterator[Finding]:
    trials = [(mutant, seed) for mutant in mutants for seed in seeds]
    workers = min(len(os.sched_getaffinity(0)), len(trials))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers fill the cores
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(try_mutant, *zip(*trials, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
