"""Chooses the mutants, and spreads them over the cores: one task for each op and seed."""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from kernelproof.catalog.lookup import specs_in
from kernelproof.errors import BuildError, UsageError
from kernelproof.files import write_whole
from kernelproof.prebuilt.host import keep_freed_memory
from kernelproof.report.rows import grouped
from kernelproof.sim import preload
from kernelproof.verify.mutation.cuda import cuda_mutants, simulated_target, try_in_cuda
from kernelproof.verify.mutation.mutant import Finding, Mutant, conditionals, written_mutants
from kernelproof.verify.mutation.trials import try_mutants

SCHEMA = 1
_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Campaign:
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    seed: int = 0  # the first
    seeds: int = 1
    spec: Path | None = None


def findings_of(campaign: Campaign) -> tuple[list[Finding], str]:
    """One for each mutant and seed, and a line about any mutants that could not be tried."""
    if not 1 <= campaign.seeds <= _MOST_SEEDS:
        raise UsageError(f"--seeds is {campaign.seeds}, expected 1 to {_MOST_SEEDS}")
    spec_file = str(campaign.spec.absolute()) if campaign.spec else ""
    mutants = _chosen(campaign, spec_file)
    seeds = range(campaign.seed, campaign.seed + campaign.seeds)

    findings, not_run = list[Finding](), ""
    if in_cuda := [mutant for mutant in mutants if mutant.in_cuda]:
        try:
            target, soname = simulated_target()
            environment = preload.environment(soname, devices=1, threads=1)
        except BuildError as error:
            not_run = f"{len(in_cuda)} bugs in the CUDA kernels were not tried: {error}"
        else:
            try_out = partial(try_in_cuda, target=target, soname=soname)
            findings += _run(try_out, in_cuda, seeds, environment)
    on_numpy = [mutant for mutant in mutants if not mutant.in_cuda]
    findings += _run(partial(try_mutants, spec_file=spec_file), on_numpy, seeds, {})
    if not findings:
        raise UsageError(not_run)
    places = {mutant: place for place, mutant in enumerate(mutants)}
    return sorted(findings, key=lambda finding: (places[finding.mutant], finding.seed)), not_run


def write_findings(path: Path, findings: Sequence[Finding]) -> None:
    rows = [
        {"schema": SCHEMA, **asdict(f.mutant), **vars(f), "is_right": f.is_right} for f in findings
    ]
    write_whole(path, json.dumps(rows, indent=1, default=str) + "\n")


def _chosen(campaign: Campaign, spec_file: str) -> list[Mutant]:
    mutants = []
    for op, spec in specs_in(spec_file).items():
        mutants += [*written_mutants(spec), *conditionals(spec)]
        mutants += [mutant for mutant in cuda_mutants() if mutant.op == op and not spec_file]
    for flag, terms in (("--only", campaign.only), ("--skip", campaign.skip)):
        for term in terms:
            if not any(_matches(mutant, [term]) for mutant in mutants):
                raise UsageError(f"{flag} {term!r} matches no op and no mutant")
    chosen = [
        m for m in mutants if _matches(m, campaign.only or [""]) and not _matches(m, campaign.skip)
    ]
    if not chosen:
        raise UsageError("no mutant is selected. A spec has none until mutants() gives a variant.")
    return chosen


def _matches(mutant: Mutant, terms: Sequence[str]) -> bool:
    return any(term.lower() in str(mutant).lower() for term in terms)


def _run(
    try_out: Callable[[Sequence[Mutant], int], list[Finding]],
    mutants: Sequence[Mutant],
    seeds: range,
    environment: Mapping[str, str],
) -> Iterator[Finding]:
    by_op = grouped(mutants, lambda mutant: mutant.op).values()
    tasks = [(own, seed) for seed in seeds for own in sorted(by_op, key=len, reverse=True)]
    if not tasks:
        return
    workers = min(len(os.sched_getaffinity(0)), len(tasks))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), keep_freed_memory)
    try:
        # The workers start with a submission, and fill the cores without BLAS's threads.
        with patch.dict(os.environ, environment, OPENBLAS_NUM_THREADS="1"):
            futures = [pool.submit(try_out, *task) for task in tasks]
        for future in as_completed(futures):
            yield from future.result()
    except BrokenProcessPool as error:
        raise UsageError("a mutant crashed its process. Find which with --only.") from error
    finally:
        pool.shutdown(cancel_futures=True)
