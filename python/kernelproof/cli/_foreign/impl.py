"""--impl: kernels that Python can call."""

import argparse
import atexit
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import BuildError, UsageError
from kernelproof.impls.base import Subject
from kernelproof.impls.foreign.subjects import LIBRARIES, Foreign, Library, ModuleFolder, PythonFile
from kernelproof.sim import amd, control, preload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--impl",
        action="append",
        default=[],
        metavar="|".join(["FILE.py", "DIR", *LIBRARIES]),
        help="someone else's kernels. Given again, each is also compared with the first",
    )


def subjects(args: argparse.Namespace) -> list[Subject]:
    words = [word for text in args.impl for word in ([text] if _exists(text) else text.split(","))]
    found = [_subject(word) for word in words]
    if len({subject.argument for subject in found}) < len(found):
        raise UsageError("--impl names the same kernels twice")
    names = Counter(subject.name for subject in found)
    for subject in found:
        subject.name = subject.argument if names[subject.name] > 1 else subject.name
        if args.devices and not isinstance(subject, ModuleFolder):
            raise UsageError(
                f"--devices does not apply to {subject.name}, which has its own DEVICE"
            )
        subject.devices = args.devices or subject.devices
        _place(subject, args)
    for subject in found[1:]:
        subject.compares_with = found[0]
    if len(found) > 1:
        found[0].keeps_outputs_in = Path(tempfile.mkdtemp(prefix="kernelproof-"))
        atexit.register(shutil.rmtree, found[0].keeps_outputs_in, ignore_errors=True)
    return [*found]


def _place(subject: Foreign, args: argparse.Namespace) -> None:
    """KERNELPROOF_ON=sim is a default for every command, so only the flag insists."""
    subject.must_simulate = args.on == "sim"
    if not isinstance(subject, PythonFile):
        if subject.must_simulate:
            raise UsageError(
                f"--on sim does not apply to --impl {subject.name}: it takes torch tensors, and "
                "the simulator cannot hold those. For a staged folder, use --prebuilt."
            )
    elif control.active():  # under `kernelproof sim`, whose simulator the workers inherit
        subject.simulate({}, ["--on", "sim"])
    elif _arguments.place(args) == "sim":
        try:
            variables = preload.environment(
                preload.CUDA_RUNTIMES + amd.RUNTIMES, prebuilt=args.prebuilt
            )
        except BuildError:
            if subject.must_simulate:
                raise
            return
        flags = [
            "--on",
            "sim",
            *(["--prebuilt", str(args.prebuilt.absolute())] if args.prebuilt else []),
        ]
        for chip in [arch for arch in args.arch if arch in amd.CHIPS][:1]:
            variables["KERNELPROOF_SIM_ARCH"] = chip
            flags += ["--arch", chip]
        subject.simulate(variables, flags)


def _exists(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path's raises for a name that is too long)


def _subject(word: str) -> Foreign:
    if word in LIBRARIES:
        return Library(word)
    if not _exists(word):
        raise UsageError(
            f"--impl {word!r} is no file, no folder and none of {', '.join(LIBRARIES)}"
        )
    if Path(word).is_dir():
        return ModuleFolder(Path(word))
    if not (word.endswith(".py") and Path(word).is_file()):
        raise UsageError(f"--impl {word}: expected a .py file, or the folder of the xllm_*.so")
    return PythonFile(Path(word))
