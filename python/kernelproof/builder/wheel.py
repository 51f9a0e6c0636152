"""Runs scikit-build-core, in a process of its own whose output goes to a log."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.trees import cmake_tree, only_builder
from kernelproof.errors import BuildError
from kernelproof.files import write_whole

_BUILD = (
    "import json, sys; from scikit_build_core.build import build_wheel; "
    "build_wheel(sys.argv[1], json.loads(sys.argv[2]))"
)
_ERROR = re.compile(
    r"\b(error|fatal)\b[^:/]{0,12}:|^CMake Error|undefined reference|multiple definition"
    r"|\bld: cannot|\w+Error: |Killed|No space left"
)


def _search_path() -> str:
    """PATH with this environment's programs, which may include cmake and ninja."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def check_build_tools() -> None:
    modules = {"scikit-build-core": "scikit_build_core", "pybind11": "pybind11"}
    absent = [name for name, module in modules.items() if not importlib.util.find_spec(module)]
    if not shutil.which("cmake", path=_search_path()):
        absent.append("cmake")
    if not any(shutil.which(name, path=_search_path()) for name in ("ninja", "make")):
        absent.append("ninja")
    if absent:
        raise MissingToolchainError(
            f"build tools are missing. Run `pip install {' '.join(absent)}`."
        )
    includes = (sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY"))
    if not any(Path(folder, "Python.h").exists() for folder in includes):
        raise MissingToolchainError(
            f"{sys.executable} has no Python.h. Install python3-dev (Debian) or python3-devel."
        )


def first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for number, line in enumerate(lines):
        if _ERROR.search(line):
            # CMake says where on one line, and what on the next.
            return " ".join(lines[number : number + 2]) if line.endswith(":") else line
    return lines[-1] if lines else "the build printed nothing"


def build_wheel(root: Path, recipe: Recipe, into: Path) -> Path:
    import pybind11

    tree, bindings = cmake_tree(root, recipe.target, recipe), cmake_tree(root, "bindings")
    if not (bindings / "CMakeCache.txt").exists():  # emptied since this tree configured them
        shutil.rmtree(tree / "bindings-prefix/src/bindings-stamp", ignore_errors=True)
    defines = {
        "KP_BACKEND": recipe.backend,
        "KP_TARGET": recipe.target,
        "KP_ARCH": recipe.arch,
        "KP_BINDINGS_DIR": str(bindings),
        "pybind11_DIR": pybind11.get_cmake_dir(),
        **recipe.defines,
    }
    return _run(root, tree, defines, into)


def pack(root: Path, prebuilt: Path, targets: Sequence[str], folder: Path) -> Path:
    """Writes a wheel with these staged targets, byte for byte. Nothing is compiled."""
    check_build_tools()
    defines = {"KP_PREBUILT": str(prebuilt.absolute()), "KP_PACK": ";".join(targets)}
    with only_builder(root), tempfile.TemporaryDirectory() as scratch:
        shutil.rmtree(root / "build/wheel", ignore_errors=True)
        wheel = _run(root, root / "build/wheel", defines, Path(scratch))
        write_whole(folder / wheel.name, wheel.read_bytes())
    return folder / wheel.name


def _run(root: Path, tree: Path, defines: dict[str, str], into: Path) -> Path:
    settings = {
        "build-dir": str(tree.relative_to(root)),  # a template, so the root's braces stay out
        **{f"cmake.define.{name}": value for name, value in defines.items()},
    }
    jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0)))}
    log = tree.with_name(f"{tree.name}.log")
    with log.open("w") as output:
        status = subprocess.run(
            [sys.executable, "-c", _BUILD, into, json.dumps(settings)],
            cwd=root,
            env={**jobs, **os.environ, "PATH": _search_path(), "NO_COLOR": "1", "LANGUAGE": "C"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            check=False,
        ).returncode
    if status:
        raise BuildError(f"{first_error(log.read_text(errors='replace'))} (see {log})")
    return next(into.glob("*.whl"))
