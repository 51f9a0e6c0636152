"""Staged Ascend targets: their modules and test_aclnn, on CANN or on the stand-in."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from kernelproof.device.npu import CANN, SETTINGS, STAND_IN, Npu, started
from kernelproof.device.runtime import GpuError
from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls.base import Impl, Subject, users_variables
from kernelproof.impls.choice import Choice
from kernelproof.impls.program import Problem, Program, listed_devices
from kernelproof.impls.staged import StagedModules
from kernelproof.numerics.formats import BF16
from kernelproof.prebuilt.target import Target
from kernelproof.specs.case import AFTER_OTHER_DATA, Case

PROGRAM = "test_aclnn"
_ON_MODULES = "modules"  # the setting of a case that test_aclnn runs too
# The arguments that CANN takes only in a narrower type, by op.
_ROUNDED = {
    "attention": {"sink": BF16},
    "paged_attention": {"sink": BF16},
    "fused_recurrent_gated_delta_rule": {"q": BF16, "k": BF16, "beta": BF16},
    "chunk_gated_delta_rule": {"q": BF16, "k": BF16, "beta": BF16},
}
_SOURCE_CANN = "Source CANN's set_env.sh, and check the driver with `npu-smi info`."
_COUNT_DEVICES = """
import ctypes, sys
count = ctypes.c_uint32()
if code := ctypes.CDLL("libascendcl.so").aclrtGetDeviceCount(ctypes.byref(count)):
    sys.exit(f"aclrtGetDeviceCount failed with {code}")
print(count.value)
"""


class _NoSuchDeviceError(DeviceError):
    """CANN works, so neither set_env.sh nor the stand-in is the remedy."""


class Aclnn(Program):
    def __init__(self, target: Target, wanted: tuple[int, ...]) -> None:
        super().__init__(target.path / PROGRAM, "npu")
        self.target, self.name = target, target.name
        self.variables = users_variables("ACL_STANDIN_CHIP", "ACL_STANDIN_FAIL")
        if not os.access(self.path, os.X_OK):
            raise BuildError(f"{self.path} cannot be run. Try `chmod +x` on it.")
        chips = listed_devices(self.path)
        if not chips:
            raise DeviceError(f"{self.path} sees no device")
        for device in wanted:
            if device >= len(chips):
                raise _NoSuchDeviceError(
                    f"there is no npu device {device}: {self.name} sees {len(chips)}, and visible "
                    "devices are numbered from 0"
                )
        self.devices, self.chip = wanted or tuple(range(len(chips))), chips[0]
        self.ran_on = "stand-in" if self.chip.endswith("stand-in") else "hardware"
        place = "sim" if self.ran_on == "stand-in" else "hardware"
        self.flags = ["--backend", "npu", "--prebuilt", str(target.path), "--on", place]
        if self.ran_on == "stand-in":
            # Its devices share this host's cores, and it has fewer instruction sets.
            self.environment = {"OMP_WAIT_POLICY": "passive", "KERNELPROOF_CPU_ISA": ""}
            self.notice = (
                f"{self.name} runs on the ACL stand-in: this checks the calls of CANN and the "
                "pipeline, and no NPU."
            )

    def accepts(self, problem: Problem) -> bool:
        """The limits of CANN's operator."""
        p = problem
        fits = p.batch <= 65536 and p.heads <= 256 and p.heads <= 64 * p.kv_heads
        return fits and p.head_dim <= 512 and (p.q_len == 1 or p.head_dim % 16 == 0)


