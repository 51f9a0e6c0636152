"""What `--impl` names, whose code is only ever loaded in a worker, and all others' subjects."""

import ast
import atexit
import importlib.util
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from os.path import exists, isfile
from pathlib import Path
from typing import Any

from kernelproof.catalog import peers_in
from kernelproof.device.base import Device
from kernelproof.device.host import Host
from kernelproof.device.witnessed import Witnessed
from kernelproof.errors import BuildError, DeviceError, UsageError, trying_to
from kernelproof.files import import_file
from kernelproof.impls import npu
from kernelproof.impls.base import CORES, Impl, Subject, users_variables
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.binaries import code_objects, programs
from kernelproof.prebuilt.elf import Elf
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.prebuilt.target import load_module
from kernelproof.row import NoAnswerError, RanOn
from kernelproof.sim import control, preload, takeover
from kernelproof.sim.witness import Testimony, witnessing
from kernelproof.specs.case import Case
from kernelproof.specs.peers import load_library, torch_device
from kernelproof.specs.reference import Reference

LIBRARIES = ("torch", "vllm", "ixformer")
_OF_A_GPU = re.compile(r"(?i)(?<![a-z])(cuda|triton)(?![a-z])")
_ON_ANY_NPU = re.compile(rb"""(?m)^DEVICE\b[^=\n]*=\s*(torch\.device\()?["']npu["']""")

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
) -> Impl:
    """`ran_on` holds for a case that launches nothing on a simulator."""
    functions: dict[str, Callable[..., Any]] = {n: v for n, v in names.items() if callable(v)}
    return Impl(Witnessed(device, loading), ran_on, functions, refusals=_REFUSALS)


class Foreign(Subject):
    """Its own code decides, case by case, whether it runs on a simulator."""

    is_ours = False
    contains_failures = True
    workers_per_device = min(CORES, 4)
    backend = "impl"

    def __init__(self, argument: str, name: str) -> None:
        self.argument, self.name, self.flags = argument, name, ["--impl", argument]
        # Spinning threads would starve the other workers.
        self.environment = {"OMP_WAIT_POLICY": "passive"} | users_variables("OMP_WAIT_POLICY")

    def is_for_a_gpu(self) -> bool:
        """As far as can be told without running it."""
        return False

    def is_for_an_npu(self) -> bool:
        """Then each NPU gets a worker, and `open` chooses its own."""
        return False

    def own_cases(self, cases: list[Case]) -> list[Case]:
        return npu.with_narrow_arguments(cases) if self.is_for_an_npu() else cases

    def place(self, choice: Choice) -> None:
        """Has the simulator take the place of the vendors' runtimes, if it is wanted or needed."""
        self.must_simulate, flags = choice.on == "sim", ["--on", "sim"]
        if not control.is_inherited():  # under `kernelproof sim`, the workers inherit its simulator
            if choice.place == "hardware" or (choice.place == "auto" and not self._needs_it()):
                return
            try:
                devices = max(*self.devices, 1) + 1
                variables = preload.for_any_program(devices, prebuilt=choice.prebuilt)
            except BuildError:
                if self.must_simulate:
                    raise
                return
            flags = flags if choice.place == "sim" else []  # with it, CPU kernels are refused
            flags += ["--prebuilt", str(choice.prebuilt.absolute())] if choice.prebuilt else []
            chips = control.chips(choice.prebuilt)
            for chip in [it for it in choice.arch if it in (*chips, *chips.values())][:1]:
                variables[preload.CHIP_VARIABLE] = chip
                flags += ["--arch", chip]
            self.environment = {**self.environment, **variables}
        self.flags = [*self.flags, *flags]
        self.is_simulated = True
        self.notice = f"{self.name}: its CUDA and HIP launches go to the simulator, not to a GPU."

    def _needs_it(self) -> bool:
        is_interpreted = os.environ.get("TRITON_INTERPRET", "0") not in ("", "0")
        if is_interpreted or not self.is_for_a_gpu():
            return False
        return bool(takeover.cuda_of_torch()) and takeover.lacks_a_gpu()


class InProcess(Foreign):
    """Functions of this process. No flag names them, and no worker can load them."""

    def __init__(self, name: str, impl: Impl) -> None:
        self.name, self._impl = name, impl

    def open(self, device: int) -> Impl:
        return self._impl


