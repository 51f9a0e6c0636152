"""Triton, Inductor, CuPy and Numba on the simulator."""

import functools
import importlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import native, origin
from .caches import keep_apart

FIRST_CONFIG_VARIABLE = "KERNELPROOF_SIM_FIRST_CONFIG"
_NO_MEASUREMENT = 1000.0  # milliseconds, as events give


def _run_once(
    fn: Callable[[], object],
    warmup: object = None,
    rep: object = None,
    grad_to_none: object = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """In place of Triton's timing loop, whose further turns would check nothing more."""
    fn()
    importlib.import_module("triton").runtime.driver.active.get_device_interface().synchronize()
    native.note(b"do_bench ran its function once and gave 1000 ms, which is no measurement")
    if quantiles is not None and len(quantiles) > 1:
        return [_NO_MEASUREMENT] * len(quantiles)
    return [_NO_MEASUREMENT] if quantiles is None and return_mode == "all" else _NO_MEASUREMENT


def _stop_at_the_first_config(autotuner: Any) -> None:
    """The first that fits the chip, that is: Triton gives the others an infinite time."""
    bench, prune = autotuner._bench, autotuner.prune_configs

    def prune_configs(self: Any, *arguments: object) -> Any:
        self._has_run_a_config = False
        return prune(self, *arguments)

    def bench_until_one_runs(self: Any, *arguments: object, **keywords: object) -> Any:
        if getattr(self, "_has_run_a_config", False):
            native.note(b"--first-config left some of the autotuner's configurations unchecked")
            return [float("inf")] * 3
        times = bench(self, *arguments, **keywords)
        self._has_run_a_config = times[0] != float("inf")
        return times

    autotuner.prune_configs, autotuner._bench = prune_configs, bench_until_one_runs


def fit_triton(triton: Any) -> None:
    keep_apart("TRITON_CACHE_DIR")
    os.environ["TRITON_LIBCUDA_PATH"] = str(native.path().parent)
    os.environ["TRITON_DISABLE_LINE_INFO"] = "0"  # a cubin without it carries no PTX
    triton.testing.do_bench = functools.wraps(triton.testing.do_bench)(_run_once)
    in_graph = triton.testing.do_bench_cudagraph
    triton.testing.do_bench_cudagraph = functools.wraps(in_graph)(
        lambda fn, *rest, **options: _run_once(fn, None, *rest, **options)
    )
    autotuner = triton.runtime.autotuner.Autotuner
    # A stored choice would leave the other configurations unchecked in a second run.
    autotuner.check_disk_cache = lambda self, key, configs, benchmark: bool(benchmark())
    if os.environ.get(FIRST_CONFIG_VARIABLE):
        _stop_at_the_first_config(autotuner)


def fit_inductor(compile_fx: Any) -> None:
    """Its graphs only save time, and do so by rewinding the caching allocator."""
    compile_fx.cudagraphify = lambda model, *_, **__: model


def fit_pathfinder(_: object) -> None:
    """It looks for headers beside the runtime that it loads, which is now the simulator."""
    nvcc = shutil.which("nvcc")
    for root in [*([Path(nvcc).resolve().parents[1]] if nvcc else []), Path("/usr/local/cuda")]:
        if "CUDA_HOME" not in os.environ and (root / "include/cuda_runtime.h").exists():
            os.environ.setdefault("CUDA_PATH", str(root))


def fit_cupy(cupy: Any) -> None:
    """Its pool would hide the end of each array, and the end of its life."""
    keep_apart("CUPY_CACHE_DIR")
    streams: dict[int, int] = {}  # by address
    release = native.free_tensor  # an array may outlive this module

    def allocate(size: int, device: int) -> int:
        stream = cupy.cuda.get_current_stream().ptr
        address: int = native.try_to_allocate(size, device, stream) or 0
        if size and not address:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0)
        streams[address] = stream
        return address

    def free(address: int, device: int) -> None:
        release(address, 0, device, streams.pop(address, None))

    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, free).malloc)
    origin.fit()


def fit_numba(decorators: Any) -> None:
    """Has `cuda.jit` give source lines, unless the program says otherwise."""
    jit = decorators.jit

    @functools.wraps(jit)
    def jit_with_lines(*arguments: object, **options: object) -> object:
        return jit(*arguments, **{"lineinfo": not options.get("debug")} | options)

    decorators.jit = jit_with_lines
