"""Spreads the mutants over the cores: one task for each op and seed."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from unittest.mock import patch

from kernelproof.errors import UsageError
from kernelproof.sim import preload
from kernelproof.verify.mutation import cuda_build
from kernelproof.verify.mutation.cuda_bugs import EDITS
from kernelproof.verify.mutation.cuda_trials import try_edits
from kernelproof.verify.mutation.mutant import Finding, Mutant
from kernelproof.verify.mutation.trials import try_mutants

Task = Callable[[], list[Finding]]


def on_numpy(mutants: Sequence[Mutant], seeds: range, spec_file: str = "") -> Iterator[Finding]:
    by_op = [[m for m in mutants if m.op == op] for op in dict.fromkeys(m.op for m in mutants)]
    by_op.sort(key=len, reverse=True)
    return _run([partial(try_mutants, own, s, spec_file) for s in seeds for own in by_op], {})


def on_simulator(mutants: Sequence[Mutant], seeds: range, root: Path) -> Iterator[Finding]:
    edits = [edit for edit in EDITS if edit.mutant in mutants]
    soname = cuda_build.runtime().name
    environment = preload.environment(soname, devices=1, threads=1)
    with tempfile.TemporaryDirectory(prefix="kernelproof-") as folder:
        library, tasks = cuda_build.build(root, edits, Path(folder)), []
        for op in dict.fromkeys(edit.op for edit in edits):
            own, family = [edit for edit in edits if edit.op == op], cuda_build.family_of(op, root)
            tasks += [partial(try_edits, own, seed, library, family, soname) for seed in seeds]
        yield from _run(tasks, environment)


def _run(tasks: Sequence[Task], environment: Mapping[str, str]) -> Iterator[Finding]:
    if not tasks:
        return
    workers = min(len(os.sched_getaffinity(0)), len(tasks))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        # The workers start as tasks are submitted, and they fill the cores without BLAS's threads.
        with patch.dict(os.environ, environment, OPENBLAS_NUM_THREADS="1"):
            futures = [pool.submit(task) for task in tasks]
        for future in as_completed(futures):
            yield from future.result()
    except BrokenProcessPool as error:
        raise UsageError("a mutant crashed its process. Find which with --only.") from error
    finally:
        pool.shutdown(cancel_futures=True)
