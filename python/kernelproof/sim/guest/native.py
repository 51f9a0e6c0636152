"""The simulator's entry points for the guest, which csrc/sim/abi/guest describes."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

LIBRARY = "libkernelproof_sim.so"
READ, WRITE, REWRITE, ATOMIC = range(4)  # how a job used some bytes
UNWRITTEN, FAILURE, LACKING = range(3)  # what it complains of

library = ctypes.CDLL(LIBRARY)
Compute = ctypes.CFUNCTYPE(None, c_uint64)
FindOrigin = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


def _own(name: str, result: Any, *arguments: Any) -> Any:
    return _function(f"kernelproof_sim_{name}", result, *arguments)


def address_of(name: str) -> int:
    return ctypes.cast(library[name], c_void_p).value or 0


_TENSOR = c_uint64, c_char_p
queue = _own(
    "queue", c_int, c_int, c_void_p, c_char_p, c_char_p, Compute, c_uint64, c_bool, c_void_p
)
locate = _own("locate", c_void_p, *_TENSOR, c_char_p)
find_unwritten = _own("find_unwritten", c_bool, *_TENSOR, c_void_p)
mark_written = _own("mark_written", None, *_TENSOR, c_void_p)
touch = _own("touch", None, *_TENSOR, c_int, c_void_p)
is_traced = _own("is_traced", c_bool)
complain = _own("complain", None, c_int, c_int, c_char_p, c_char_p)
note = _own("note", None, c_char_p)
try_to_allocate = _own("try_to_allocate", c_void_p, c_size_t, c_int, c_void_p)
free_tensor = _own("free_tensor", None, c_void_p, c_size_t, c_int, c_void_p)
tensor_bytes = _own("tensor_bytes", None, c_int, c_bool, c_void_p)
set_origin_finder = _own("set_origin_finder", None, c_void_p)
settle = _own("settle", c_int)
take_findings = _own("take_findings", c_char_p)
is_in_use = _own("is_in_use", c_bool)
memset = _function("cuMemsetD8Async", c_int, c_void_p, c_int, c_size_t, c_void_p)
error_string = _function("cudaGetErrorString", c_char_p, c_int)


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def path() -> Path:
    return Path(os.fsdecode(_own("path", c_char_p)()))
