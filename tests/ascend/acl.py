"""The stand-in as a library, called through ctypes as a careless host program might."""

import ctypes
import math
import shutil
from ctypes import byref, c_double, c_int64, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from ascend.tools import stand_in

FLOAT, FLOAT16, BOOL, ND = 0, 1, 12, 2
_TYPES = {"float32": FLOAT, "float16": FLOAT16, "int32": 3, "bfloat16": 27}
TO_DEVICE, TO_HOST = 1, 2


def as_cann(folder):
    """The staged library under CANN's name, so that the modules do not take it for their own."""
    staged, name = stand_in().with_name("libacl_standin.so"), b"libascendcl.so\0\0\0"
    (folder / "libascendcl.so").write_bytes(staged.read_bytes().replace(staged.name.encode(), name))
    return folder / "libascendcl.so"


def _integers(values):
    return (c_int64 * len(values))(*values)


class Acl:
    """Each has a copy of the library, and so a state of its own. Calls return their codes."""

    def __init__(self, library):
        self._library = ctypes.CDLL(shutil.copy(library, Path.cwd()))
        self._library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        for name in ("aclCreateTensor", "aclCreateTensorList"):
            getattr(self._library, name).restype = c_void_p

    def __getattr__(self, name):
        function = getattr(self._library, name)
        return lambda *values: function(*(c_int64(v) if type(v) is int else v for v in values))

    def message(self):
        return (self.aclGetRecentErrMsg() or b"").decode()

    def _made(self, function, *arguments):
        handle = c_void_p()
        assert function(byref(handle), *arguments) == 0, self.message()
        return handle.value

    def stream(self):
        return self._made(self.aclrtCreateStream)

    def memory(self, size, contents=b""):
        address = self._made(self.aclrtMalloc, size, 0)
        assert self.aclrtMemcpy(address, size, contents, len(contents), TO_DEVICE) == 0
        return address

    def read(self, address, size):
        into = ctypes.create_string_buffer(size)
        assert self.aclrtMemcpy(into, size, address, size, TO_HOST) == 0
        return into.raw

    def tensor(self, address, shape, dtype=FLOAT16, strides=None, storage=None):
        strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        sizes = (_integers(shape), len(shape))
        stored = (_integers([storage]), 1) if storage else sizes
        return self.aclCreateTensor(*sizes, dtype, _integers(strides), 0, ND, *stored, address)

    def list_of(self, *tensors):
        return self.aclCreateTensorList(_integers(tensors), len(tensors))

    def run(self, name, *arguments):
        """The first error of an operator. Arrays, each the start of its base, are read back."""
        placed = []

        def in_c(given):
            if isinstance(given, list):
                return self.list_of(*map(in_c, given))
            if not isinstance(given, np.ndarray):
                return c_double(given) if isinstance(given, float) else given
            whole = given if given.base is None else given.base
            placed.append((whole, address := self.memory(whole.nbytes, whole.tobytes())))
            strides = [step // given.itemsize for step in given.strides]
            return self.tensor(address, given.shape, _TYPES[given.dtype.name], strides, whole.size)

        size, executor, stream = c_uint64(), c_void_p(), self.stream()
        plan, launch = getattr(self, f"{name}GetWorkspaceSize"), getattr(self, name)
        status = plan(*map(in_c, arguments), byref(size), byref(executor))
        status = status or launch(self.memory(size.value), size, executor, stream)
        status = status or self.aclrtSynchronizeStream(stream)
        for whole, address in placed:
            whole.flat = np.frombuffer(self.read(address, whole.nbytes), whole.dtype)
        return status


class Attention:
    """A right call of the operator, in which a test changes one thing."""

    SHAPE, BYTES = (1, 2, 3, 16), 192
    ONES = b"\x00\x3c" * 96

    def __init__(self, acl):
        self.acl, self.stream = acl, acl.stream()
        self.inputs, self.output = acl.memory(self.BYTES, self.ONES), acl.memory(self.BYTES)
        self.query, self.member = (acl.tensor(self.inputs, self.SHAPE) for _ in range(2))
        self.key = self.value = acl.list_of(self.member)
        self.out = acl.tensor(self.output, self.SHAPE)
        self.mask, self.heads, self.layout, self.sparse_mode, self.precision = (
            None,
            2,
            b"BNSD",
            0,
            0,
        )
        self.size, self.executor = c_uint64(), c_void_p()

    def plan(self):
        return self.acl.aclnnFusedInferAttentionScoreV2GetWorkspaceSize(
            *(self.query, self.key, self.value, None, self.mask, *[None] * 19),
            *(self.heads, c_double(0.25), 2**31 - 1, 2**31 - 1, self.layout, 0),
            *(self.sparse_mode, self.precision, 0, 0, 0, 0, 0),
            *(self.out, None, byref(self.size), byref(self.executor)),
        )

    def launch(self, lacking=0):
        size = self.size.value - lacking
        return self.acl.aclnnFusedInferAttentionScoreV2(
            self.acl.memory(size), size, self.executor, self.stream
        )

    def sync(self):
        return self.acl.aclrtSynchronizeStream(self.stream)
