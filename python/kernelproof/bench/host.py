"""Timing on the CPU."""

import ctypes
import importlib.util
import itertools
import math
import time
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.bench.timing import COLD_CACHES, IDLE_INSTRUCTIONS, Stopwatch, Timer, Yardstick
from kernelproof.device.base import Device
from kernelproof.device.host import lazy_bytes
from kernelproof.numerics.formats import DType
from kernelproof.prebuilt.host import keep_freed_memory
from kernelproof.prebuilt.target import Target
from kernelproof.specs.workload import Call, Limit

_ASSUMED_CACHE_BYTES = 64 << 20
_PEAK_TURNS, _PEAK_SECONDS = 1 << 14, 2e-3


def last_level_cache_bytes() -> int:
    """Of all cores together."""
    caches = {}
    for folder in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[0-9]"):
        try:
            level, cores, size = (
                (folder / name).read_text().strip() for name in ("level", "shared_cpu_list", "size")
            )
            caches[int(level), cores] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    last = max((level for level, _ in caches), default=0)
    return sum(size for key, size in caches.items() if key[0] == last) or _ASSUMED_CACHE_BYTES


class HostTimer(Timer):
    def __init__(self, device: Device, target: Target, thread_counts: Sequence[int]) -> None:
        keep_freed_memory(all_of_it=True)  # or a peer's time would be that of page faults
        self._torch = importlib.util.find_spec("torch") and importlib.import_module("torch")
        self._limits = ctypes.CDLL(str(target.path / "liblimits.so"))
        self.device = device
        self.cache_bytes = last_level_cache_bytes()
        self.thread_counts = thread_counts or sorted({1, self._limits.kp_threads()})

        # The same kind of pages as the arguments get.
        self._memory = lazy_bytes(COLD_CACHES * self.cache_bytes)
        self._memory[:] = 1

    def use_threads(self, threads: int) -> None:
        if self._torch:
            self._torch.set_num_threads(threads)
        self._limits.kp_set_threads(threads)

    def yardstick(self, limit: Limit, dtype: DType) -> Yardstick | None:
        start, size = self._memory.ctypes.data, self._memory.size
        call: Call
        if limit == "copy":
            halves = ctypes.c_void_p(start), ctypes.c_void_p(start + size // 2)
            call, work = partial(self._limits.kp_copy, *halves, ctypes.c_int64(size // 16)), size
        elif limit == "read":
            words = ctypes.c_int64(size // 8)
            call, work = partial(self._limits.kp_read, ctypes.c_void_p(start), words), size
        else:
            return self._fastest_peak(dtype)
        return Yardstick(limit, self.stopwatch([call], False), work)

    def _fastest_peak(self, dtype: DType) -> Yardstick | None:
        """Of the loops that multiply this dtype, or fp32. A loop returns its operations."""
        name_of, run = self._limits.kp_peak_name, self._limits.kp_peak
        name_of.restype, run.restype = ctypes.c_char_p, ctypes.c_int64
        names = itertools.takewhile(bool, map(name_of, itertools.count()))
        by_rate = {}
        for number, name in enumerate(names):
            if name.decode().split()[0] in (dtype.name, "fp32"):
                trial = partial(run, number, ctypes.c_int64(_PEAK_TURNS))
                seconds = min(timeit.repeat(trial, number=1, repeat=20))
                turns = ctypes.c_int64(math.ceil(_PEAK_TURNS * _PEAK_SECONDS / seconds))
                by_rate[trial() / seconds] = partial(run, number, turns)
        if not by_rate:
            return None
        rate = max(by_rate)
        work, stopwatch = by_rate[rate](), self.stopwatch([by_rate[rate]], False)
        return Yardstick("matmul", stopwatch, work, is_ceiling=True, seconds=work / rate)

    def metronome(self) -> Stopwatch | None:
        idle = partial(self._limits.kp_idle, ctypes.c_int64(IDLE_INSTRUCTIONS))
        return self.stopwatch([idle], False)

    def stopwatch(self, calls: Sequence[Call], is_peer: bool) -> Stopwatch:
        def seconds(first: int, count: int) -> float:
            first %= len(calls)
            turn = list(itertools.islice(itertools.cycle(calls), first, first + count))
            start = time.perf_counter()
            for call in turn:
                call()
            return time.perf_counter() - start

        return seconds

    def for_us(self, value: Any) -> Any:
        return self.for_peers(value) if self._torch else value

    def for_peers(self, value: Any) -> Any:
        if not self._torch:
            raise ImportError("torch is not installed")
        if not isinstance(value, np.ndarray):
            return value
        bits = self._torch.from_numpy(value.view(f"i{value.itemsize}"))
        return bits.view(getattr(self._torch, value.dtype.name))
