"""Turns a solution's sources into a function."""

import importlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelproof.files import module_name
from kernelproof.matching.files.flashinfer.records import Solution
from kernelproof.row import NoAnswerError, Status

_CPP = (".c", ".cc", ".cpp", ".cxx")


def entry_of(solution: Solution, scratch: Path) -> Callable[..., Any]:
    if lacking := _lacking(solution):
        raise NoAnswerError(Status.SKIPPED, f"a {solution.language} solution needs {lacking}")
    folder = scratch / "sources"
    for name, text in solution.sources.items():
        if not (path := folder / name).exists():  # else an earlier worker's build still serves
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    if solution.file.suffix == ".py":
        module = _imported(solution, folder)
    else:
        module = _compiled(solution, folder, scratch / "build")
    if not callable(function := getattr(module, solution.function, None)):
        raise NoAnswerError(
            Status.BUILD_FAIL, f"{solution.file} has no function {solution.function}"
        )
    return function  # type: ignore[no-any-return]


def _lacking(solution: Solution) -> str:
    """What this host lacks says nothing of the solution, so it is no failed build."""
    language = solution.language
    if language in ("triton", "tilelang") and not importlib.util.find_spec(language):
        return f"{language}, which is not installed"
    is_interpreted = os.environ.get("TRITON_INTERPRET", "0") not in ("", "0")
    if language == "triton" and not (torch.cuda.is_available() or is_interpreted):
        return "a GPU, or TRITON_INTERPRET=1"
    if language in ("cuda", "tilelang") and not torch.cuda.is_available():
        return "a GPU, and torch sees none"
    if language not in ("cpp", "cuda"):
        return ""
    if solution.binding == "tvm-ffi" and not importlib.util.find_spec("tvm_ffi"):
        return "tvm-ffi for its binding. Run `pip install apache-tvm-ffi`."
    tools = ["ninja", *os.environ.get("CXX", "c++").split()[:1]]
    return next((f"{tool}, which is not on PATH" for tool in tools if not shutil.which(tool)), "")


def _imported(solution: Solution, folder: Path) -> ModuleType:
    """As a package, so that its files can import each other with or without a dot."""
    package = sys.modules[module_name(folder)] = ModuleType(module_name(folder))
    package.__path__ = [str(folder)]
    sys.path += dict.fromkeys([str(folder), str((folder / solution.file).parent)])
    return importlib.import_module(
        ".".join([package.__name__, *solution.file.with_suffix("").parts])
    )


def _compiled(solution: Solution, folder: Path, build: Path) -> Any:
    build.mkdir(exist_ok=True)
    cpp = [str(folder / name) for name in solution.sources if name.suffix in _CPP]
    cuda = [str(folder / name) for name in solution.sources if name.suffix == ".cu"]
    options = {"extra_include_paths": [str(folder)], "build_directory": str(build)}
    if solution.binding == "torch":
        from torch.utils.cpp_extension import load

        return load("solution", cpp + cuda, with_cuda=solution.language == "cuda", **options)
    library = importlib.import_module("tvm_ffi.cpp").build(
        "solution", cpp_files=cpp, cuda_files=cuda, **options
    )
    return importlib.import_module("tvm_ffi").load_module(library)
