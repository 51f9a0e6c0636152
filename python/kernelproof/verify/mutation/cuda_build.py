"""Compiles a copy of the CUDA source with every planted bug in it, as one library."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.builder.toolchains import toolchain
from kernelproof.builder.wheel import first_error
from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import checkout
from kernelproof.verify.mutation.cuda_bugs import EDITS, Edit

_BINDINGS = "build/bindings/libbindings.a"

# The bugs are tried in fp16 alone, with one head size on matrix instructions. Leaving out the
# other instantiations takes most of the time to compile.
_LEFT_OUT = {
    "elements.h": r"(?<=return) body\((float|BFloat)\{\}\)",
    "attention/tiled.h": r"if \(is\((?!64, 64).*",
    "kernels/attention.cu": r"if \(p.dtype == Float::bf16\).*",
}

_PRELUDE = """
#include <cuda_runtime.h>
static __constant__ int planted_bug;
void enrol(int (*plant)(int));
static const bool enrolled = (enrol([](int bug) -> int {
  return cudaMemcpyToSymbol(planted_bug, &bug, sizeof bug);
}), true);
"""
_SWITCH = """
static int (*planters[64])(int), count;
void enrol(int (*plant)(int)) { planters[count++] = plant; }
extern "C" __attribute__((visibility("default"))) int plant_bug(int bug) {
  int status = 0;
  for (int i = 0; i < count && !status; ++i) status = planters[i](bug);
  return status;
}
"""


def number_of(edit: Edit) -> int:
    """0 is the source as it ships."""
    return EDITS.index(edit) + 1


def family_of(op: str, root: Path) -> str:
    bindings = (root / "csrc/bindings").glob("xllm_*.cpp")
    return next(path.stem[5:] for path in bindings if f'"{op}"' in path.read_text("utf-8"))


@cache
def _settings() -> dict[str, str]:
    return toolchain("cuda").recipes(("sm_80",))[0].defines


def runtime() -> Path:
    return Path(_settings()["KP_GPU_RUNTIME"])


def built_checkout() -> Path:
    """Raises MissingToolchainError, with the reason, where the bugs cannot be compiled."""
    root = checkout()
    if root is None:
        raise MissingToolchainError("they need the sources, which only a checkout has")
    _settings()
    if not (root / _BINDINGS).exists():
        raise MissingToolchainError("they need `kernelproof build --backend cuda` to have run")
    return root


def misfits(root: Path) -> list[Edit]:
    """Those whose text the source no longer has exactly once, as after a change to a kernel."""
    files = {edit: root / "csrc/gpu" / edit.file for edit in EDITS}
    texts = {edit: file.read_text("utf-8") if file.exists() else "" for edit, file in files.items()}
    return [edit for edit in EDITS if texts[edit].count(edit.right) != 1]


def plant(root: Path, edits: Sequence[Edit], folder: Path) -> Path:
    """A copy of csrc/gpu that holds the bugs."""
    without_bf16 = shutil.ignore_patterns("*_bf16.cu")
    gpu = Path(shutil.copytree(root / "csrc/gpu", folder / "gpu", ignore=without_bf16))
    for file, pattern in _LEFT_OUT.items():
        (gpu / file).write_text(re.sub(pattern, "", (gpu / file).read_text("utf-8")), "utf-8")
    for edit in edits:
        wrong = edit.wrong.replace("BUG", f"(planted_bug == {number_of(edit)})")
        _replace(gpu / edit.file, edit.right, wrong)
    return gpu


def build(root: Path, edits: Sequence[Edit], folder: Path) -> Path:
    """PTX only, since the simulator runs it."""
    nvcc = _settings()["KP_GPU_COMPILER"]
    flags = _settings()["KP_GPU_FLAGS"].split(";")[2:]  # without the machine code
    gpu = plant(root, edits, folder)
    (folder / "prelude.h").write_text(_PRELUDE)

    families = sorted({family_of(edit.op, root) for edit in edits})
    sources = [gpu / "launch.cu", *(p for f in families for p in gpu.glob(f"kernels/{f}*.cu"))]
    compile_ = [nvcc, *flags, "-std=c++17", "-DKP_ARCH=sm_80", f"-I{folder}", f"-I{root / 'csrc'}"]
    commands = [[*compile_, "-include", "prelude.h", "-c", s, "-o", f"{s.stem}.o"] for s in sources]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda command: _run(command, folder), commands))

    (folder / "switch.cpp").write_text(_SWITCH)
    library, modules = folder / "mutants.so", [f"-Wl,-u,PyInit_xllm_{name}" for name in families]
    objects = [f"{source.stem}.o" for source in sources]
    link = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-o", library.name, *modules]
    _run([*link, "switch.cpp", *objects, root / _BINDINGS, runtime()], folder)
    return library


def _replace(path: Path, old: str, new: str) -> None:
    text = path.read_text("utf-8")
    if text.count(old) != 1:
        raise BuildError(f"two planted bugs overlap in {path.name}, at {old!r}")
    path.write_text(text.replace(old, new), "utf-8")


def _run(command: Sequence[str | Path], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"the planted bugs do not compile: {first_error(done.stderr)}")
