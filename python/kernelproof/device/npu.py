"""An Ascend NPU, reached through CANN's runtime or the stand-in for it."""

import atexit
import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_size_t, c_void_p
from functools import cache
from typing import Any

from kernelproof.device.gpu import SECOND_DEVICE, SIDE_STREAM, Gpu
from kernelproof.device.runtime import OUT_OF_MEMORY, GpuError, Runtime
from kernelproof.errors import DeclinedError

SETTINGS = SIDE_STREAM, SECOND_DEVICE
CANN, STAND_IN = "libascendcl.so", "libacl_standin.so"

_ALREADY_STARTED, _NO_MEMORY = 100002, 207001
_HUGE_PAGES_FIRST = 0


class Acl(Runtime):
    """AscendCL may be started once in a process, so `started` gives the only one."""

    def __init__(self, library: str) -> None:
        super().__init__("npu", library)
        self.library.aclGetRecentErrMsg.restype = self.library.aclrtGetSocName.restype = c_char_p
        self.is_stand_in = hasattr(self.library, "kernelproof_standin_take_leftovers")
        self._devices: set[int] = set()
        self._streams: list[tuple[int, int]] = []  # each with its device
        self._memory: set[int] = set()
        if (status := self.library.aclInit(None)) != _ALREADY_STARTED:  # as by torch_npu
            self._check("aclInit", status)
            atexit.register(self._finalize)

    def _check(self, function: str, status: int) -> None:
        if status:
            said = (self.library.aclGetRecentErrMsg() or b"").decode(errors="replace")
            kind = OUT_OF_MEMORY if status == _NO_MEMORY else status
            raise GpuError(f"{function} failed with {status}{said and ': '}{said}", kind)

    def call(self, name: str, *arguments: Any) -> None:
        self._check(f"aclrt{name}", getattr(self.library, f"aclrt{name}")(*arguments))
        if name == "SetDevice":
            self._devices.add(arguments[0])

    def _finalize(self) -> None:
        with suppress(GpuError):
            for address in list(self._memory):
                self.free(address)
            for device, stream in self._streams:
                self.call("SetDevice", device)
                self.call("DestroyStream", c_void_p(stream))
            for device in self._devices:
                self.call("ResetDevice", device)
        self.library.aclFinalize()

    def device_name(self, index: int) -> str:
        return f"npu:{index} {(self.library.aclrtGetSocName() or b'').decode()}"

    def new_stream(self) -> int:
        self._streams.append((self.current_device(), self.create("CreateStream")))
        return self._streams[-1][1]

    def synchronize(self, stream: int) -> None:
        self.call("SynchronizeStream", c_void_p(stream))

    def allocate(self, size: int) -> int:
        self._memory.add(address := self.create("Malloc", c_size_t(size), _HUGE_PAGES_FIRST))
        return address

    def free(self, address: int) -> None:
        self._memory.discard(address)
        self.library.aclrtFree(c_void_p(address))

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self.call("Memset", c_void_p(address), c_size_t(size), byte, c_size_t(size))

    def copy(self, to: int, source: int, size: int, direction: int, stream: int) -> None:
        self.synchronize(stream)
        count = c_size_t(size)
        self.call("Memcpy", c_void_p(to), count, c_void_p(source), count, direction)

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        yield

    def take_leftovers(self) -> str:
        """Handles that were not released and work on other streams. Only the stand-in knows."""
        if not self.is_stand_in:
            return ""
        take = ctypes.CFUNCTYPE(c_char_p)(("kernelproof_standin_take_leftovers", self.library))
        return str(take().decode())


@cache
def started(library: str) -> Acl:
    return Acl(library)


class Npu(Gpu):
    runtime: Acl

    def __init__(
        self, runtime: Acl, index: int, second: int | None = None, setting: str = ""
    ) -> None:
        super().__init__(runtime, index, second, setting)
        self.ran_on = "stand-in" if runtime.is_stand_in else "hardware"

    def run(self, call: Callable[[], Any]) -> Any:
        try:
            return super().run(call)
        except NotImplementedError as limit:
            self._finish()  # whatever it launched must show
            raise DeclinedError(str(limit).partition(": ")[2] or str(limit)) from limit
        except Exception:
            with suppress(GpuError):
                self._finish()  # else its earlier launches are reported in place of the error
            raise

    def _finish(self) -> None:
        with self.runtime.on_device(self.index):
            self.runtime.synchronize(self.stream)

    def take_findings(self) -> list[str]:
        leftovers = self.runtime.take_leftovers()
        return [f"the call {leftovers}"] if leftovers else []
