"""Runs scikit-build-core for one recipe, in a process of its own whose output goes to a log."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import asdict
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import host_compiler
from kernelproof.errors import BuildError

_BUILD = (
    "import json, sys; from scikit_build_core.build import build_wheel; "
    "build_wheel(sys.argv[1], json.loads(sys.argv[2]))"
)
_ERROR = re.compile(
    r"(error|fatal)\b[^:]{0,12}:|^CMake Error|undefined reference|\w+Error: |Killed|No space left"
)


class CompileError(BuildError):
    """The message is the compiler's first error."""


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


def _host_settings(root: Path) -> list[str]:
    """What CMake reads once and then keeps in its cache."""
    variables = [os.environ.get(name, "") for name in ("CXX", "CXXFLAGS", "LDFLAGS")]
    return [str(root), sys.prefix, sys.version, host_compiler(), *variables]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def settings_hash(root: Path, recipe: Recipe) -> str:
    """Covers all that decides a build but its sources."""
    return _digest([asdict(recipe), _host_settings(root)])


def _tree(path: Path, settings: str) -> Path:
    """A CMake tree, emptied if it was configured with other settings."""
    stamp = path / "kernelproof.settings"
    if not stamp.is_file() or stamp.read_text() != settings:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        stamp.write_text(settings)
    return path


def first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for number, line in enumerate(lines):
        if _ERROR.search(line):
            # CMake says where on one line, and what on the next.
            return " ".join(lines[number : number + 2]) if line.endswith(":") else line
    return lines[-1] if lines else "the build printed nothing"


def build_wheel(root: Path, recipe: Recipe, into: Path) -> Path:
    import pybind11

    trees = root / "build"
    defines = {
        "KP_BACKEND": recipe.backend,
        "KP_TARGET": recipe.target,
        "KP_ARCH": recipe.arch,
        "KP_BINDINGS_DIR": str(_tree(trees / "bindings", _digest(_host_settings(root)))),
        "pybind11_DIR": pybind11.get_cmake_dir(),
        **recipe.defines,
    }
    settings = {
        "build-dir": str(_tree(trees / recipe.target, settings_hash(root, recipe))),
        **{f"cmake.define.{name}": value for name, value in defines.items()},
    }
    log = trees / f"{recipe.target}.log"
    with log.open("w") as output:
        status = subprocess.run(
            [sys.executable, "-c", _BUILD, into, json.dumps(settings)],
            cwd=root,
            env={**os.environ, "PATH": _search_path(), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            check=False,
        ).returncode
    if status:
        raise CompileError(f"{first_error(log.read_text(errors='replace'))} (see {log})")
    return next(into.glob("*.whl"))
