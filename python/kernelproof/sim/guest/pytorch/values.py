"""An operator's arguments and results: tensors and other values, alone or in a list."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
_Key = _C.DispatchKey
_LAYERS = (
    "Python PythonTLSSnapshot PythonDispatcher PreDispatch Functionalize AutocastCPU AutocastCUDA "
    "AutogradFunctionality AutogradOther AutogradNestedTensor ADInplaceOrView "
    "FuncTorchDynamicLayerFrontMode FuncTorchDynamicLayerBackMode"
)
_INCLUDED = _C.DispatchKeySet(_Key.BackendSelect)
_EXCLUDED = _C.DispatchKeySet(_Key.Python)
for _layer in _LAYERS.split():
    _EXCLUDED = _EXCLUDED.add(getattr(_Key, _layer))


def names(words: str) -> frozenset[str]:
    return frozenset(words.split())


class Bare:
    """Inside it, a call goes straight to its kernel, whatever modes the program has entered."""

    def __enter__(self) -> None:
        self._guards = _C.DisableTorchFunction(), _C._ForceDispatchKeyGuard(_INCLUDED, _EXCLUDED)
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        for guard in self._guards:
            guard.__exit__(None, None, None)


def mapped(value: Any, change: Callable[[Any], Any], kind: Any = torch.Tensor) -> Any:
    """With each item of that kind changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(item, change, kind) for item in value])
    return value


def items_in(value: Any, kind: Any = torch.Tensor) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from items_in(item, kind)


class Form(NamedTuple):
    """All of a tensor but its place and its values."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_conjugate: bool = False
    is_negative: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Form":
        return cls(tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())

    @property
    def elements_spanned(self) -> int:
        if 0 in self.shape:
            return 0
        return 1 + sum(
            (size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def layout(self) -> bytes:
        """As the simulator takes it."""
        numbers = self.dtype.itemsize, len(self.shape), *self.shape, *self.strides
        return struct.pack(f"{len(numbers)}q", *numbers)

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        tensor.set_(storage, 0, self.shape, self.strides)
        if self.is_conjugate or self.is_negative:
            _C._set_conj(tensor, self.is_conjugate)
            _C._set_neg(tensor, self.is_negative)
        return tensor

    def allocate(self, device: Any) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def words_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its bits as integers, along one more dimension. It shares the tensor's memory."""
    size = min(tensor.dtype.itemsize, 8)
    count = tensor.dtype.itemsize // size
    strides = [step * count for step in tensor.stride()]
    return torch.empty(0, dtype=_WORDS[size]).set_(
        tensor.untyped_storage(),
        tensor.storage_offset() * count,
        (*tensor.shape, count),
        (*strides, 1),
    )


def differences(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """The elements whose bits differ, as a mask for the simulator."""
    return (words_of(one) != words_of(other)).any(-1).contiguous()
