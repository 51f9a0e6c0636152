"""DLPack's structs, and lending arrays through them: https://dmlc.github.io/dlpack/latest/"""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as Address
from typing import Any

from kernelproof.numerics.formats import FORMATS, DType

VERSION = (1, 3)
DEVICE_TYPES = {"cuda": 2, "hip": 10, "npu": 12}

CAPSULE_NAME = b"dltensor"  # a capsule keeps only a pointer to its name


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", Address),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Deleter = ctypes.CFUNCTYPE(None, Address)


class Managed(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("manager", Address), ("deleter", _Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", Address),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


SetError = ctypes.CFUNCTYPE(None, Address, c_char_p, c_char_p)
Allocate = ctypes.CFUNCTYPE(c_int32, POINTER(Tensor), POINTER(Address), Address, SetError)
FromObject = ctypes.CFUNCTYPE(c_int32, ctypes.py_object, POINTER(Address))
ToObject = ctypes.CFUNCTYPE(c_int32, Address, POINTER(Address))
CurrentStream = ctypes.CFUNCTYPE(c_int32, c_int32, c_int32, POINTER(Address))


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("previous", Address),
        ("allocate", Allocate),
        ("from_object", FromObject),
        ("to_object", ToObject),
        ("view_object", Address),  # optional
        ("current_stream", CurrentStream),
    )


def describe(
    address: int,
    device: tuple[int, int],
    dtype: DType,
    shape: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    sizes = c_int64 * len(shape)
    element = dtype.dlpack_code, 8 * dtype.itemsize, 1
    return Tensor(address, *device, len(shape), *element, sizes(*shape), sizes(*strides), 0)


def dtype_of(tensor: Tensor) -> DType:
    element = tensor.code, tensor.bits
    return next(each for each in FORMATS if (each.dlpack_code, 8 * each.itemsize) == element)


# Each struct that a consumer holds, with its array, by the struct's address.
_lent: dict[int, tuple[ctypes.Structure, Any]] = {}


def take_back(address: int) -> Any:
    """The array that was lent under this address."""
    return _lent.pop(address)[1]


_DELETER = _Deleter(take_back)


def lend(array: Any, tensor: Tensor, versioned: bool) -> int:
    """The address of a managed tensor, which keeps `array` alive until it is deleted."""
    managed = (
        Versioned(VERSION, None, _DELETER, 0, tensor)
        if versioned
        else Managed(tensor, None, _DELETER)
    )
    _lent[ctypes.addressof(managed)] = managed, array
    return ctypes.addressof(managed)


def capsule(address: int, name: bytes) -> object:
    new = ctypes.PYFUNCTYPE(ctypes.py_object, Address, c_char_p, Address)
    return new(("PyCapsule_New", ctypes.pythonapi))(address, name, None)
