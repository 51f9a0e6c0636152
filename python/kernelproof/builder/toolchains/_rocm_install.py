"""Puts a HIP compiler together from conda-forge and Debian, without root.

It mixes versions, so it is for building and simulating. A host with a device has its own ROCm.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError
from kernelproof.errors import trying_to

_RUNTIME = (6, 3, 42134)
_CONDA_PACKAGES = (
    "clang-22",
    "clang-tools=22",
    "lld=22",
    "llvm-tools=22",
    "hip-runtime-amd=6.3.3",
    "rocm-device-libs=6.4.3",
)
# conda-forge has no HIP headers, and those before 5.7 do not compile with this clang.
_HEADERS, _OLDEST_HEADERS, _DEBIAN_WITH_HEADERS = "libamdhip64-dev", (5, 7), "trixie"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"

_HIPCC = """\
#!/bin/sh
# Takes the place of ROCm's hipcc, for the clang in ../packages.
root=$(dirname "$(dirname "$(readlink -f "$0")")")
lanes=64 arch=--offload-arch=gfx950
for argument; do
  shift
  case $argument in
    --offload-arch=gfx1???*) lanes=32 arch= ;;
    --offload-arch=*) arch= ;;
    --version) echo "HIP version: @VERSION@" ;;
  esac
  case $argument in
    --genco) set -- "$@" --cuda-device-only ;;
    -*) set -- "$@" "$argument" ;;
    *.hip | *.cu | *.cpp | *.cc) set -- "$@" -x hip "$argument" -x none ;;
    *) set -- "$@" "$argument" ;;
  esac
done
exec "$root/packages/bin/clang++-22" -Wno-unused-command-line-argument -O3 $arch \\
  --rocm-path="$root" -D__AMDGCN_WAVEFRONT_SIZE=$lanes "$@" \\
  -L"$root/lib" -lamdhip64 -Wl,--allow-shlib-undefined
"""


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    with trying_to(f"run {command[0]}", kind=MissingToolchainError):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        last_lines = " ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
        raise MissingToolchainError(f"{Path(command[0]).name} failed: {last_lines}")
    return done.stdout


def _debian_sources(scratch: Path) -> list[str]:
    """Options with which apt reads a later Debian, and leaves the system's own lists alone."""
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirror = next((uri for uri in listed.split() if uri.rstrip("/").endswith("/debian")), None)
    if mirror is None:
        raise MissingToolchainError(
            f"apt offers no {_HEADERS} 5.7 or later, and knows no Debian mirror. Install ROCm."
        )
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(
        f"deb [signed-by={_DEBIAN_KEYS}] {mirror} {_DEBIAN_WITH_HEADERS} main\n"
    )
    options = [
        f"-oDir::Etc::sourcelist={scratch}/sources.list",
        "-oDir::Etc::sourceparts=-",
        f"-oDir::State::lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
        "-oAcquire::Languages=none",
    ]
    _run("apt-get", *options, "update")
    return options


def _fetch_headers(into: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        offered = re.search(r"Candidate: (\d+)\.(\d+)", _run("apt-cache", "policy", _HEADERS))
        recent = offered and (int(offered[1]), int(offered[2])) >= _OLDEST_HEADERS
        options = [] if recent else _debian_sources(scratch)
        _run("apt-get", *options, "download", _HEADERS, cwd=scratch)
        _run("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch / "unpacked")
        shutil.copytree(scratch / "unpacked/usr/include/hip", into)


def _lay_out_as_rocm(folder: Path) -> None:
    # Only the runtime is linked in, so that programs get the host's libstdc++ and not conda's.
    (folder / "lib").mkdir()
    for name in ("libamdhip64.so", f"libamdhip64.so.{_RUNTIME[0]}"):
        (folder / "lib" / name).symlink_to(f"../packages/lib/{name}")
    (folder / "amdgcn").symlink_to("packages/lib/amdgcn")
    (folder / "share/hip").mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), _RUNTIME, strict=True)
    (folder / "share/hip/version").write_text("".join(f"HIP_VERSION_{n}={v}\n" for n, v in parts))

    # Last, as it marks the installation as whole.
    hipcc = folder / "bin/hipcc"
    hipcc.parent.mkdir()
    hipcc.write_text(_HIPCC.replace("@VERSION@", ".".join(map(str, _RUNTIME))))
    hipcc.chmod(0o755)


def install(folder: Path, archs: tuple[str, ...]) -> None:
    """One compiler serves every architecture."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None or not shutil.which("apt-get"):
        raise MissingToolchainError(
            "installing a HIP compiler needs apt and one of micromamba, mamba or conda. "
            "Install the one that is missing, or ROCm itself."
        )
    shutil.rmtree(folder, ignore_errors=True)  # what an interrupted installation left
    _fetch_headers(folder / "include/hip")
    channel = ("--override-channels", "--channel", "conda-forge")
    _run(conda, "create", "--yes", "--prefix", folder / "packages", *channel, *_CONDA_PACKAGES)
    _lay_out_as_rocm(folder)
