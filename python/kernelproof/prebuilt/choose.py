"""Which of a back end's targets serves a device."""

import re

from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_targets
from kernelproof.prebuilt.gpus import Gpu, driver_lacks, survey_here
from kernelproof.prebuilt.target import Target


def capability(arch: str) -> int:
    """90 for sm_90 and sm_90a, and 0 for what is not NVIDIA's."""
    found = re.fullmatch(r"sm_(\d+)[af]?", arch)
    return int(found[1]) if found else 0


def runs_on(arch: str, gpu: Gpu) -> bool:
    if own := capability(gpu.arch):  # the driver compiles an older one's PTX, unless it ends in a
        return capability(arch) == own if arch.endswith("a") else 0 < capability(arch) <= own
    return arch == gpu.arch if gpu.arch else not capability(arch)


def _driver_lacks(target: Target, gpu: Gpu) -> str:
    found = gpu.driver and re.match(r"nvcc (\d+)\.(\d+)", target.manifest.compiler)
    if not found:
        return ""
    as_ptx = capability(target.manifest.arch) // 10 != capability(gpu.arch) // 10
    return driver_lacks(gpu.driver, (int(found[1]), int(found[2])), as_ptx)


def fitting(targets: list[Target], gpu: Gpu) -> list[Target]:
    """Those of the best architecture that can run on it, with its driver."""
    usable = [t for t in targets if runs_on(t.manifest.arch, gpu) and not _driver_lacks(t, gpu)]
    ranks = [(capability(t.manifest.arch), t.manifest.arch.endswith("a")) for t in usable]
    return [t for t, rank in zip(usable, ranks, strict=True) if rank == max(ranks)]


def none_fits(targets: list[Target], gpu: Gpu) -> BuildError:
    causes = {t.name: runs_on(t.manifest.arch, gpu) and _driver_lacks(t, gpu) for t in targets}
    names = ", ".join(f"{name} ({cause})" if cause else name for name, cause in causes.items())
    return BuildError(
        f"no staged target has code for the {gpu.name} ({gpu.arch or 'CoreX'}): there is {names}. "
        f"Run `nox -s build` on this host{gpu.arch and f', or with --arch {gpu.arch}'}."
    )


def target_for_device(backend: str, index: int) -> Target:
    targets = find_targets(backend)
    if backend == "npu":  # the stand-in knows no real device's memory
        return find_targets(backend, ("cann",))[0]
    gpus = [] if backend == "cpu" else survey_here(backend).gpus
    if index >= len(gpus):  # the CPU, or a simulator
        return targets[0]
    if fit := fitting(targets, gpus[index]):
        return fit[0]
    raise none_fits(targets, gpus[index])
