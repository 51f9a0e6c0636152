"""Launching kernels on numpy arrays."""

import codecs
import ctypes
import operator
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelproof.sim import amd
from kernelproof.sim.arguments import Buffers, declared_kinds, encode
from kernelproof.sim.control import (
    KernelFaultError,
    SimulatorError,
    nvidia_chip_for,
    private_runtime,
)
from kernelproof.sim.records import Launch

_MAX_DYNAMIC_SHARED = 8
_INVALID_VALUE = 1


@dataclass(frozen=True)
class Uninitialised:
    """An output: using an element that the kernel has not written is a finding."""

    array: NDArray[Any]


Argument = NDArray[Any] | Uninitialised | np.generic | int | float | bytes | None
Size = int | Sequence[int]


class _Config(ctypes.Structure):
    """cudaLaunchConfig_t, on the default stream and with no attributes."""

    _fields_ = (("shape", ctypes.c_uint * 6), ("shared_bytes", c_size_t), ("rest", c_void_p * 3))


def _dim3(name: str, size: Size) -> list[int]:
    sides = [operator.index(side) for side in (size if isinstance(size, Sequence) else [size])]
    if not 1 <= len(sides) <= 3 or not all(0 <= side < 2**32 for side in sides):
        raise ValueError(f"{name} is {size}; expected one to three 32-bit sizes")
    return [*sides, 1, 1][:3]


class Module:
    """PTX text, a fat binary or an AMD code object, read once for any number of launches."""

    def __init__(self, code: str | bytes) -> None:
        if not isinstance(code, str | bytes | bytearray | memoryview):
            raise TypeError(f"code is a {type(code).__name__}; expected a file's text or bytes")
        image = code.encode() if isinstance(code, str) else bytes(code)
        image = self._image = image.removeprefix(codecs.BOM_UTF8)
        self._is_amd = amd.is_amd_code(image)
        self._runtime = private_runtime((amd.chip_for if self._is_amd else nvidia_chip_for)(image))
        self._handle = c_void_p()
        with self._session():
            self._runtime.call(
                "kernelproof_sim_load", byref(self._handle), image, c_size_t(len(image))
            )
        unload = weakref.finalize(self, self._runtime.status, "cudaLibraryUnload", self._handle)
        unload.atexit = False

    def launch(
        self, kernel: str, grid: Size, block: Size, *arguments: Argument, shared_bytes: int = 0
    ) -> Launch:
        """Runs a kernel on a fresh device, and returns its counters.

        An array becomes a pointer to a copy, which is copied back afterwards. A Python int or float
        takes the parameter's size, and its kind where the PTX declares one. A numpy scalar or
        `bytes` goes as it is.
        Raises KernelFaultError on a finding, and SimulatorError if the kernel cannot be launched.
        """
        shape = _dim3("grid", grid) + _dim3("block", block)
        if not 0 <= shared_bytes < 2**31:
            raise ValueError(f"shared_bytes is {shared_bytes}; expected a size")
        runtime, handle = self._runtime, c_void_p()
        with self._session():
            runtime.call("cudaLibraryGetKernel", byref(handle), self._handle, kernel.encode())
            sizes = self._parameter_sizes(handle)
            if len(sizes) != len(arguments):
                raise TypeError(f"{kernel} takes {len(sizes)} arguments, not {len(arguments)}")
            plain = [it.array if isinstance(it, Uninitialised) else it for it in arguments]
            buffers = Buffers(runtime, (it for it in plain if isinstance(it, np.ndarray)))
            kinds = declared_kinds(self._image, kernel, len(sizes))
            values = [_encode(buffers, n, it, sizes[n], kinds[n]) for n, it in enumerate(arguments)]
            pointers = (ctypes.c_char_p * len(values))(*values)
            set_attribute = "hipFuncSetAttribute" if self._is_amd else "cudaFuncSetAttribute"
            runtime.call(set_attribute, handle, _MAX_DYNAMIC_SHARED, shared_bytes)
            runtime.call(
                "cudaLaunchKernelExC", byref(_Config(tuple(shape), shared_bytes)), handle, pointers
            )

            status = runtime.status("cudaDeviceSynchronize")
            if not status:
                buffers.read_back()
            findings = runtime.take_findings()
            if not self._is_amd and {finding.kind for finding in findings} == {"unsupported"}:
                raise SimulatorError(findings[0].detail)
            if findings:
                raise KernelFaultError(findings)
            runtime.check(status)
            for number, array in enumerate(plain):
                if isinstance(array, np.ndarray) and buffers.lost_writes(array):
                    raise ValueError(f"{kernel} changed argument {number}, a read-only array")
            return runtime.take_launches()[-1]

    @contextmanager
    def _session(self) -> Iterator[None]:
        with self._runtime.lock:
            try:
                yield
            finally:
                self._runtime.status("cudaDeviceReset")
                self._runtime.take_findings()
                self._runtime.take_launches()

    def _parameter_sizes(self, kernel: c_void_p) -> list[int]:
        sizes: list[int] = []
        size = c_size_t()
        while True:
            index = c_size_t(len(sizes))
            status = self._runtime.status("cudaFuncGetParamInfo", kernel, index, None, byref(size))
            if status == _INVALID_VALUE:
                return sizes
            self._runtime.check(status)
            sizes.append(size.value)


def _encode(buffers: Buffers, number: int, given: Argument, size: int, kind: type | None) -> bytes:
    if isinstance(given, Uninitialised):
        buffers.mark_uninitialised(given := given.array)
    value = np.uint64(buffers.address_of(given)) if isinstance(given, np.ndarray) else given
    if (encoded := encode(np.uint64(0) if value is None else value, size, kind)) is None:
        what = "an array" if isinstance(given, np.ndarray) else repr(given)
        of_kind = f", of type {kind.__name__}" if kind else ""
        raise TypeError(f"argument {number} is {what}; the parameter has {size} bytes{of_kind}")
    return encoded


def launch(
    code: str | bytes,
    kernel: str,
    grid: Size,
    block: Size,
    *arguments: Argument,
    shared_bytes: int = 0,
) -> Launch:
    """`Module(code).launch(...)`."""
    return Module(code).launch(kernel, grid, block, *arguments, shared_bytes=shared_bytes)