class AscendTarget(StagedModules):
    """test_aclnn runs the cases that its variables describe, and the modules run all the rest."""

    settings, wraps_a_vendor = SETTINGS, True

    def __init__(self, program: Aclnn) -> None:
        super().__init__(program.target)
        self._program, self.devices, self.flags = program, program.devices, [*program.flags]
        self.variables, self.environment = program.variables, program.environment
        self.notice = program.notice
        self.target.check_host()

    def open(self, device: int) -> Impl:
        functions, _ = self.load()
        second = next((other for other in self.devices if other != device), None)
        try:
            runtime = started(STAND_IN if STAND_IN in self.target.manifest.files else CANN)
            runtime.call("SetDevice", device)
            npu = Npu(runtime, device, second)
        except (OSError, GpuError) as error:
            raise DeviceError(f"{self.name} cannot use device {device}: {error}") from error
        return Impl(npu, npu.ran_on, functions, raises_on_bad_index=True)

    def fingerprint(self) -> str:
        files = self.target.manifest.files
        return " ".join(files.get(name, "") for name in (PROGRAM, STAND_IN))

    def _is_for_program(self, case: Case) -> bool:
        is_plain = case.setting in ("", AFTER_OTHER_DATA) and not case.words
        return is_plain and self._program.problem_of(case) is not None

    def own_cases(self, cases: list[Case]) -> list[Case]:
        """The modules repeat the program's cases too, but for the sweeps."""
        shared = [c for c in cases if self._is_for_program(c) and not c.setting]
        repeated = [case.within(_ON_MODULES) for case in shared if "full" in case.suites]
        return with_narrow_arguments(cases + repeated)

    def part_for(self, case: Case) -> Subject:
        if not self._is_for_program(case):
            return self
        program = self._program
        program.keeps_outputs_in, program.compares_with = self.keeps_outputs_in, self.compares_with
        return program


def with_narrow_arguments(cases: list[Case]) -> list[Case]:
    return [replace(c, rounded=_ROUNDED[c.op]) if c.op in _ROUNDED else c for c in cases]


def _whole(program: Aclnn) -> Subject:
    """An older target has no modules."""
    has_modules = any(name.startswith("xllm_") for name in program.target.manifest.files)
    return AscendTarget(program) if has_modules else program


def sign_of_npu() -> str:
    """What shows that this host is meant to have an NPU, or "" if nothing does."""
    signs = [*sorted(Path("/dev").glob("davinci*")), *Path("/usr/local/Ascend").glob("driver")]
    return str(signs[0]) if signs else shutil.which("npu-smi") or ""


def visible_devices() -> list[str]:
    """As CANN counts them, in a process of its own. Nothing need be staged."""
    if not (sign := sign_of_npu()):
        return []
    try:
        command = [sys.executable, "-I", "-c", _COUNT_DEVICES]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        if done.returncode == 0 and (count := int(done.stdout.split()[-1])):
            return [f"Ascend NPU {number}" for number in range(count)]
        cause = (done.stderr.strip().splitlines() or ["CANN counts no device"])[-1]
    except (subprocess.TimeoutExpired, ValueError, IndexError):
        cause = "CANN does not answer"
    raise DeviceError(f"this host has {sign}, but no NPU can be used: {cause}. {_SOURCE_CANN}")


def subjects(targets: list[Target], choice: Choice) -> list[Subject]:
    stand_ins = [target for target in targets if target.manifest.arch == "standin"]
    linked, cause = _usable([target for target in targets if target not in stand_ins], choice)
    if linked and choice.place != "sim":
        if choice.place == "hardware" or sign_of_npu():
            linked = [subject for subject in linked if subject.ran_on == "hardware"]
            cause = "the libraries that test_aclnn finds are the stand-in's"
        if linked:
            return [*map(_whole, linked)]

    if choice.place == "hardware":
        raise DeviceError(f"no NPU can be used: {cause}")
    if choice.place == "auto" and (sign := sign_of_npu()):
        raise DeviceError(
            f"this host has {sign}, but no NPU can be used: {cause}. To run the stand-in all the "
            "same, pass `--on sim`."
        )
    if not stand_ins and choice.place == "auto":
        raise DeviceError(f"no NPU can be used: {cause}. The stand-in is not staged either.")
    if not stand_ins:
        raise BuildError("the stand-in is not staged. Run `nox -s build -- --arch standin`.")
    return [_whole(Aclnn(target.check(), choice.devices)) for target in stand_ins]


def _usable(targets: list[Target], choice: Choice) -> tuple[list[Aclnn], str]:
    """The targets for CANN that see the devices, and why the last of the others does not."""
    usable, cause = [], "no test_aclnn for CANN is staged. Source set_env.sh, then `nox -s build`"
    for target in targets if choice.place != "sim" else []:
        try:
            usable.append(Aclnn(target, choice.devices))
        except _NoSuchDeviceError:
            raise
        except DeviceError as error:
            cause = f"{error}. {_SOURCE_CANN.rstrip('.')}"
    return usable, cause
