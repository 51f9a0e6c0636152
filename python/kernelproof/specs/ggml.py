"""llama.cpp's CPU kernels, as a peer: one graph of ggml's, on copies of torch tensors.

It needs `libggml-cpu.so` where the loader finds it, as with LD_LIBRARY_PATH.
"""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p
from functools import cache, partial
from typing import Any

from kernelproof.specs.workload import Call

_TYPES = {"torch.float32": 0, "torch.float16": 1, "torch.int32": 26, "torch.bfloat16": 30}
_ROOM_FOR_GRAPH = 1 << 20


class _Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("is_only_measured", c_bool))


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libggml-cpu.so")
    except OSError as error:
        raise ImportError(f"llama.cpp is not to be had: {error}") from error


def _call(name: str, *arguments: Any) -> c_void_p:
    function = _library()[f"ggml_{name}"]
    function.restype = c_void_p
    return c_void_p(function(*(c_float(a) if isinstance(a, float) else a for a in arguments)))


class Graph:
    def __init__(self, like: Any, room: int) -> None:
        """`room` is the bytes of all its tensors, the results too."""
        if like.is_cuda:
            raise NotImplementedError("only its CPU kernels are called")
        self._context = _call("init", _Memory(room + _ROOM_FOR_GRAPH, None, False))
        self._backend = _call("backend_cpu_init")
        weakref.finalize(self, _call, "free", self._context)
        weakref.finalize(self, _call, "backend_free", self._backend)

    def tensor(self, source: Any) -> c_void_p:
        source = source.contiguous()
        sizes = (c_int64 * source.ndim)(*reversed(source.shape))
        tensor = self.op("new_tensor", _TYPES[str(source.dtype)], source.ndim, sizes)
        ctypes.memmove(_call("get_data", tensor), source.data_ptr(), source.nbytes)
        return tensor

    def op(self, name: str, *arguments: Any) -> c_void_p:
        return _call(name, self._context, *arguments)

    def computing(self, result: c_void_p, shape: Sequence[int]) -> Call:
        """The call to time. It returns `result`, as an fp32 tensor of this shape."""
        import torch

        graph = self.op("new_graph")
        _call("build_forward_expand", graph, result)
        _call("backend_cpu_set_n_threads", self._backend, torch.get_num_threads())
        memory = (c_float * math.prod(shape)).from_address(_call("get_data", result).value or 0)
        view = torch.frombuffer(memory, dtype=torch.float32).view(*shape)
        return partial(self._compute, _library().ggml_backend_graph_compute, graph, view)

    def _compute(self, compute: Callable[..., int], graph: c_void_p, view: Any) -> Any:
        if status := compute(self._backend, graph):
            raise RuntimeError(f"ggml's graph ended with status {status}")
        view.owner = self  # of its memory
        return view
