"""Timing on an NPU, by the host's clock between two waits.

Several ops read their indices on the host, so no graph can hold them. A time therefore includes
the planning of aclnn's operators, as it does for an engine that calls them one by one.
"""

import importlib
import math
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from kernelproof.bench.timing import Stopwatch, Timer, Yardstick
from kernelproof.device.array import GpuArray, calling_from
from kernelproof.device.gpu import GpuAllocation
from kernelproof.device.npu import Npu
from kernelproof.numerics.formats import DType
from kernelproof.specs.operand import row_major
from kernelproof.specs.workload import Call, Goal, Limit, Workload

_DEVICE_TO_DEVICE = 3


class _CachingAllocator:
    """Reuses memory in the order of the stream, as a framework does."""

    def __init__(self, npu: Npu) -> None:
        self._npu, self.dlpack_device, self.stream = npu, npu.dlpack_device, npu.stream
        self._idle: dict[int, list[GpuAllocation]] = defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> GpuArray:
        size = max(math.prod(shape) * dtype.itemsize, 1)
        idle = self._idle[size]
        allocation = idle.pop() if idle else self._npu.allocate(size)
        array = allocation.array(0, dtype, shape, row_major(shape))
        weakref.finalize(array, idle.append, allocation)
        return array

    def free(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().free()


def _seconds(calls: Sequence[Call], wait: Callable[[], None], first: int, count: int) -> float:
    wait()
    start = time.perf_counter()
    for turn in range(first, first + count):
        calls[turn % len(calls)]()
    wait()
    return time.perf_counter() - start


class NpuTimer(Timer):
    device: Npu
    cache_bytes = 192 << 20  # taken for the L2, which the runtime does not report
    copy_bytes = 1 << 30

    def __init__(self, npu: Npu) -> None:
        self.device, self._wait = npu, partial(npu.runtime.synchronize, npu.stream)

    def _torch(self) -> Any:
        if self.device.runtime.is_stand_in:
            raise ImportError("torch cannot use the stand-in")
        importlib.import_module("torch_npu")
        torch = importlib.import_module("torch")
        torch.npu.set_device(self.device.index)
        return torch

    def goal(self, workload: Workload) -> Goal:
        return Goal()  # the kernels are CANN's

    @cached_property
    def _copied(self) -> GpuAllocation:
        return self.device.allocate(self.copy_bytes)

    def yardstick(self, limit: Limit, dtype: DType) -> Yardstick | None:
        if limit == "matmul":
            return None
        start, half, npu = self._copied.address, self.copy_bytes // 2, self.device
        copy = partial(npu.runtime.copy, start, start + half, half, _DEVICE_TO_DEVICE, npu.stream)
        return Yardstick("copy", partial(_seconds, [copy], self._wait), self.copy_bytes)

    def stopwatch(self, calls: Sequence[Call], is_peer: bool) -> Stopwatch:
        if is_peer:
            return partial(_seconds, calls, self.wait_for_peers)
        allocator = _CachingAllocator(self.device)

        def seconds(first: int, count: int) -> float:
            with calling_from(allocator):
                return _seconds(calls, self._wait, first, count)

        seconds(0, 1)  # fills the allocator
        weakref.finalize(seconds, allocator.free).atexit = False
        return seconds

    def for_peers(self, value: Any) -> Any:
        from_dlpack = self._torch().utils.dlpack.from_dlpack  # which torch_npu replaces
        return from_dlpack(value.__dlpack__()) if isinstance(value, GpuArray) else value

    def wait_for_peers(self) -> None:
        self._torch().npu.synchronize()