def _sha256(path: Path) -> str:
    with trying_to(f"read {path}"):
        return sha256_of(path)


def _names_a_gpu(path: Path) -> bool:
    """In its code, or its JSON. A file that turns Triton's interpreter on needs none."""
    if not path.is_file():  # its loader will say so
        return False
    with trying_to(f"read {path}"):
        source = path.read_bytes()
    try:
        text = ast.unparse(ast.parse(source))  # without its comments
    except (SyntaxError, ValueError):  # the worker will say so
        return False
    return bool(_OF_A_GPU.search(text)) and "TRITON_INTERPRET" not in text


def _sets_device_to_npu(path: Path) -> bool:
    """A number after it, as in "npu:3", keeps the file on that device."""
    with trying_to(f"read {path}"):
        return path.suffix == ".py" and bool(_ON_ANY_NPU.search(path.read_bytes()))


def _use_npu(device: int) -> None:
    """Makes it torch's current one, for the tensors that a file makes as it is imported."""
    device_for("torch", f"npu:{device}")


class PythonFile(Foreign):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()), path.name)
        self.sha256 = _sha256(path)

    def is_for_a_gpu(self) -> bool:
        return _names_a_gpu(Path(self.argument))

    def is_for_an_npu(self) -> bool:
        return _sets_device_to_npu(Path(self.argument))

    def open(self, device: int) -> Impl:
        if self.is_for_an_npu():
            _use_npu(device)
        with witnessing(loading := Testimony()):
            names = vars(import_file(Path(self.argument)))
        return self._impl_on(names.get("DEVICE", "cpu"), names, loading)

    def _impl_on(self, place: object, names: Mapping[str, Any], loading: Testimony) -> Impl:
        loading.launched |= control.active()  # all that is known of a case that crashes
        return foreign_impl(device_for(names.get("ARRAYS", "torch"), place), names, loading=loading)


class Candidate(PythonFile):
    """One kernel, for the op that a user's reference describes."""

    workers_per_device = 1  # it may compile itself as it loads, and may be timed

    def __init__(self, path: Path, reference: Reference) -> None:
        if path.suffix not in (".py", ".json") or not isfile(path):
            raise UsageError(
                f"--impl {path}: with --reference, expected a .py file or a solution's .json file"
            )
        super().__init__(path)
        self.reference = reference
        self.scratch = _folder_for_this_run()

    def is_for_a_gpu(self) -> bool:
        file = self.reference.file
        return super().is_for_a_gpu() or (file.suffix == ".py" and _names_a_gpu(file))

    def own_cases(self, cases: list[Case]) -> list[Case]:
        return cases  # the reference may share the name of an op of ours

    def open(self, device: int) -> Impl:
        from kernelproof.matching.files.formats import spec_for
        from kernelproof.matching.files.judged import Judged

        assert self.scratch is not None
        if self.is_for_an_npu():
            _use_npu(device)
        spec = spec_for(self.reference)
        try:
            with witnessing(loading := Testimony()):
                kernel = Judged(spec, Path(self.argument), self.scratch)
        except NoAnswerError as error:
            return Impl(Host(), "unknown", {}, failure=(error.status, str(error)))
        impl = self._impl_on(spec.device, {spec.op: kernel.function}, loading)
        if not self.reference.is_timed:
            return impl
        if control.active() and str(spec.device) != "cpu":
            raise UsageError("--traces records times, and the simulator has none. Leave it out.")
        return replace(impl, measure=lambda case: impl.device.run(lambda: kernel.timed(case)))


class ModuleFolder(Foreign):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()), path.resolve().name)
        self._files = {file: _sha256(file) for file in sorted(path.absolute().glob("xllm_*.so"))}
        self._sha256: dict[str, str] = {}
        if not self._files:
            raise UsageError(f"{path} holds no xllm_*.so. Name one target's folder, or a .py file.")

    def is_for_a_gpu(self) -> bool:
        return any(".nv_fatbin" in Elf.at(file).sections() for file in self._files)

    def is_for_an_npu(self) -> bool:
        return isfile(Path(self.argument, npu.PROGRAM))

    def open(self, device: int) -> Impl:
        device_for("torch", "cpu")  # a module that links to libtorch needs it loaded first
        names: dict[str, Any] = {}
        for file, sha256 in self._files.items():
            own = vars(load_module(file))
            names |= own
            self._sha256 |= dict.fromkeys(own, sha256)
        backend = names.get("__backend__") or torch_device()
        kind = "npu" if backend == "npu" else "cuda"
        place = device_for("torch", "cpu" if backend == "cpu" else f"{kind}:{device}")
        return foreign_impl(place, names, "hardware" if "__backend__" in names else "unknown")

    def artifact_sha256(self, op: str) -> str:
        return self._sha256.get(op, "")

    def fingerprint(self) -> str:
        return " ".join(self._files.values())


