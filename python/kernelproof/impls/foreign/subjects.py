"""What `--impl` names. Its code is only ever loaded in a worker."""

import importlib
import importlib.util
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernelproof.device.base import Device
from kernelproof.device.host import Host
from kernelproof.device.witnessed import Witnessed
from kernelproof.errors import UsageError
from kernelproof.files import import_file
from kernelproof.impls.base import Impl, RanOn, Subject
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.prebuilt.target import load_module
from kernelproof.sim import control
from kernelproof.sim.witness import Testimony, witnessing

LIBRARIES = ("torch", "vllm", "ixformer")

# Other people's checks are also asserts and TORCH_CHECKs, which raise the last two.
_REFUSALS = (ValueError, TypeError, IndexError, AssertionError, RuntimeError)


def device_for(arrays: object, device: object) -> Device:
    if arrays not in ("torch", "numpy"):
        raise UsageError(f"ARRAYS is {arrays!r}, expected 'torch' or 'numpy'")
    if arrays == "numpy":
        if str(device) != "cpu":
            raise UsageError(f"numpy arrays cannot be on the device {device!r}")
        return Host()
    if importlib.util.find_spec("torch") is None:
        raise UsageError(
            'torch is not installed. A file that sets ARRAYS = "numpy" is verified without it.'
        )
    from kernelproof.impls.foreign.tensors import Tensors

    return Tensors(device)


def foreign_impl(
    device: Device,
    names: Mapping[str, Any],
    ran_on: RanOn = "hardware",
    loading: Testimony | None = None,
    **extra: Any,
) -> Impl:
    """`ran_on` holds for a case that launches nothing on a simulator."""
    functions: dict[str, Callable[..., Any]] = {n: v for n, v in names.items() if callable(v)}
    return Impl(Witnessed(device, loading), ran_on, functions, extra=extra, refusals=_REFUSALS)


class Foreign(Subject):
    is_ours = False
    contains_failures = True
    workers_per_device = min(len(os.sched_getaffinity(0)), 4)
    backend = "impl"

    def __init__(self, argument: str, name: str) -> None:
        self.argument, self.name = argument, name

    @abstractmethod
    def open(self, device: int) -> Impl: ...

    def replay_flags(self) -> list[str]:
        return ["--impl", self.argument]

    def worker_environment(self) -> dict[str, str]:
        # Spinning threads would starve the other workers.
        return {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive")}


def _sha256(path: Path) -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


class PythonFile(Foreign):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()), path.name)
        self._sha256 = _sha256(path)
        self._preloading: dict[str, str] = {}
        self._placing: list[str] = []

    def simulate(self, environment: dict[str, str], flags: list[str]) -> None:
        """Has the simulator take the place of the vendors' runtimes. `flags` ask for that again."""
        self._preloading, self._placing = environment, flags
        self.notice = f"{self.name}: its CUDA and HIP launches go to the simulator, not to a GPU."

    def open(self, device: int) -> Impl:
        with witnessing(loading := Testimony()):
            names = vars(import_file(Path(self.argument)))
        place = names.get("DEVICE", "cpu")
        if control.active() and str(place).startswith("cuda"):
            raise UsageError(
                f"{self.name} has DEVICE = {place!r}, and the simulator cannot run torch's own GPU "
                "kernels. Take arrays on the CPU and copy them, or run it on hardware."
            )
        loading.launched |= control.active()  # all that is known of a case that crashes
        return foreign_impl(device_for(names.get("ARRAYS", "torch"), place), names, loading=loading)

    def replay_flags(self) -> list[str]:
        return [*super().replay_flags(), *self._placing]

    def worker_environment(self) -> dict[str, str]:
        return super().worker_environment() | self._preloading

    def artifact_sha256(self, op: str) -> str:
        return self._sha256


class ModuleFolder(Foreign):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()), path.resolve().name)
        self._files = {file: _sha256(file) for file in sorted(path.absolute().glob("xllm_*.so"))}
        self._sha256: dict[str, str] = {}
        if not self._files:
            raise UsageError(f"{path} holds no xllm_*.so. Name one target's folder, or a .py file.")

    def open(self, device: int) -> Impl:
        device_for("torch", "cpu")  # a module that links to libtorch needs it loaded first
        import torch

        names: dict[str, Any] = {}
        for file, sha256 in self._files.items():
            own = vars(load_module(file))
            names |= own
            self._sha256 |= dict.fromkeys(own, sha256)
        backend = names.get("__backend__", "cuda" if torch.cuda.is_available() else "cpu")
        place = device_for("torch", "cpu" if backend == "cpu" else f"cuda:{device}")
        return foreign_impl(place, names, "hardware" if "__backend__" in names else "unknown")

    def artifact_sha256(self, op: str) -> str:
        return self._sha256.get(op, "")

    def fingerprint(self) -> str:
        return " ".join(self._files.values())


class Library(Foreign):
    """The module `<name>_ops` beside this one adapts it, in the form of a user's own file."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name)
        self.backend = name

    def open(self, device: int) -> Impl:
        for needed in (self.name, "torch"):
            if importlib.util.find_spec(needed) is None:
                return Impl(Host(), "unknown", {}, absence=f"{needed} is not installed")
        names = vars(importlib.import_module(f"{__package__}.{self.name}_ops"))
        return foreign_impl(device_for("torch", names["DEVICE"]), names, version=names["VERSION"])

    def artifact_sha256(self, op: str) -> str:
        return ""

    def fingerprint(self) -> str:
        """Installing another release writes this file anew."""
        found = importlib.util.find_spec(self.name)
        return str(Path(found.origin).stat().st_mtime_ns) if found and found.origin else ""
