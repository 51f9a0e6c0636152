"""A vendor's GPU runtime, by ctypes. A simulator answers to the same name and the same calls."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

from kernelproof.sim.control import Control

# CUDA and HIP number these alike.
OUT_OF_MEMORY = 2
TO_DEVICE, TO_HOST = 1, 2
_NON_BLOCKING = 1
_CAPTURE_GLOBAL, _CAPTURE_RELAXED = 0, 2


class GpuError(RuntimeError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@cache
def _control_of(library: str) -> Control:
    """One for each process, as the simulator describes each image only once."""
    return Control(ctypes.CDLL(library))


class Runtime:
    """`backend` is "cuda" or "hip", which is also how its functions' names begin."""

    def __init__(self, backend: str, library: str) -> None:
        self.backend = backend
        self.library = ctypes.CDLL(library)
        is_simulated = hasattr(self.library, "kernelproof_sim_take_findings")
        self.simulator = _control_of(library) if is_simulated else None

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, self.backend + name)(*arguments):
            describe = self.library[f"{self.backend}GetErrorString"]
            describe.restype = ctypes.c_char_p
            said = describe(status).decode(errors="replace")
            self.library[f"{self.backend}GetLastError"]()
            raise GpuError(f"{self.backend}{name}: {said}", status)

    def create(self, name: str, *arguments: object) -> int:
        """Makes a call whose first parameter receives a handle."""
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value or 0

    def current_device(self) -> int:
        index = c_int()
        self.call("GetDevice", byref(index))
        return index.value

    def device_name(self, index: int) -> str:
        properties = ctypes.create_string_buffer(8192)  # every version starts with the name
        self.call("GetDeviceProperties", properties, index)
        return properties.value.decode(errors="replace")

    def on_device(self, index: int) -> AbstractContextManager[None]:
        before = self.current_device()
        return nullcontext() if before == index else self._visiting(index, before)

    @contextmanager
    def _visiting(self, index: int, home: int) -> Iterator[None]:
        self.call("SetDevice", index)
        try:
            yield
        finally:
            self.call("SetDevice", home)

    def new_stream(self) -> int:
        """One that the default stream neither waits for nor holds up."""
        return self.create("StreamCreateWithFlags", _NON_BLOCKING)

    def synchronize(self, stream: int) -> None:
        self.call("StreamSynchronize", c_void_p(stream))

    def allocate(self, size: int) -> int:
        return self.create("Malloc", c_size_t(size))

    def free(self, address: int) -> None:
        # After a kernel's fault every call fails, and that fault is the one to report.
        getattr(self.library, f"{self.backend}Free")(c_void_p(address))

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self.call("MemsetAsync", c_void_p(address), byte, c_size_t(size), c_void_p(stream))
        self.synchronize(stream)

    def copy(self, to: int, source: int, size: int, direction: int, stream: int) -> None:
        ends = c_void_p(to), c_void_p(source)
        self.call("MemcpyAsync", *ends, c_size_t(size), direction, c_void_p(stream))
        self.synchronize(stream)

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """Lets this thread allocate during a capture, as a framework's allocator does."""
        mode = c_int(_CAPTURE_RELAXED)
        self.call("ThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield
        finally:
            self.call("ThreadExchangeStreamCaptureMode", byref(mode))

    @contextmanager
    def capture(self, stream: int) -> Iterator["Graph"]:
        """Records the stream's work. A sync or an allocation meanwhile is an error."""
        graph, recorded = Graph(self, stream), c_void_p()
        self.call("StreamBeginCapture", c_void_p(stream), _CAPTURE_GLOBAL)
        try:
            yield graph
        except BaseException:  # the stream must leave capture, whatever it says
            self.library[f"{self.backend}StreamEndCapture"](c_void_p(stream), byref(recorded))
            self.library[f"{self.backend}GetLastError"]()
            raise
        else:
            self.call("StreamEndCapture", c_void_p(stream), byref(recorded))
            graph.handle = self.create("GraphInstantiateWithFlags", recorded, c_uint64(0))
        finally:
            if recorded:
                self.call("GraphDestroy", recorded)


class Graph:
    def __init__(self, runtime: Runtime, stream: int) -> None:
        self._runtime, self._stream = runtime, stream
        self.handle = 0

    def launch(self) -> None:
        self._runtime.call("GraphLaunch", c_void_p(self.handle), c_void_p(self._stream))

    def destroy(self) -> None:
        self._runtime.call("GraphExecDestroy", c_void_p(self.handle))
