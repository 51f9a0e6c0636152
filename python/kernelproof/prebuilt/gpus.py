"""The GPUs of this host, as their driver lists them. As a script, this prints a Survey."""

import ast
import ctypes
import os
import re
import shutil
import subprocess
import sys
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

_NO_DEVICE, _STUB_LIBRARY = 100, 34
_CAPABILITY_ATTRIBUTES = (75, 76)  # major, minor
_PROBE_SECONDS = 120
_COREX_ARCHS = {"70": "ivcore10", "71": "ivcore11", "80": "ivcore20", "81": "ivcore30"}
_FIRST_DRIVERS = {12: 525, 13: 580}

# What a host has if it is meant to have that vendor's device.
_NODES = {"cuda": ("nvidiactl", "nvidia[0-9]*", "iluvatar[0-9]*"), "hip": ("kfd",)}
_TOOLS = {"cuda": ("nvidia-smi", "ixsmi"), "hip": ("amd-smi", "rocm-smi")}

Release = tuple[int, int]  # of CUDA


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str  # sm_90, gfx942, ivcore11; "" for a chip that is not known
    driver: Release | None = None  # the newest that NVIDIA's driver knows


@dataclass(frozen=True)
class Survey:
    gpus: list[Gpu]
    cause: str = ""  # why there are none
    is_broken: bool = False  # a driver is there, and it does not work
    driver: Release | None = None  # as for a Gpu, and known even if none is visible


def named(release: Release) -> str:
    return f"CUDA {release[0]}.{release[1]}"


def driver_lacks(driver: Release | None, release: Release, as_ptx: bool = False) -> str:
    """Why the driver cannot run that release's machine code, or its PTX; "" if it can."""
    if driver is None or release <= driver or (release[0] == driver[0] and not as_ptx):
        return ""
    first = release[0] > driver[0] and _FIRST_DRIVERS.get(release[0])
    needed = f"driver {first} or later" if first else "a newer driver"
    return f"it needs {needed}, and this host's is for {named(driver)}"


class _DriverError(Exception):
    """Its arguments are a Survey's `cause` and `is_broken`."""


def _load(*names: str) -> ctypes.CDLL:
    for name in names:
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            if not re.match(rf"{re.escape(name)}: .*No such file", str(error)):
                raise _DriverError(f"cannot load the driver: {error}", True) from error
            continue
        if hasattr(library, "kernelproof_sim_take_findings"):
            raise _DriverError(f"the simulator stands in for {name}", False)
        return library
    raise _DriverError(f"the loader finds no {names[0]}", False)


def _call(driver: ctypes.CDLL, name: str, *arguments: object) -> None:
    if status := driver[name](*arguments):
        known = {_NO_DEVICE: " (no device is visible)", _STUB_LIBRARY: " (the driver is a stub)"}
        cause = f"{name} returned {status}{known.get(status) or _error_name(driver, status)}"
        raise _DriverError(cause, status not in known)


def _error_name(driver: ctypes.CDLL, status: int) -> str:
    name = ctypes.c_char_p()
    if hasattr(driver, "cuGetErrorName"):
        driver.cuGetErrorName(status, ctypes.byref(name))
    return f" ({name.value.decode(errors='replace')})" if name.value else ""


def _cuda_gpus(driver: ctypes.CDLL, release: Release | None) -> list[Gpu]:
    number, text = ctypes.c_int(), ctypes.create_string_buffer(256)
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGetCount", ctypes.byref(number))
    gpus = []
    for index in range(number.value):
        device, capability = ctypes.c_int(), ""
        _call(driver, "cuDeviceGet", ctypes.byref(device), index)
        _call(driver, "cuDeviceGetName", text, len(text), device)
        for attribute in _CAPABILITY_ATTRIBUTES:
            _call(driver, "cuDeviceGetAttribute", ctypes.byref(number), attribute, device)
            capability += str(number.value)
        name = text.value.decode(errors="replace")
        if "iluvatar" in name.lower():
            gpus.append(Gpu(name, _COREX_ARCHS.get(capability, "")))
        else:
            gpus.append(Gpu(name, f"sm_{capability}", release))
    return gpus


def _release_of(driver: ctypes.CDLL) -> Release | None:
    version = ctypes.c_int()
    if hasattr(driver, "cuDriverGetVersion"):
        driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _hip_gpus() -> list[Gpu]:
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
    names = ["libamdhip64.so", *(f"libamdhip64.so.{major}" for major in (7, 6, 5))]
    runtime = _load(*names, *(str(rocm / name) for name in names))
    count = ctypes.c_int()
    _call(runtime, "hipGetDeviceCount", ctypes.byref(count))
    gpus = []
    for index in range(count.value):
        # The struct's layout changes between releases. It starts with the name in all of them.
        properties = ctypes.create_string_buffer(8192)
        _call(runtime, "hipGetDeviceProperties", properties, index)
        arch = re.search(rb"gfx[0-9a-f]+", properties.raw[256:])
        gpus.append(
            Gpu(properties.value.decode(errors="replace"), arch[0].decode() if arch else "")
        )
    return gpus


def survey_here(backend: str) -> Survey:
    """Starts the driver in this process, which is right where the process uses the GPU anyway."""
    release = None
    try:
        if backend == "cuda":
            driver = _load("libcuda.so.1")
            release = _release_of(driver)
        gpus = _cuda_gpus(driver, release) if backend == "cuda" else _hip_gpus()
    except _DriverError as error:
        return Survey([], error.args[0], error.args[1], release)
    except AttributeError as error:
        return Survey([], f"the driver is incomplete: {error}", True, release)
    return Survey(gpus, "" if gpus else "the driver lists no device", False, release)


@cache
def survey(backend: str) -> Survey:
    """Asks in a process of its own, as a broken driver may crash or hang."""
    command = [sys.executable, "-I", __file__, backend]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS, check=False)
        gpus, *rest = ast.literal_eval(done.stdout.splitlines()[-1].decode())
    except subprocess.TimeoutExpired:
        return Survey([], f"the driver did not answer in {_PROBE_SECONDS} s", True)
    except (IndexError, ValueError, TypeError, SyntaxError):
        return Survey([], f"the driver crashed as it started (status {done.returncode})", True)
    return Survey([Gpu(*gpu) for gpu in gpus], *rest)


def signs_of_device(backend: str) -> list[str]:
    """The vendor's device nodes and driver tools that this host has."""
    nodes = [str(path) for pattern in _NODES[backend] for path in Path("/dev").glob(pattern)]
    return sorted(nodes) + [path for tool in _TOOLS[backend] if (path := shutil.which(tool))]


if __name__ == "__main__":
    print("\n" + ascii(astuple(survey_here(sys.argv[1]))))
