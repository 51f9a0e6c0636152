"""What a contest makes of contenders that are wrong, and how it takes its samples."""

import itertools
import sys
from dataclasses import replace

import pytest

from kernelproof.bench.contest import Contest
from kernelproof.bench.host import HostTimer
from kernelproof.bench.results import Report
from kernelproof.bench.table import summary
from kernelproof.bench.timing import IDLE_INSTRUCTIONS, Yardstick, interleave
from kernelproof.catalog import all_workloads
from kernelproof.impls.cpu import CpuModules
from kernelproof.numerics.formats import BF16
from kernelproof.prebuilt.find import find_target
from kernelproof.specs import peers
from programs import run


class NumpyTimer(HostTimer):
    """Has a cache of 1 MiB, and leaves this process's allocator and threads alone."""

    def __init__(self, impl):
        self.device, self.cache_bytes, self.thread_counts = impl.device, 1 << 20, [1]

    use_threads = yardstick = metronome = staticmethod(lambda *args: None)
    for_us = for_peers = staticmethod(lambda value: value)


@pytest.fixture(scope="module")
def impl():
    return CpuModules(find_target("cpu")).open(0)


def contest(impl, name, scale, **contenders):
    workload = next(w for w in all_workloads([BF16], scale) if w.case.name == name)
    workload = replace(workload, peers={n: peers.eager(f) for n, f in contenders.items()})
    (result,) = Contest(workload, NumpyTimer(impl), {"kernelproof": impl}, [*contenders]).time(0)
    return result


def test_wrong_peers_are_timed_and_marked_and_broken_ones_are_not_timed(impl):
    right = impl.functions["rms_norm"]

    def absent(*args):
        raise NotImplementedError("not on this device")

    result = contest(
        *(impl, "rms_norm/prefill/bf16", 1 / 16),
        right=right,
        idle=lambda *args: None,  # it follows a right one, whose output must not count for it
        short=lambda out, x, *rest: right(out[:-1], x[:-1], *rest),
        broken=lambda *args: 1 / 0,
        absent=absent,
    )
    assert {name: (e.status, bool(e.seconds)) for name, e in result.entries.items()} == {
        "kernelproof": ("GREEN", True),
        "right": ("GREEN", True),
        "idle": ("DRIFT", True),
        "short": ("DRIFT", True),
        "broken": ("LAUNCH_FAIL", False),
        "absent": ("SKIPPED", False),
    }
    assert result.entries["short"].detail.startswith("in tile 1, output[255, ")
    assert result.shape == [512, 4096]
    assert result.work == 512 * 4096 * 2 * 2


@pytest.mark.parametrize("op", ["reshape_paged_cache", "moe_combine_result", "rotary_embedding"])
def test_an_enlarged_call_is_still_right(impl, op):
    result = contest(impl, f"{op}/prefill/bf16", 1 / 8)
    assert result.ours.status == "GREEN"
    assert result.shape[0] >= 512


def test_cold_arrays_come_round_only_after_four_caches(impl):
    addresses = set()
    contest(
        impl, "rms_norm/prefill/bf16", 1 / 512, spy=lambda out, *a: addresses.add(out.ctypes.data)
    )
    assert len(addresses) in (16, 17)  # of 16 rows of 8 KiB, read and written
    addresses.clear()
    contest(impl, "rms_norm/decode/bf16", 1, spy=lambda out, *a: addresses.add(out.ctypes.data))
    assert len(addresses) == 1


