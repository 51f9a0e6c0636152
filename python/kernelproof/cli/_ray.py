"""--ray: which files go to the cluster, and how a node finds its subjects among them."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelproof.cli import _arguments, _foreign
from kernelproof.cli._subjects import subjects_of
from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.prebuilt.find import find_targets, staged_targets
from kernelproof.verify.workers.cluster import Cluster
from kernelproof.verify.workers.shipment import Shipment

# The flags that name someone else's kernels, and the back end whose devices each asks Ray for.
_FOREIGN = {"exe": "npu", "hsaco": "hip", "impl": "cpu"}
_PREBUILT = Path("prebuilt")


def join(args: argparse.Namespace) -> Cluster:
    if args.devices:
        raise UsageError("--devices does not go with --ray, which assigns the devices itself")
    if args.impl and args.on == "sim":
        raise UsageError("--impl with --on sim does not go with --ray. Split the run with --shard.")
    return Cluster(args.ray)


def foreign_subjects(cluster: Cluster, args: argparse.Namespace) -> list[Subject]:
    backends = [backend for flag, backend in _FOREIGN.items() if getattr(args, flag, None)]
    return _subjects(cluster, args.backend or backends[0], args, []) if backends else []


def staged_subjects(cluster: Cluster, backend: str, args: argparse.Namespace) -> list[Subject]:
    targets = find_targets(backend, tuple(args.arch), args.prebuilt)
    for target in targets:
        target.check_files()
    return _subjects(cluster, backend, args, [target.path for target in targets])


def _subjects(
    cluster: Cluster, backend: str, args: argparse.Namespace, targets: list[Path]
) -> list[Subject]:
    if backend in ("cuda", "hip"):
        folder = targets[0].parent if targets else args.prebuilt
        targets = targets + [target.path for target in staged_targets("sim", folder)]
    places = {target: _PREBUILT / target.name for target in targets}

    flags = {**vars(args), "on": "auto" if args.impl else _arguments.place(args), "run": None}
    files = [_file(value) for flag in (*_FOREIGN, "spec") for value in _values(flags.get(flag))]
    for number, file in enumerate(filter(None, files)):
        places.setdefault(file, Path(str(number), file.name))
    find = _Finder(backend, flags, Path.cwd())
    return cluster.subjects(backend, Shipment(places), find, flags["on"] == "sim")


def _values(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _file(value: str | Path) -> Path | None:
    """None for a word such as `torch`."""
    return Path(value).absolute() if os.path.exists(value) else None  # noqa: PTH110


@dataclass(frozen=True)
class _Finder:
    """Runs on a node, with the flags changed to name the files that were sent."""

    backend: str
    flags: dict[str, Any]
    home: Path

    def __call__(self, shipment: Shipment) -> list[Subject]:
        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [moved(each) for each in value]
            is_sent = value and self.home / value in shipment.places
            return type(value)(shipment.here(self.home / value)) if is_sent else value

        args = argparse.Namespace(**self.flags)
        for flag in _FOREIGN:
            setattr(args, flag, moved(self.flags.get(flag)))
        args.prebuilt = shipment.root / _PREBUILT
        args.prebuilt.mkdir(exist_ok=True)
        os.environ["KERNELPROOF_PREBUILT"] = str(args.prebuilt)
        return _foreign.subjects(args) or subjects_of(self.backend, args)