class Library(Foreign):
    """Each op's `peers.py` adapts it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name)
        self.backend = name

    def is_for_an_npu(self) -> bool:
        has_plugin = self.name == "torch" and importlib.util.find_spec("torch_npu") is not None
        return has_plugin and bool(npu.sign_of_npu())

    def place(self, choice: Choice) -> None:
        if choice.on == "sim":
            raise UsageError(
                f"--on sim does not apply to --impl {self.name}: its kernels ship without PTX, "
                "so the simulator cannot run them."
            )

    def open(self, device: int) -> Impl:
        for needed in (self.name, "torch"):
            if importlib.util.find_spec(needed) is None:
                return Impl(Host(), "unknown", {}, absence=f"{needed} is not installed")
        place, version = load_library(self.name)
        place = f"npu:{device}" if self.is_for_an_npu() else place
        impl = foreign_impl(device_for("torch", place), peers_in(self.name))
        return replace(impl, extra={"version": version})

    def fingerprint(self) -> str:
        """Installing another release writes this file anew."""
        found = importlib.util.find_spec(self.name)
        return str(Path(found.origin).stat().st_mtime_ns) if found and found.origin else ""


def foreign_subjects(choice: Choice) -> list[Subject]:
    """Empty if the choice is of staged targets."""
    return [*programs(choice), *code_objects(choice), *_callables(choice)]


def _callables(choice: Choice) -> list[Foreign]:
    words = [word for text in choice.impl for word in ([text] if exists(text) else text.split(","))]
    found: list[Foreign]
    if choice.reference:
        found = [Candidate(Path(word), choice.reference) for word in words]
    else:
        found = [_named(word) for word in words]
    if len({subject.argument for subject in found}) < len(found):
        raise UsageError("--impl names the same kernels twice")
    names = Counter(subject.name for subject in found)
    for subject in found:
        subject.name = subject.argument if names[subject.name] > 1 else subject.name
        if subject.is_for_an_npu():
            _spread_over_npus(subject, choice)
            continue
        if choice.devices and not isinstance(subject, ModuleFolder):
            raise UsageError(
                f"--devices does not apply to {subject.name}, which has its own DEVICE"
            )
        subject.devices = choice.devices or subject.devices
        subject.place(choice)
    for subject in found[1:]:
        subject.compares_with = found[0]
    if len(found) > 1:
        found[0].keeps_outputs_in = _folder_for_this_run()
    return found


def _spread_over_npus(subject: Foreign, choice: Choice) -> None:
    if choice.on == "sim":
        raise UsageError(f"--on sim does not apply to {subject.name}: torch_npu needs a real NPU")
    if not (count := len(npu.visible_devices())):
        raise DeviceError(f"{subject.name} is for an NPU, and this host has none")
    if absent := [device for device in choice.devices if device >= count]:
        raise DeviceError(f"there is no npu device {absent[0]}: {count} visible")
    subject.devices, subject.workers_per_device = choice.devices or tuple(range(count)), 1


def _folder_for_this_run() -> Path:
    with trying_to("make a temporary folder"):
        folder = Path(tempfile.mkdtemp(prefix="kernelproof-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _named(word: str) -> Foreign:
    if word in LIBRARIES:
        return Library(word)
    if not exists(word):
        known = ", ".join(LIBRARIES)
        raise UsageError(f"--impl {word!r} is no file, no folder and none of {known}")
    if Path(word).is_dir():
        return ModuleFolder(Path(word))
    if not (word.endswith(".py") and Path(word).is_file()):
        raise UsageError(f"--impl {word}: expected a .py file, or the folder of the xllm_*.so")
    return PythonFile(Path(word))
