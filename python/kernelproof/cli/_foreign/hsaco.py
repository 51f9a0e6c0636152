"""--hsaco and --kernel: an attention kernel in an AMD code object."""

import argparse
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.impls.base import AnyCase, Placement, Subject
from kernelproof.impls.code_object import OUR_NAMES, TAG, CodeObject, kernel_for
from kernelproof.impls.hip_foreign import venue_for
from kernelproof.sim import amd

_LARGEST_FILE = 1 << 30


class ForeignKernel(CodeObject):
    is_ours = False

    def __init__(self, args: argparse.Namespace, image: bytes) -> None:
        placement = Placement(_arguments.place(args), args.devices)
        self._venue = venue_for(image, placement, "".join(args.arch), args.prebuilt)
        runtime = amd.RUNTIMES[0] if self._venue.is_simulated else "libamdhip64.so"
        super().__init__(args.hsaco.absolute(), args.kernel, runtime)
        self.name = f"{self.path.name}:{self.kernel}"
        self.devices, self.notice = self._venue.devices, self._venue.notice(self.name)
        self._is_picked = _picks_cases(args)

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
        own = ["--backend", "hip", "--hsaco", str(self.path), "--kernel", self.kernel]
        return own + self._venue.replay_flags

    def worker_environment(self) -> dict[str, str]:
        return self._venue.environment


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