def test_a_change_of_pace_does_not_change_a_ratio(impl, monkeypatch):
    """The machine slows to half after the slow peer has stopped."""
    paces = [1.0] * 5 + [2.0] * 16
    costs = {"kernelproof": (1, 21), "peer": (3, 5), "limit": (4, 9), "pace": (1, 21)}
    samples = {name: [cost * pace for pace in paces[:n]] for name, (cost, n) in costs.items()}
    monkeypatch.setattr("kernelproof.bench.contest.interleave", lambda *args: samples)
    monkeypatch.setattr(NumpyTimer, "yardstick", lambda *args: Yardstick("copy", None, 1 << 25))
    monkeypatch.setattr(NumpyTimer, "metronome", lambda self: object())
    result = contest(impl, "rms_norm/prefill/bf16", 1 / 16, peer=impl.functions["rms_norm"])
    assert (result.work, result.ours.seconds, result.entries["peer"].seconds) == (1 << 23, 2, 3)
    assert (result.over("peer"), result.of_limit(), result.of_limit("peer")) == (3, 1, 1 / 3)
    assert result.pace == IDLE_INSTRUCTIONS / 2


def test_a_contender_above_the_limit_is_an_error(impl, monkeypatch):
    name, right = "attention/prefill/bf16", impl.functions["attention"]
    work = next(w.work for w in all_workloads([BF16], 1 / 64) if w.case.name == name)
    samples = {"kernelproof": [2.0] * 5, "close": [0.98] * 5, "beyond": [0.9] * 5, "limit": [3, 1]}
    monkeypatch.setattr("kernelproof.bench.contest.interleave", lambda *args: samples)
    monkeypatch.setattr(NumpyTimer, "yardstick", lambda *_: Yardstick("matmul", None, work, True))
    result = contest(impl, name, 1 / 64, close=right, beyond=right)
    assert result.above_limit == ["beyond"]
    assert "wrong: beyond is faster than this CPU's limit" in summary(Report({}, [result]))


@pytest.mark.parametrize(("known", "turns"), [(9, [5, 5, 1, 5, 5]), (1, [5] * 5)])
def test_an_interrupted_loop_does_not_lower_the_limit(impl, monkeypatch, known, turns):
    name = "attention/prefill/bf16"
    work = next(w.work for w in all_workloads([BF16], 1 / 64) if w.case.name == name)
    samples = {"kernelproof": [2.0] * 5, "limit": turns}
    yardstick = Yardstick("matmul", None, work, is_ceiling=True, seconds=known)
    monkeypatch.setattr("kernelproof.bench.contest.interleave", lambda *args: samples)
    monkeypatch.setattr(NumpyTimer, "yardstick", lambda *_: yardstick)
    result = contest(impl, name, 1 / 64)
    assert result.above_limit == []
    assert (result.limit_rate, result.of_limit()) == pytest.approx((work / 1.05, 1.05 / 2))


def test_the_limit_counts_only_the_threads_that_ran():
    library = find_target("cpu").path / "liblimits.so"
    code = f"import ctypes; print(ctypes.CDLL({str(library)!r}).kp_peak(0, ctypes.c_int64(1)))"
    one, two, held_to_one = (
        int(run(sys.executable, "-c", code, OMP_NUM_THREADS=asked, OMP_THREAD_LIMIT=most).stdout)
        for asked, most in ((1, 2), (2, 2), (2, 1))
    )
    assert (two, held_to_one) == (2 * one, one)


def test_contenders_take_turns_and_a_slow_one_stops_early():
    log = []

    def stopwatch(name, seconds):
        return lambda first, count: log.append((name, first, count)) or seconds * count

    costs = {"quick": 2**-17, "middling": 2**-8, "slow": 1.0}
    samples = interleave({name: stopwatch(name, cost) for name, cost in costs.items()}, 0.1)
    assert samples == {"quick": [2**-17] * 21, "middling": [2**-8] * 21, "slow": [1.0] * 5}
    timed = log[-47:]
    assert {name for name, _, _ in timed[:3]} == set(costs)
    assert len({timed[3 * round][0] for round in range(3)}) == 3  # each goes first once
    assert {count for name, _, count in timed if name == "quick"} == {132}
    assert all(a[1] + a[2] == b[1] for a, b in itertools.pairwise(log))
