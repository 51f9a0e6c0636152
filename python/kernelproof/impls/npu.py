"""A staged test_aclnn: linked to CANN for a device, or to the stand-in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls.base import Placement, RanOn, Subject
from kernelproof.impls.program import Problem, Program
from kernelproof.impls.program_subject import ProgramSubject, listed_devices
from kernelproof.prebuilt.target import Target

STAND_IN_BANNER = "ACL stand-in:"

_PROGRAM = "test_aclnn"
_VARIABLES = ("ACL_STANDIN_CHIP", "ACL_STANDIN_FAIL")
_SOURCE_CANN = "Source CANN's set_env.sh, and check the driver with `npu-smi info`."
_COUNT_DEVICES = """
import ctypes, sys
count = ctypes.c_uint32()
if code := ctypes.CDLL("libascendcl.so").aclrtGetDeviceCount(ctypes.byref(count)):
    sys.exit(f"aclrtGetDeviceCount failed with {code}")
print(count.value)
"""


class Aclnn(ProgramSubject):
    backend = "npu"

    def __init__(self, target: Target, wanted: tuple[int, ...]) -> None:
        super().__init__(target.path / _PROGRAM)
        self.target, self.name = target, target.name
        if not os.access(self.path, os.X_OK):
            raise BuildError(f"{self.path} cannot be run. Try `chmod +x` on it.")
        chips = listed_devices(self.path)
        if not chips:
            raise DeviceError(f"{self.path} sees no device")
        for device in wanted:
            if device >= len(chips):
                raise DeviceError(
                    f"there is no npu device {device}: {self.name} sees {len(chips)}, and visible "
                    "devices are numbered from 0"
                )
        self.devices, self.chip = wanted or tuple(range(len(chips))), chips[0]
        self.ran_on = "stand-in" if self.chip.endswith("stand-in") else "hardware"
        if self.ran_on == "stand-in":
            self.notice = (
                f"{self.name} runs on the ACL stand-in: this checks test_aclnn and the pipeline, "
                "and no NPU."
            )

    def accepts(self, problem: Problem) -> bool:
        """The limits of CANN's operator."""
        p = problem
        fits = p.batch <= 65536 and p.heads <= 256 and p.heads <= 64 * p.kv_heads
        return fits and p.head_dim <= 512 and (p.q_len == 1 or p.head_dim % 16 == 0)

    def ran_on_after(self, program: Program) -> RanOn:
        return "stand-in" if STAND_IN_BANNER in program.said else self.ran_on

    def replay_flags(self) -> list[str]:
        place = "sim" if self.ran_on == "stand-in" else "hardware"
        return ["--backend", "npu", "--prebuilt", str(self.target.path), "--on", place]

    def replay_environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in _VARIABLES if name in os.environ}

    def worker_environment(self) -> dict[str, str]:
        """The stand-in's devices share this host's cores, and it has fewer instruction sets."""
        for_stand_in = {"OMP_WAIT_POLICY": "passive", "KERNELPROOF_CPU_ISA": ""}
        return for_stand_in if self.ran_on == "stand-in" else {}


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


def subjects(targets: list[Target], placement: Placement) -> list[Subject]:
    stand_ins = [target for target in targets if target.manifest.arch == "standin"]
    linked, cause = _usable([target for target in targets if target not in stand_ins], placement)
    if linked and placement.on != "sim":
        if placement.on == "hardware" or sign_of_npu():
            linked = [subject for subject in linked if subject.ran_on == "hardware"]
            cause = "the libraries that test_aclnn finds are the stand-in's"
        if linked:
            return [*linked]

    if placement.on == "hardware":
        raise DeviceError(f"no NPU can be used: {cause}")
    if placement.on == "auto" and (sign := sign_of_npu()):
        raise DeviceError(
            f"this host has {sign}, but no NPU can be used: {cause}. To run the stand-in all the "
            "same, pass `--on sim`."
        )
    if not stand_ins and placement.on == "auto":
        raise DeviceError(f"no NPU can be used: {cause}. The stand-in is not staged either.")
    if not stand_ins:
        raise BuildError("the stand-in is not staged. Run `nox -s build -- --arch standin`.")
    return [Aclnn(target.check(), placement.devices) for target in stand_ins]


def _usable(targets: list[Target], placement: Placement) -> tuple[list[Aclnn], str]:
    """The targets for CANN that see the devices, and why the last of the others does not."""
    usable, cause = [], "no test_aclnn for CANN is staged. Source set_env.sh, then `nox -s build`"
    for target in targets if placement.on != "sim" else []:
        try:
            usable.append(Aclnn(target, placement.devices))
        except DeviceError as error:
            cause = f"{error}. {_SOURCE_CANN.rstrip('.')}"
    return usable, cause
