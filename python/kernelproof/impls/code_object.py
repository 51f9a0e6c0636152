"""An attention kernel in an AMD code object, launched with the fifteen-argument ABI."""

import ctypes
import math
import os
import re
import struct
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from kernelproof.device.array import GpuArray
from kernelproof.device.gpu import Gpu
from kernelproof.device.runtime import GpuError
from kernelproof.errors import UsageError
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.gpu import open_gpu
from kernelproof.impls.program import is_plain_attention
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import Extra
from kernelproof.specs.case import Case

TAG = "code-object"  # of the cases that are made for these kernels
OUR_NAMES = re.compile(r"fmha_fwd_mfma_d\d+_g\d+(_causal)?")

_TILE = 16
_WARP_SIZE_ATTRIBUTE = 87
# Zeros follow, for the two scratch pointers that Triton's kernels take after their own arguments.
_ARGUMENTS = struct.Struct("<4Qf10i20x")
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 3


def kernel_for(case: Case) -> str:
    """The name that fmha_fwd_mfma.hsaco gives the kernel of such a case."""
    causal = "_causal" * (case.params.get("mask") not in (None, "none"))
    return f"fmha_fwd_mfma_d{case.shape[3]}_g{case.params.get('group', 1)}{causal}"


def fits_abi(case: Case) -> bool:
    if not is_plain_attention(case, "scale"):
        return False
    queries, keys = case.shape[1], case.params["keys"]
    return bool(
        case.dtype.name == "fp16"
        and min(*case.shape, keys) > 0
        and queries % _TILE == keys % _TILE == 0
        and (case.params.get("mask") != "causal" or queries == keys)
    )


class Launcher:
    """Stands in for `attention`. Whether the kernel masks is the kernel's own affair."""

    def __init__(self, gpu: Gpu, function: int) -> None:
        self._gpu, self._function, self._lanes = gpu, c_void_p(function), c_int()
        gpu.runtime.call("DeviceGetAttribute", byref(self._lanes), _WARP_SIZE_ATTRIBUTE, gpu.index)

    def __call__(
        self, out: GpuArray, q: GpuArray, k: GpuArray, v: GpuArray, *rest: Any, **options: Any
    ) -> None:
        batch, queries, heads, size = q.shape
        scale = rest[0] if rest else options.get("scale")
        arrays = q, k, v, out
        packed = _ARGUMENTS.pack(
            *(array.address for array in arrays),
            math.log2(math.e) * (size**-0.5 if scale is None else scale),
            queries,
            k.shape[1],
            *(stride for array in arrays for stride in array.strides[1:3]),
        )
        buffer, nbytes = ctypes.create_string_buffer(packed, len(packed)), c_size_t(len(packed))
        extra = (c_void_p * 5)(
            _BUFFER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(nbytes), _END
        )
        grid, block = (queries // _TILE, heads, batch), (self._lanes, 1, 1)
        stream = c_void_p(self._gpu.stream)
        self._gpu.runtime.call(
            "ModuleLaunchKernel", self._function, *grid, *block, 0, stream, None, extra
        )


class CodeObject(Subject):
    """One kernel of one file."""

    backend = "hip"

    def __init__(self, path: Path, kernel: str, runtime_name: str) -> None:
        self.path, self.kernel, self.runtime_name = path, kernel, runtime_name
        self.name, self.sha256 = f"{path.name}:{kernel}", sha256_of(path)

    def open(self, device: int) -> Impl:
        gpu, name = open_gpu(self, self.runtime_name, device), os.fsencode(self.kernel)
        try:
            module = gpu.runtime.create("ModuleLoad", os.fsencode(self.path))
            function = gpu.runtime.create("ModuleGetFunction", c_void_p(module), name)
        except GpuError as error:
            raise UsageError(f"cannot load {self.kernel} from {self.path}: {error}") from error
        extra = Extra(kernel_name=self.kernel, hsaco_bytes=self.path.stat().st_size)
        return Impl(gpu, gpu.ran_on, {"attention": Launcher(gpu, function)}, extra=extra)

    def own_cases(self, cases: list[Case]) -> list[Case]:
        return list(filter(fits_abi, cases))
