"""Memory seen as torch tensors, on any of torch's devices."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelproof.device.base import Allocation, Device
from kernelproof.device.host import cpu_name, lazy_bytes
from kernelproof.errors import DeviceError, UnsupportedError
from kernelproof.impls.foreign.triton_interpreter import as_if_compiled
from kernelproof.numerics.formats import Array, DType
from kernelproof.sim import control
from kernelproof.torch.tensors import dtype_of


def _torch_dtype(dtype: DType) -> Any:
    if not hasattr(torch, dtype.library_name):
        raise UnsupportedError(f"torch {torch.__version__} has no {dtype.library_name}")
    return getattr(torch, dtype.library_name)


class _TensorAllocation(Allocation):
    def __init__(self, size: int, device: Any) -> None:
        if device.type == "cpu":
            self.memory = torch.from_numpy(lazy_bytes(size))
        else:
            try:
                self.memory = torch.empty(size, dtype=torch.uint8, device=device)
            except RuntimeError as error:
                if "out of memory" not in str(error):
                    raise
                raise UnsupportedError(f"{device} has no room for {size >> 20} MiB") from error
        self.address = self.memory.data_ptr()

    def write(self, offset: int, data: Array) -> None:
        self.memory[offset : offset + data.size].copy_(torch.from_numpy(data))

    def read(self, offset: int, into: Array) -> None:
        torch.from_numpy(into).copy_(self.memory[offset : offset + into.size])

    def array(
        self, offset: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        if min(strides, default=0) < 0:
            raise UnsupportedError("a torch tensor cannot have a negative stride")
        elements = self.memory.view(_torch_dtype(dtype))
        return elements.as_strided(shape, strides, offset // dtype.itemsize)

    def free(self) -> None:
        del self.memory


class _SimulatedAllocation(_TensorAllocation):
    def __init__(self, size: int, device: Any) -> None:
        super().__init__(size, device)
        self.memory.zero_()  # the verifier reads gaps that it never wrote

    def forbid(self, offset: int, size: int) -> None:
        control.of_this_process().change("forbid", self.address + offset, size)


class Tensors(Device):
    def __init__(self, device: Any = "cpu") -> None:
        try:
            if str(device).startswith("npu"):
                importlib.import_module("torch_npu")
            self.device = torch.empty(1, device=device).device
        except Exception as error:  # torch raises several kinds, AssertionError among them
            cause = str(error).partition("\n")[0]
            if str(device).startswith("cuda") and not torch.version.cuda and not torch.version.hip:
                cause = (
                    "this is its CPU build. With a CUDA build, the simulator can stand in for a GPU"
                )
            raise DeviceError(f"torch cannot use the device {device!r}: {cause}") from error
        if self.device.type == "meta":
            raise DeviceError("the meta device holds no values to verify")
        self._runtime = getattr(torch, self.device.type) if self.device.type != "cpu" else None
        self.name = cpu_name()
        if self._runtime:
            self._callers_device = self._runtime.current_device()
            self._runtime.set_device(self.device)
            self.name = self._runtime.get_device_name(self.device)
        self.is_simulated = self.device.type == "cuda" and control.active()

    def leave(self) -> None:
        if self._runtime and self._callers_device != self.device.index:
            self._runtime.set_device(self._callers_device)

    def allocate(self, size: int) -> Allocation:
        if self.is_simulated:
            return _SimulatedAllocation(size, self.device)
        return _TensorAllocation(size, self.device)

    def fetch(self, array: Any) -> tuple[DType, Array]:
        if not isinstance(array, torch.Tensor):
            raise TypeError(f"a {type(array).__name__}, expected a torch tensor")
        if array.device != self.device or array.layout != torch.strided:
            raise TypeError(f"a {array.layout} tensor on {array.device}, expected {self.device}")
        dtype = dtype_of(array)
        flat = torch.empty(array.numel(), dtype=array.dtype, device="cpu")
        flat.view(array.shape).copy_(array.detach())
        return dtype, flat.view(torch.uint8).numpy().view(dtype.raw).reshape(tuple(array.shape))

    def dtype_argument(self, dtype: DType) -> Any:
        return _torch_dtype(dtype)

    def run(self, call: Callable[[], Any]) -> Any:
        with torch.no_grad(), as_if_compiled():
            result = call()
        if self._runtime:
            self._runtime.synchronize(self.device)
        for tensor in tree_leaves(result) if self.is_simulated else ():
            if isinstance(tensor, torch.Tensor):
                tensor.detach().cpu()  # what it left unwritten is a finding of this call's
        return result
