"""torch.utils.cpp_extension, on a host whose CUDA toolkit may be no more than a compiler."""

import contextlib
import importlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .caches import keep_apart


def _toolkit(guess: str | None) -> str | None:
    """torch looks beside `nvcc`, which may be a link or a script that starts the real one."""
    if not guess or Path(guess, "include", "cuda_runtime.h").exists():
        return guess
    with contextlib.suppress(OSError):
        command = [f"{guess}/bin/nvcc", "--dryrun", "-E", "-x", "cu", os.devnull]
        said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        if top := re.search(r"^#\$ TOP=(.*)", said, re.MULTILINE):
            return os.path.realpath(top[1])
    return guess


def _append(module: Any, function: str, more: Callable[[], list[str]]) -> None:
    """To what the function gives for CUDA, which is all that names the toolkit's folders."""
    original = getattr(module, function)

    def extended(*arguments: object, **keywords: object) -> list[str]:
        paths: list[str] = original(*arguments, **keywords)
        for_cuda = module.CUDA_HOME and any(path.startswith(module.CUDA_HOME) for path in paths)
        return paths + more() if for_cuda else paths

    setattr(module, function, extended)


def _keep_host_lines(module: Any) -> None:
    """Not in COMMON_NVCC_FLAGS, which NVRTC gets too. The program's flags come later, and win."""
    write = module._write_ninja_file

    def write_with_lines(*arguments: object, **keywords: Any) -> None:
        for name, flag in (("cflags", "-g1"), ("cuda_cflags", "-Xcompiler=-g1")):
            if keywords.get(name):
                keywords[name] = [flag, *keywords[name]]
        write(*arguments, **keywords)

    module._write_ninja_file = write_with_lines


def fit(module: Any) -> None:
    torch = importlib.import_module("torch")
    if not torch.version.cuda:
        return
    built = keep_apart("TORCH_EXTENSIONS_DIR")
    module.CUDA_HOME = _toolkit(module.CUDA_HOME)
    module.COMMON_NVCC_FLAGS.append("-lineinfo")
    _keep_host_lines(module)
    wheels = Path(str(torch.__file__)).parents[1] / "nvidia"

    def headers() -> list[str]:
        """ATen includes cuBLAS's and cuSPARSE's, which come with torch."""
        has_them = Path(module.CUDA_HOME, "include", "cusparse.h").exists()
        return [] if has_them else sorted(map(str, wheels.glob("*/include")))

    def runtime() -> list[str]:
        """NVIDIA's wheels have it under its versioned name only, which `-lcudart` misses."""
        found = sorted(wheels.glob("*/lib/libcudart.so.*"))
        if not found or any(Path(module.CUDA_HOME).glob("lib*/libcudart.so")):
            return []
        folder = built / f"link-{found[0].name}"
        folder.mkdir(parents=True, exist_ok=True)
        link = folder / f"libcudart.so.{os.getpid()}"
        link.symlink_to(found[0])
        link.replace(folder / "libcudart.so")
        return [str(folder)]

    _append(module, "include_paths", headers)
    _append(module, "library_paths", runtime)
