"""--hsaco and --kernel: an attention kernel in an AMD code object."""

import argparse
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import DeviceError, UsageError
from kernelproof.impls import hip
from kernelproof.impls.base import AnyCase, Placement, Subject
from kernelproof.impls.code_object import OUR_NAMES, TAG, CodeObject, kernel_for
from kernelproof.impls.gpu import visible_gpus
from kernelproof.sim import amd, preload

_LARGEST_FILE = 1 << 30


class ForeignKernel(CodeObject):
    is_ours = False

    def __init__(self, args: argparse.Namespace, image: bytes) -> None:
        placement = Placement(_arguments.place(args), args.devices)
        visible = visible_gpus("hip", placement, hip.ADVICE)
        super().__init__(
            args.hsaco.absolute(), args.kernel, "libamdhip64.so" if visible else amd.RUNTIMES[0]
        )
        self.name = f"{self.path.name}:{self.kernel}"
        self.devices = tuple(visible) or placement.devices or (0,)
        self._is_picked = _picks_cases(args)
        self._environment, self._flags = hip.runtime_path(), ["--on", "hardware"]
        if not visible:
            self._simulate(args.arch[0] if args.arch else amd.chip_for(image), args.prebuilt)

    def _simulate(self, chip: str, prebuilt: Path | None) -> None:
        if chip not in amd.CHIPS:
            raise DeviceError(
                f"{chip} needs its device: the simulator runs {' and '.join(amd.CHIPS)}"
            )
        if prebuilt and not any(prebuilt.glob("sim-*")) and any(prebuilt.parent.glob("sim-*")):
            prebuilt = prebuilt.parent
        self.notice = f"{self.name} runs on the simulator, not on a GPU."
        self._environment = preload.environment(
            self.runtime_name, max(self.devices) + 1, prebuilt=prebuilt
        )
        self._environment["KERNELPROOF_SIM_ARCH"] = chip
        self._flags = ["--on", "sim", "--arch", chip]
        self._flags += ["--prebuilt", str(prebuilt.absolute())] if prebuilt else []

    def own_cases(self, cases: list[AnyCase]) -> list[AnyCase]:
        fitting = super().own_cases(cases)
        if self._is_picked:
            return fitting
        if not OUR_NAMES.fullmatch(self.kernel):
            raise UsageError(
                f"{self.kernel} is built for one head size, group and mask, which its name does "
                "not tell. Pick its cases with --only, such as `--only fmha_mha` for head size 64 "
                f"with no groups and no mask. `kernelproof list --cases --only {TAG}` has more."
            )
        return [case for case in fitting if kernel_for(case) == self.kernel]

    def replay_flags(self) -> list[str]:
        return [
            "--backend",
            "hip",
            "--hsaco",
            str(self.path),
            "--kernel",
            self.kernel,
            *self._flags,
        ]

    def worker_environment(self) -> dict[str, str]:
        return self._environment


def _picks_cases(args: argparse.Namespace) -> bool:
    """`replay` has no --only, as it names its case."""
    return bool(getattr(args, "only", True) or getattr(args, "failed", False))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "someone else's AMD code object, with the arguments of fmha_fwd_mfma.hsaco"
    parser.add_argument("--hsaco", type=_arguments.path, metavar="FILE", help=about)
    parser.add_argument("--kernel", metavar="NAME", help="with --hsaco: which of its kernels")


def _read(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"--hsaco {path} is not a file of at most 1 GiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read --hsaco {path}: {error.strerror}") from error


def subjects(args: argparse.Namespace) -> list[Subject]:
    if not args.hsaco and not args.kernel:
        return []
    if not args.hsaco or not args.kernel:
        raise UsageError("--hsaco and --kernel go together")
    if args.backend not in (None, "hip") or len(args.arch) > 1:
        raise UsageError("--hsaco runs on the hip back end, and on one --arch")
    image = _read(args.hsaco)
    if not amd.is_amd_code(image):
        raise UsageError(
            f"--hsaco {args.hsaco} is not an AMD code object: it is no ELF file and no bundle"
        )
    return [ForeignKernel(args, image)]
