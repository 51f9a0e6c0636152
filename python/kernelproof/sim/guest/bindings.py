"""NVIDIA's Python bindings, and so CuPy, link a runtime in and leave it no symbols."""

import ctypes
from types import ModuleType

from . import native, origin

_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def fit(module: ModuleType) -> None:
    """Other modules reach that runtime through this one's table of C functions."""
    calls = module.__pyx_capi__
    is_12 = "_cudaGetDeviceProperties_v2" in calls or "_cudaStreamGetCaptureInfo_v2" in calls
    runtime = ctypes.CDLL(str(native.path().with_name(f"libcudart.so.{12 if is_12 else 13}")))
    suffixes = ("_ptds", "_ptsz", "") if module.__name__.endswith("_ptds") else ("",)
    for name, capsule in calls.items():
        if not name.startswith("_cuda"):
            continue
        found = (getattr(runtime, name[1:] + suffix, None) for suffix in suffixes)
        newer = native.library.kernelproof_sim_unknown_call
        _set_pointer(capsule, ctypes.cast(next(filter(None, found), newer), ctypes.c_void_p))
    origin.fit()
