"""Arrays in a GPU's memory, which a module takes as it takes torch's or CuPy's."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from kernelproof.device import dlpack
from kernelproof.numerics.formats import BY_LIBRARY_NAME, DType


class Framework(Protocol):
    """What a module asks of its caller: a device, a stream on it, and new arrays."""

    dlpack_device: tuple[int, int]
    stream: int

    def empty(self, shape: tuple[int, ...], dtype: DType) -> "GpuArray": ...


@dataclass(frozen=True)
class ElementType:
    """A dtype argument. Unlike numpy's, it needs no ml_dtypes."""

    name: str
    itemsize: int

    @classmethod
    def of(cls, dtype: DType) -> "ElementType":
        return cls(dtype.library_name, dtype.itemsize)


@dataclass(frozen=True, eq=False)
class GpuArray:
    """Speaks `__dlpack__`, the CUDA array interface for its stream, and the array API's `empty`."""

    device: Framework
    address: int
    element: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @property
    def dtype(self) -> ElementType:
        return ElementType.of(self.element)

    @property
    def T(self) -> "GpuArray":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def lend(self, versioned: bool) -> int:
        where = self.address, self.device.dlpack_device
        tensor = dlpack.describe(*where, self.element, self.shape, self.strides)
        return dlpack.lend(self, tensor, versioned)

    def __dlpack__(self, stream: int | None = None) -> object:
        return dlpack.capsule(self.lend(versioned=False), dlpack.CAPSULE_NAME)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": tuple(step * self.element.itemsize for step in self.strides),
            "typestr": f"|V{self.element.itemsize}",
            "stream": self.device.stream or None,
        }

    def __array_namespace__(self) -> "_Namespace":
        return _Namespace()


class _Namespace:
    def __getattr__(self, name: str) -> ElementType:
        if name not in BY_LIBRARY_NAME:
            raise AttributeError(name)
        return ElementType.of(BY_LIBRARY_NAME[name])

    def empty(self, shape: tuple[int, ...], dtype: ElementType, device: Framework) -> GpuArray:
        return device.empty(shape, BY_LIBRARY_NAME[dtype.name])


# The exchange API names no array when it asks for a stream or for memory.
_thread = threading.local()


@contextmanager
def calling_from(framework: Framework) -> Iterator[None]:
    _thread.framework = framework
    try:
        yield
    finally:
        del _thread.framework


def _framework_on(device: tuple[int, int]) -> Framework | None:
    framework: Framework | None = getattr(_thread, "framework", None)
    return framework if framework and framework.dlpack_device == device else None


def _allocate(prototype: Any, out: Any, context: int, set_error: Any) -> int:
    tensor = prototype.contents
    try:
        framework = _framework_on((tensor.device_type, tensor.device_id))
        if framework is None:
            raise LookupError(f"no call is under way on device {tensor.device_id}")
        array = framework.empty(tuple(tensor.shape[: tensor.ndim]), dlpack.dtype_of(tensor))
    except Exception as error:  # it cannot pass through C
        said = type(error).__name__.encode(), str(error).encode()
        set_error(context, *said)
        return -1
    out[0] = array.lend(versioned=True)
    return 0


def _from_object(array: GpuArray, out: Any) -> int:
    out[0] = array.lend(versioned=True)
    return 0


def _to_object(address: int, out: Any) -> int:
    array = dlpack.take_back(address)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
    out[0] = id(array)
    return 0


def _current_stream(device_type: int, device_id: int, out: Any) -> int:
    framework = _framework_on((device_type, device_id))
    out[0] = framework.stream if framework else 0
    return 0


_API_NAME = b"dlpack_exchange_api"
_API = dlpack.ExchangeApi(
    version=dlpack.VERSION,
    allocate=dlpack.Allocate(_allocate),
    from_object=dlpack.FromObject(_from_object),
    to_object=dlpack.ToObject(_to_object),
    current_stream=dlpack.CurrentStream(_current_stream),
)


class ExchangingArray(GpuArray):
    """Has DLPack's exchange API as well, as a torch tensor does."""

    __dlpack_c_exchange_api__ = dlpack.capsule(ctypes.addressof(_API), _API_NAME)
