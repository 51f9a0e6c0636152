"""--exe and --hsaco: a program with test_aclnn's protocol, and a kernel in an AMD code object."""

import os
from pathlib import Path

from kernelproof.errors import DeviceError, UsageError, trying_to
from kernelproof.impls import hip, npu
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.code_object import OUR_NAMES, TAG, CodeObject, kernel_for
from kernelproof.impls.gpu import ON_SIMULATOR, visible_gpus
from kernelproof.impls.program import FEATURES, Program
from kernelproof.sim import amd, preload
from kernelproof.specs.case import Case

_LARGEST_FILE = 1 << 30


def programs(choice: Choice) -> list[Subject]:
    if not choice.exe:
        if choice.exe_features:
            raise UsageError("--exe-features needs --exe")
        return []
    path, backend = choice.exe.absolute(), choice.backend or "npu"
    if not os.path.isfile(path):
        raise UsageError(f"--exe {choice.exe} is not a file")
    if not os.access(path, os.R_OK | os.X_OK):
        raise UsageError(f"--exe {choice.exe} cannot be read and run. Try `chmod +rx` on it.")
    subject = Program(path, backend)
    subject.is_ours, subject.features = False, _features(choice.exe_features)
    subject.flags = ["--backend", backend, "--exe", str(path)]
    subject.flags += ["--exe-features", ",".join(subject.features)] if subject.features else []
    if backend == "hip":
        subject.program_environment = _place_on_amd(subject, path.read_bytes(), choice)
    else:
        count = len(npu.visible_devices()) if backend == "npu" and not choice.devices else 1
        subject.devices = choice.devices or tuple(range(count or 1))
    return [subject]


def _features(words: tuple[str, ...]) -> tuple[str, ...]:
    names = [word.upper().replace("-", "_") for word in words]
    for word, name in zip(words, names, strict=True):
        if name not in (*FEATURES, "ALL"):
            raise UsageError(f"--exe-features {word!r}: expected all, or {', '.join(FEATURES)}")
    return tuple(feature for feature in FEATURES if feature in names or "ALL" in names)


class _ForeignKernel(CodeObject):
    is_ours = False

    def __init__(self, path: Path, kernel: str, image: bytes, choice: Choice) -> None:
        super().__init__(path, kernel, "libamdhip64.so")
        self.flags = ["--backend", "hip", "--hsaco", str(path), "--kernel", kernel]
        self.environment = _place_on_amd(self, image, choice)
        if self.notice:
            self.runtime_name = amd.RUNTIMES[0]
        self._are_cases_picked = choice.are_cases_picked

    def own_cases(self, cases: list[Case]) -> list[Case]:
        fitting = super().own_cases(cases)
        if self._are_cases_picked:
            return fitting
        if not OUR_NAMES.fullmatch(self.kernel):
            raise UsageError(
                f"{self.kernel} is built for one head size, group and mask, which its name does "
                "not tell. Pick its cases with --only, such as `--only fmha_mha` for head size 64 "
                f"with no groups and no mask. `kernelproof list --cases --only {TAG}` has more."
            )
        return [case for case in fitting if kernel_for(case) == self.kernel]


def code_objects(choice: Choice) -> list[Subject]:
    path = choice.hsaco
    if not path and not choice.kernel:
        return []
    if not path or not choice.kernel:
        raise UsageError("--hsaco and --kernel go together")
    if choice.backend not in (None, "hip") or len(choice.arch) > 1:
        raise UsageError("--hsaco runs on the hip back end, and on one --arch")
    with trying_to(f"read --hsaco {path}"):
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"--hsaco {path} is not a file of at most 1 GiB")
        image = path.read_bytes()
    if not amd.is_amd_code(image):
        what = "it is no ELF file and no bundle"
        raise UsageError(f"--hsaco {path} is not an AMD code object: {what}")
    return [_ForeignKernel(path.absolute(), choice.kernel, image, choice)]


def _place_on_amd(subject: Subject, image: bytes, choice: Choice) -> dict[str, str]:
    """Puts it on the visible devices, or else on a simulated chip. Returns the variables for that.

    Without --arch, the chip is one that the image has code for.
    """
    if visible := visible_gpus("hip", choice):
        subject.devices, subject.flags = tuple(visible), [*subject.flags, "--on", "hardware"]
        return hip.runtime_path()
    chip, prebuilt = choice.arch[0] if choice.arch else amd.chip_for(image), choice.prebuilt
    if chip not in amd.CHIPS:
        raise DeviceError(f"{chip} needs its device: {hip.SIMULATED_CHIPS}")
    if prebuilt and not any(prebuilt.glob("sim-*")) and any(prebuilt.parent.glob("sim-*")):
        prebuilt = prebuilt.parent
    subject.devices, subject.notice = choice.devices or (0,), f"{subject.name} {ON_SIMULATOR}"
    subject.is_simulated = True
    subject.flags = [*subject.flags, "--on", "sim", "--arch", chip]
    subject.flags += ["--prebuilt", str(prebuilt.absolute())] if prebuilt else []
    variables = preload.environment(amd.RUNTIMES, max(subject.devices) + 1, prebuilt=prebuilt)
    return variables | {"KERNELPROOF_SIM_ARCH": chip}
