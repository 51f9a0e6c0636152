"""A GPU, real or simulated, reached through its vendor's runtime."""

import itertools
import math
import re
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelproof.device.array import ElementType, ExchangingArray, GpuArray, calling_from
from kernelproof.device.base import Allocation, Device, one_finding
from kernelproof.device.dlpack import DEVICE_TYPES
from kernelproof.device.host import axes_of, merged, scratch_for_spans, spans_of, strided_view
from kernelproof.device.runtime import OUT_OF_MEMORY, TO_DEVICE, TO_HOST, GpuError, Runtime
from kernelproof.errors import NotApplicableError, UnsupportedError
from kernelproof.numerics.formats import Array, DType
from kernelproof.row import RanOn
from kernelproof.sim.records import Launch

SETTINGS = "side-stream", "second-device", "graph", "dlpack-capsule"
SIDE_STREAM, SECOND_DEVICE, GRAPH, DLPACK_CAPSULE = SETTINGS
_DIRTY_BYTES = (0xFF, 0x42)  # by turns, so that a use of scratch as it came changes the result
_TOTALS = ("instructions", "sectors_read", "sectors_written", "bank_conflicts")


class GpuAllocation(Allocation):
    def __init__(self, gpu: "Gpu", size: int) -> None:
        self.gpu, self.runtime = gpu, gpu.runtime
        try:
            with self.runtime.on_device(gpu.index):
                self.address = self.runtime.allocate(size)
        except GpuError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            raise UnsupportedError(f"the device has no {size >> 20} MiB free") from error

    def write(self, offset: int, data: Array) -> None:
        self._copy(self.address + offset, data.ctypes.data, data.nbytes, TO_DEVICE)

    def read(self, offset: int, into: Array) -> None:
        self._copy(into.ctypes.data, self.address + offset, into.nbytes, TO_HOST)

    def _copy(self, to: int, source: int, size: int, direction: int) -> None:
        with self.runtime.on_device(self.gpu.index):
            self.runtime.copy(to, source, size, direction, self.gpu.stream)

    def array(
        self, offset: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> GpuArray:
        kind = GpuArray if self.gpu.setting == DLPACK_CAPSULE else ExchangingArray
        return kind(self.gpu, self.address + offset, dtype, shape, strides)

    def forbid(self, offset: int, size: int) -> None:
        if self.runtime.simulator:
            self.runtime.simulator.change("forbid", self.address + offset, size)

    def free(self) -> None:
        self.runtime.free(self.address)


class Gpu(Device):
    """All its copies and waits use its own stream, so work on any other is not waited for."""

    def __init__(
        self, runtime: Runtime, index: int, second: int | None = None, setting: str = ""
    ) -> None:
        self.runtime, self.index, self.setting = runtime, index, setting
        self.name = runtime.device_name(index)
        self.ran_on: RanOn = "simulator" if runtime.simulator else "hardware"
        self.dlpack_device = DEVICE_TYPES[runtime.backend], index
        with runtime.on_device(index):
            self._housekeeping = runtime.new_stream()
            self.stream = 0 if setting in ("", SECOND_DEVICE) else runtime.new_stream()
        self._second = second
        self._views: dict[str, Gpu] = {}
        self._dropped: list[GpuAllocation] = []  # a kernel may still be using them
        self._dirt = itertools.cycle(_DIRTY_BYTES)
        self._dirty_byte = next(self._dirt)

    def within(self, setting: str) -> "Gpu":
        if setting not in SETTINGS:
            return self
        if setting not in self._views:
            index = self._second if setting == SECOND_DEVICE else self.index
            if index is None:
                raise NotApplicableError("there is no second device")
            self._views[setting] = type(self)(self.runtime, index, setting=setting)
        return self._views[setting]

    def allocate(self, size: int) -> GpuAllocation:
        return GpuAllocation(self, size)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> GpuArray:
        """A dirty array. Once dropped, it is freed when the next call starts."""
        size, runtime = max(math.prod(shape) * dtype.itemsize, 1), self.runtime
        with runtime.outside_capture(), runtime.on_device(self.index):
            allocation = self.allocate(size)
            runtime.fill(allocation.address, self._dirty_byte, size, self._housekeeping)
            if runtime.simulator:
                runtime.simulator.change("mark_uninitialised", allocation.address, size)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        array = allocation.array(0, dtype, shape, strides)
        weakref.finalize(array, self._dropped.append, allocation)
        return array

    def fetch(self, array: Any) -> tuple[DType, Array]:
        if not isinstance(array, GpuArray) or array.device is not self:
            raise TypeError(f"a {type(array).__name__}, expected an array on the arguments' device")
        size, bits = array.element.itemsize, np.empty(array.shape, array.element.raw)
        if bits.size:
            spans = merged(spans_of(array.address, axes_of(array.shape, array.strides, size), size))
            lowest = spans[0][0]
            mirror = scratch_for_spans(spans[-1][1] - lowest)
            with self.runtime.on_device(self.index):
                for start, end in spans:
                    to = mirror.ctypes.data + start - lowest
                    self.runtime.copy(to, start, end - start, TO_HOST, self.stream)
            first = array.address - lowest
            bits[...] = strided_view(mirror, first, bits.dtype, array.shape, array.strides)
        return array.element, bits

    def dtype_argument(self, dtype: DType) -> ElementType:
        return ElementType.of(dtype)

    def run(self, call: Callable[[], Any]) -> Any:
        while self._dropped:
            self._dropped.pop().free()
        self._dirty_byte = next(self._dirt)
        before = self.runtime.current_device()
        with calling_from(self):
            result = self._replayed(call) if self.setting == GRAPH else call()
        if (after := self.runtime.current_device()) != before:
            self.runtime.call("SetDevice", before)
            raise RuntimeError(f"the call left device {after} current instead of {before}")
        with self.runtime.on_device(self.index):
            self.runtime.synchronize(self.stream)
        return result

    def _replayed(self, call: Callable[[], Any]) -> Any:
        with self.runtime.capture(self.stream) as graph:
            result = call()
        graph.launch()
        self.runtime.synchronize(self.stream)
        graph.destroy()
        return result

    def take_findings(self) -> list[str]:
        simulator = self.runtime.simulator
        return one_finding(simulator.take_findings() if simulator else [])

    def take_launches(self) -> list[Launch]:
        """What a simulator ran since it was last asked. Hardware does not say."""
        return self.runtime.simulator.take_launches() if self.runtime.simulator else []

    def take_counters(self) -> tuple[dict[str, int], list[str]]:
        simulator = self.runtime.simulator
        launches = simulator.take_launches(with_sites=False) if simulator else []
        totals = {name: sum(getattr(each, name) for each in launches) for name in _TOTALS}
        names = (re.split("[<(]", each.kernel)[0].removeprefix("void ") for each in launches)
        return {"launches": len(launches), **totals} if launches else {}, [*dict.fromkeys(names)]
