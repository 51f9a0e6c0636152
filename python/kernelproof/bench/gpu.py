"""Timing on a GPU. Calls are replayed from a graph, between two events."""

import ctypes
import importlib
import math
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_void_p
from functools import cached_property, partial
from typing import Any

from kernelproof.bench.timing import COLD_CACHES, Stopwatch, Timer, Yardstick
from kernelproof.device.array import GpuArray, calling_from
from kernelproof.device.gpu import SIDE_STREAM, Gpu, GpuAllocation
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Call, Goal, Limit, Workload

_CUDA_L2_ATTRIBUTE, _DEVICE_TO_DEVICE = 38, 3
_AMD_CACHE_BYTES = 256 << 20  # the largest Infinity Cache, which HIP does not report
_LEAST_CALLS_IN_GRAPH = 16
_MATMUL_SIZE = 8192
_GOALS = {"copy": Goal(0.9), "read": Goal(0.85), "matmul": Goal(over_peers=1), None: Goal()}


# A graph's maker gives what times so many replays of it. That replays once before its first
# event, so that the device never waits for us.
_Replays = Callable[[int], float]


def _replaying(calls: Sequence[Call], graph_of: Callable[[Sequence[Call]], _Replays]) -> Stopwatch:
    """A graph holds whole turns through the calls, so it does not matter which comes first."""
    turns = list(calls) * math.ceil(_LEAST_CALLS_IN_GRAPH / len(calls))
    replays_take = graph_of(turns)

    def seconds(first: int, count: int) -> float:
        replays = math.ceil(count / len(turns))
        return replays_take(replays) * count / (replays * len(turns))

    return seconds


def _torch_graph(cuda: Any, calls: Sequence[Call]) -> _Replays:
    for call in calls:  # whatever is compiled or tuned on first use must be before the capture
        call()
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        for call in calls:
            call()

    def replays_take(replays: int, operands: object = calls) -> float:  # which it keeps alive
        start, end = (cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return replays_take


def torch_stopwatch(cuda: Any, calls: Sequence[Call]) -> Stopwatch:
    """For calls that work on the current stream of `torch.cuda`."""
    return _replaying(calls, partial(_torch_graph, cuda))


class GpuTimer(Timer):
    device: Gpu

    def __init__(self, gpu: Gpu) -> None:
        self.device = gpu.within(SIDE_STREAM)  # the default stream cannot be captured
        self._runtime, self._stream = gpu.runtime, c_void_p(self.device.stream)
        self.cache_bytes = _AMD_CACHE_BYTES
        if gpu.runtime.backend == "cuda":
            size = ctypes.c_int()
            gpu.runtime.call("DeviceGetAttribute", byref(size), _CUDA_L2_ATTRIBUTE, gpu.index)
            self.cache_bytes = size.value
        self.copy_bytes = max(COLD_CACHES * self.cache_bytes, 1 << 30)

    def _torch(self) -> Any:
        torch = None if self._runtime.simulator else importlib.import_module("torch")
        if torch is None or not torch.cuda.is_available():
            raise ImportError("the installed torch cannot use this device")
        torch.cuda.set_device(self.device.index)
        return torch

    def goal(self, workload: Workload) -> Goal:
        return _GOALS[workload.limit] if workload.goal != Goal() else Goal()

    @cached_property
    def _copied(self) -> GpuAllocation:
        return self.device.allocate(self.copy_bytes)

    def yardstick(self, limit: Limit, dtype: DType) -> Yardstick | None:
        if limit != "matmul":  # the runtime can copy, and has nothing that only reads
            start, half = self._copied.address, self.copy_bytes // 2
            what = c_void_p(start), c_void_p(start + half), c_size_t(half), _DEVICE_TO_DEVICE
            copy = partial(self._runtime.call, "MemcpyAsync", *what, self._stream)

            def seconds(first: int, count: int) -> float:
                return self._seconds(copy, count)  # in a graph it would take a slower engine

            return Yardstick("copy", seconds, self.copy_bytes)
        try:
            torch = self._torch()
        except ImportError:
            return None
        kind = {"dtype": getattr(torch, dtype.library_name), "device": "cuda"}
        a, b, product = torch.randn(3, _MATMUL_SIZE, _MATMUL_SIZE, **kind)
        multiply = partial(torch.mm, a, b, out=product)
        return Yardstick(limit, self.stopwatch([multiply], True), 2 * _MATMUL_SIZE**3)

    def stopwatch(self, calls: Sequence[Call], is_peer: bool) -> Stopwatch:
        if is_peer:
            return torch_stopwatch(self._torch().cuda, calls)
        return _replaying(calls, self._graph)

    def _graph(self, calls: Sequence[Call]) -> _Replays:
        with calling_from(self.device), self._runtime.capture(self.device.stream) as graph:
            for call in calls:
                call()
        replays_take = partial(self._seconds, graph.launch)
        weakref.finalize(replays_take, graph.destroy).atexit = False
        return replays_take

    def _seconds(self, start_work: Callable[[], object], count: int) -> float:
        runtime = self._runtime
        start, end = (c_void_p(runtime.create("EventCreate")) for _ in range(2))
        start_work()
        runtime.call("EventRecord", start, self._stream)
        for _ in range(count):
            start_work()
        runtime.call("EventRecord", end, self._stream)
        runtime.call("EventSynchronize", end)
        milliseconds = ctypes.c_float()
        runtime.call("EventElapsedTime", byref(milliseconds), start, end)
        for event in (start, end):
            runtime.call("EventDestroy", event)
        return milliseconds.value / 1e3

    def for_peers(self, value: Any) -> Any:
        torch = self._torch()
        return torch.from_dlpack(value.__dlpack__()) if isinstance(value, GpuArray) else value

    def wait_for_peers(self) -> None:
        self._torch().cuda.synchronize()
