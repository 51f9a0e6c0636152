"""A stand-in for what the modules use of CuPy, over the verifier's GPUs.

As in CuPy, an array has no array namespace or exchange API, and on ROCm no CUDA array interface.
`empty` and `get_current_stream` go by the current device, which a `Device` sets as a context.
"""

from types import SimpleNamespace

import numpy as np

from kernelproof.numerics.formats import BY_LIBRARY_NAME

gpus = {}  # by index; each one's stream is the current one there
entered = [0]


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        entered.append(self.id)
        return self

    def __exit__(self, kind, error, traceback):
        entered.pop()


def get_current_stream():
    return SimpleNamespace(ptr=gpus[entered[-1]].stream)


cuda = SimpleNamespace(Device=Device, get_current_stream=get_current_stream)


class ndarray:
    def __init__(self, held):
        self.held, self.shape, self.dtype = held, held.shape, np.dtype(held.element.numpy)
        self.device = Device(held.__dlpack_device__()[1])

    def __dlpack_device__(self):
        return self.held.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream in (-1, get_current_stream().ptr), "CuPy would make that stream wait"
        return self.held.__dlpack__()

    @property
    def __cuda_array_interface__(self):
        if self.__dlpack_device__()[0] == 10:
            raise AttributeError("not on ROCm")
        return self.held.__cuda_array_interface__ | {"stream": get_current_stream().ptr or 1}


def empty(shape, dtype=float, order="C"):
    return ndarray(gpus[entered[-1]].empty(shape, BY_LIBRARY_NAME[np.dtype(dtype).name]))
