"""The queue's rules, on imaginary devices whose cases finish in any order."""

import random
from collections import Counter, namedtuple
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof.numerics.formats import FP16
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.workers.queue import Job, Queue

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
sizes = st.lists(st.integers(1, 12), min_size=1, max_size=25).map(sorted).map(lambda s: s[::-1])
seeds = st.integers(0, 2**32)
BUDGET = 10
Worker = namedtuple("Worker", "device host memory")


@dataclass
class Outcome:
    rows: dict
    notices: list
    runs: list  # (case, device, whether it failed)


def simulate(sizes, devices, fails, seed, per_device=1, lost_after=None):
    """`fails(case, device)` decides each run. Device 0 is lost after `lost_after` runs in all."""
    rng, running, runs = random.Random(seed), {}, []
    jobs = [Job(Case("op", str(n), FP16, ()), size) for n, size in enumerate(sizes)]
    workers = [Worker(str(d), str(d % 2), BUDGET) for d in range(devices)] * per_device
    queue, idle = Queue(jobs, workers), list(workers)
    while len(queue.finished) < len(jobs):
        for worker in rng.sample(idle, len(idle)):
            if queue.has_use_for(worker) and (job := queue.take(worker)):
                running[job] = worker
                idle.remove(worker)
        for host in "01":
            together = [job.memory for job, worker in running.items() if worker.host == host]
            assert len(together) < 2 or sum(together) <= BUDGET
        assert running, "every station waits"
        assert len(runs) < 20 * devices * per_device * len(jobs), "it never ends"

        job = rng.choice(list(running))
        worker = running.pop(job)
        if worker.device == "0" and lost_after is not None and len(runs) >= lost_after:
            queue.lose(job)
            continue
        runs.append(
            (int(job.case.name), int(worker.device), fails(int(job.case.name), int(worker.device)))
        )
        status = Status.LAUNCH_FAIL if runs[-1][2] else Status.GREEN
        queue.finish(job, Row("op", job.case.name, status, "fp16", [], device=worker.device))
        idle.append(worker)

    assert Counter(row.name for row in queue.finished) == Counter(job.case.name for job in jobs)
    return Outcome({int(row.name): row for row in queue.finished}, queue.notices, runs)


def failed(outcome):
    return {case for case, row in outcome.rows.items() if row.failed}


@quick
@given(sizes, st.integers(1, 5), st.integers(1, 3), seeds)
def test_cases_that_pass_run_once(sizes, devices, per_device, seed):
    outcome = simulate(sizes, devices, lambda case, device: False, seed, per_device)
    assert len(outcome.runs) == len(sizes)
    if devices == per_device == 1:
        assert [case for case, _, _ in outcome.runs] == list(range(len(sizes)))


@quick
@given(sizes, st.integers(2, 6), st.data(), seeds)
def test_broken_devices_are_retired_and_fail_no_case(sizes, devices, data, seed):
    broken = data.draw(st.sets(st.integers(0, devices - 1), min_size=1, max_size=devices - 1))
    outcome = simulate(sizes, devices, lambda case, device: device in broken, seed)
    assert not failed(outcome)
    tried = {device for _, device, _ in outcome.runs}
    assert {int(notice.split()[0]) for notice in outcome.notices} == broken & tried


@quick
@given(sizes, st.integers(1, 5), st.integers(1, 2), st.sets(st.integers(0, 24)), seeds)
def test_cases_that_fail_everywhere_retire_nothing(sizes, devices, per_device, wrong, seed):
    outcome = simulate(sizes, devices, lambda case, device: case in wrong, seed, per_device)
    assert failed(outcome) == wrong & set(range(len(sizes)))
    assert not outcome.notices


@quick
@given(sizes, st.integers(1, 5), st.integers(1, 2), st.floats(0, 1), seeds)
def test_only_a_retirement_excuses_a_failure(sizes, devices, per_device, chance, seed):
    coin = random.Random(seed)
    outcome = simulate(sizes, devices, lambda *_: coin.random() < chance, seed, per_device)
    retired = {int(notice.split()[0]) for notice in outcome.notices}
    assert len(retired) < devices
    for case in set(outcome.rows) - failed(outcome):
        runs = [(device, fails) for each, device, fails in outcome.runs if each == case]
        before_its_pass = runs[: [fails for _, fails in runs].index(False)]
        assert {device for device, _ in before_its_pass} <= retired


@quick
@given(sizes, st.integers(2, 5), st.integers(1, 3), st.integers(0, 20), seeds)
def test_a_lost_devices_cases_move_on(sizes, devices, per_device, lost_after, seed):
    outcome = simulate(sizes, devices, lambda *_: False, seed, per_device, lost_after)
    assert not failed(outcome)


def test_one_failure_that_passes_elsewhere_stands_and_says_so():
    first = iter([True])
    outcome = simulate([1] * 6, 2, lambda *_: next(first, False), seed=0)
    [case] = failed(outcome)
    row = outcome.rows[case]
    assert row.detail == f" (on {row.device}; it passed on {1 - int(row.device)})"
    assert not outcome.notices
