"""Where staged targets are looked for."""

import os
import re
import shutil
import sys
from pathlib import Path

from kernelproof.errors import BuildError
from kernelproof.prebuilt import host
from kernelproof.prebuilt.manifest import FILE_NAME
from kernelproof.prebuilt.target import Target

PACKAGE = Path(__file__).resolve().parents[1]
_TOOLKITS = Path("/usr/local")

# Each back end, with what its targets' names begin with.
PREFIXES = {
    "cpu": ("cpu-",),
    "cuda": ("cuda-", "corex-"),
    "hip": ("rocm-",),
    "npu": ("ascend-",),
    "sim": ("sim-",),
}
BACKENDS = tuple(backend for backend in PREFIXES if backend != "sim")


def checkout() -> Path | None:
    """The source tree that is the current folder, or else the one that this package runs from."""
    for root in (Path.cwd(), PACKAGE.parents[1]):
        if (root / "csrc/bindings").is_dir() and (root / "python/kernelproof").is_dir():
            return root
    return None


def cuda_program_folders() -> list[str]:
    """CUDA_HOME, PATH, the usual folder, wheels, what `toolchain` installed, other toolkits."""
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    named = [*(f"{home}/bin" for home in homes), *os.get_exec_path(), f"{_TOOLKITS}/cuda/bin"]
    installed = [root / ".toolchains"] if (root := checkout()) else []
    packages = [*(folder / "cuda" for folder in installed), *map(Path, sys.path)]
    found = [path for each in packages for path in sorted(each.glob("nvidia/cu*/bin"))[::-1]]
    found += [path for folder in (*installed, _TOOLKITS) for path in _cuda_toolkits(folder)]
    return [*named, *map(str, found)]


def find_cuda_program(name: str, *likely: Path) -> str | None:
    """On PATH, else in a likely folder, else in any toolkit."""
    folders = [*os.get_exec_path(), *map(str, likely), *cuda_program_folders()]
    return shutil.which(name, path=os.pathsep.join(folders))


def _cuda_toolkits(folder: Path) -> list[Path]:
    """The programs' folder of each `cuda-<release>` in it. The newest come first."""
    found = folder.glob("cuda-[0-9]*/bin")
    return sorted(found, key=lambda p: [*map(int, re.findall(r"\d+", p.parent.name))], reverse=True)


def chosen_folder(prebuilt: Path | None = None) -> Path | None:
    """The folder that the user named, by flag or in the environment."""
    named = prebuilt or os.environ.get("KERNELPROOF_PREBUILT")
    return Path(named) if named else None


def search_folders(prebuilt: Path | None = None) -> list[Path]:
    if chosen := chosen_folder(prebuilt):
        if not chosen.is_dir():
            raise BuildError(f"{chosen} is not a folder: expected `prebuilt` or one target in it")
        return [chosen]
    root, installed = checkout(), PACKAGE / "staged"
    if root is None:
        return [installed]
    return [root / "prebuilt", installed] if installed.is_dir() else [root / "prebuilt"]


def backend_of(name: str) -> str | None:
    return next((backend for backend, starts in PREFIXES.items() if name.startswith(starts)), None)


def target_folders(folder: Path) -> list[Path]:
    """`folder` itself if it is a target, else the folders in it that may be."""
    if (folder / FILE_NAME).exists() or any(folder.glob("xllm_*.so")):
        return [folder]
    return [
        path
        for path in sorted(folder.glob("[!.]*"))
        if path.is_dir() and (backend_of(path.name) or (path / FILE_NAME).exists())
    ]


def staged_targets(backend: str, prebuilt: Path | None = None) -> list[Target]:
    """The back end's targets in the first folder that has any. They are not yet checked."""
    for folder in search_folders(prebuilt):
        targets = []
        for path in target_folders(folder):
            try:
                targets.append(Target.at(path))
            except BuildError:
                # One back end's damaged folder does not stand in the way of another.
                if backend_of(path.name) in (backend, None):
                    raise
        if found := [target for target in targets if target.manifest.backend == backend]:
            # A folder shared by several kinds of host holds targets for each.
            return [target for target in found if target.manifest.cpu == host.cpu()] or found
    return []


def nothing_staged(what: str, prebuilt: Path | None, arch: str | None = None) -> BuildError:
    places = " or ".join(str(folder) for folder in search_folders(prebuilt))
    command = f"nox -s build -- --arch {arch}" if arch else "nox -s build"
    return BuildError(f"no {what} is staged in {places}. Run `{command}` in a checkout.")


def find_targets(
    backend: str, archs: tuple[str, ...] = (), prebuilt: Path | None = None
) -> list[Target]:
    """At least one target, and one for each of `archs`. They are not yet checked."""
    targets = staged_targets(backend, prebuilt)
    if not targets:
        raise nothing_staged(f"{backend} build", prebuilt)
    staged = [target.manifest.arch for target in targets]
    for arch in archs:
        if arch not in staged:
            what = f"{backend} build for {arch} (only {', '.join(staged)})"
            raise nothing_staged(what, prebuilt, arch)
    return [target for target in targets if not archs or target.manifest.arch in archs]


def find_target(backend: str, prebuilt: Path | None = None) -> Target:
    """The back end's first target, checked."""
    return find_targets(backend, prebuilt=prebuilt)[0].check()
