"""Makes the simulator torch's CUDA device: its allocator, its operators, and no vendor library."""

import ctypes
import os
from typing import Any

import torch

from .. import native, origin
from ..caches import keep_apart
from . import jobs, operators

_C: Any = torch._C
_POOLS = ("all", "small_pool", "large_pool")
_AMOUNTS = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_COUNTS = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")


def _tensor_bytes(device: int, reset: bool = False) -> tuple[int, int]:
    now_and_peak = (ctypes.c_uint64 * 2)()
    native.tensor_bytes(device, reset, now_and_peak)
    return now_and_peak[0], now_and_peak[1]


def _memory_statistics(device: int) -> dict[str, object]:
    """Nothing is cached, so what is reserved is what is allocated."""

    def figures(now: int = 0, peak: int = 0) -> dict[str, int]:
        return {"current": now, "peak": peak, "allocated": 0, "freed": 0}

    used = _tensor_bytes(device)
    return {
        **{
            name: {pool: figures(*used if pool == "all" else ()) for pool in _POOLS}
            for name in _AMOUNTS
        },
        **{name: {pool: figures() for pool in _POOLS} for name in _COUNTS},
        **{name: figures() for name in ("oversize_allocations", "oversize_segments")},
        **dict.fromkeys(("num_alloc_retries", "num_ooms", "max_split_size"), 0),
    }


def _replace_allocator() -> None:
    allocate, free = (
        native.address_of(f"kernelproof_sim_{it}_tensor") for it in ("allocate", "free")
    )
    allocator = _C._cuda_customAllocator(allocate, free)
    allocator.set_record_stream_fn(native.address_of("kernelproof_sim_record_stream"))
    _C._cuda_changeCurrentAllocator(allocator)
    # An allocator from outside has none of these.
    _C._cuda_memoryStats = _C._accelerator_getDeviceStats = _memory_statistics
    _C._cuda_resetPeakMemoryStats = _C._accelerator_resetPeakStats = _reset_peak
    _C._cuda_resetAccumulatedMemoryStats = _C._accelerator_resetAccumulatedStats = _ignore


def _reset_peak(device: int) -> None:
    _tensor_bytes(device, reset=True)


def _ignore(*_: object) -> None:
    pass


def _avoid_vendor_libraries() -> None:
    """Attention takes its mathematical form, whichever back end a program asks for."""
    for backend in ("flash", "mem_efficient", "cudnn", "math"):
        getattr(_C, f"_set_sdp_use_{backend}")(backend == "math")
        setattr(_C, f"_set_sdp_use_{backend}", _ignore)
    torch.backends.mha.set_fastpath_enabled(False)  # it would use nested tensors
    _C._set_cudnn_enabled(False)
    _C._set_cudnn_enabled = _ignore
    # On a host that has a GPU, NVML would count that.
    torch.cuda._device_count_nvml = lambda: -1
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


def _hide_from_dynamo() -> None:
    """It would take the code that stands for torch's kernels for a part of the program."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for entry in (*operators.ENTRY_POINTS, jobs.run_ticket, origin.describe):
        frames.set_code_exec_strategy(entry.__code__, skip)


def install() -> None:
    keep_apart("TORCHINDUCTOR_CACHE_DIR")
    _replace_allocator()
    _avoid_vendor_libraries()
    operators.register()
    _C._cuda_sleep = _ignore  # it holds a stream up, and here every stream is as late as it can be
    _hide_from_dynamo()
    origin.fit()
