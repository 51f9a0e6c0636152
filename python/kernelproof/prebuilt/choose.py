"""Which of a back end's targets serves a device."""

import re

from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_targets
from kernelproof.prebuilt.gpus import Gpu, survey_here
from kernelproof.prebuilt.target import Target


def _capability(arch: str) -> int:
    """90 for sm_90 and sm_90a, and 0 for what is not NVIDIA's."""
    found = re.fullmatch(r"sm_(\d+)[af]?", arch)
    return int(found[1]) if found else 0


def fitting(targets: list[Target], gpu: Gpu) -> list[Target]:
    """Those of the best architecture that can run on it."""
    if own := _capability(gpu.arch):  # the driver compiles the PTX of an older one
        usable = [t for t in targets if 0 < _capability(t.manifest.arch) <= own]
        best = max((_capability(t.manifest.arch) for t in usable), default=0)
        return [t for t in usable if _capability(t.manifest.arch) == best]
    if not gpu.arch:
        return [t for t in targets if not _capability(t.manifest.arch)]
    return [t for t in targets if t.manifest.arch == gpu.arch]


def none_fits(targets: list[Target], gpu: Gpu) -> BuildError:
    names = ", ".join(target.name for target in targets)
    return BuildError(
        f"no staged target has code for the {gpu.name} ({gpu.arch or 'CoreX'}): there is {names}. "
        f"Run `nox -s build` on this host{gpu.arch and f', or with --arch {gpu.arch}'}."
    )


def target_for_device(backend: str, index: int) -> Target:
    targets = find_targets(backend)
    gpus = [] if backend == "cpu" else survey_here(backend).gpus
    if index >= len(gpus):  # the CPU, or a simulator
        return targets[0]
    if fit := fitting(targets, gpus[index]):
        return fit[0]
    raise none_fits(targets, gpus[index])
