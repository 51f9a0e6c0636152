"""The simulator for torch on a host with no GPU, without `kernelproof sim`."""

import ast
import ctypes
import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any

from kernelproof.errors import BuildError
from kernelproof.prebuilt import gpus
from kernelproof.sim import control, guest, preload
from kernelproof.sim.guest.imports import after_import


def cuda_of_torch() -> str | None:
    """The CUDA release that the installed torch was built for, without importing it."""
    found = importlib.util.find_spec("torch")
    if not found or not found.origin:
        return None
    for statement in ast.parse(Path(found.origin).with_name("version.py").read_bytes()).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if ast.unparse(target) == "cuda":
                return ast.literal_eval(statement.value)  # type: ignore[no-any-return]
    return None


def lacks_a_gpu() -> bool:
    """A host whose GPU is broken or hidden has one: its user wants to hear of that."""
    survey = gpus.survey("cuda")
    return not (survey.gpus or survey.is_broken or gpus.signs_of_device("cuda"))


def _take_over() -> bool:
    try:
        paths = [preload.library(name) for name in (*preload.CUDA_RUNTIMES, preload.DRIVER)]
    except BuildError:
        return False  # torch then says that there is no driver
    for path in paths:
        simulator = ctypes.CDLL(str(path), os.RTLD_GLOBAL)
    simulator.kernelproof_sim_take_over()
    guest.start()
    return True


def stand_by(warning: str = "") -> None:
    """Steps in only where torch would fail for want of a GPU, so no working program changes."""

    def wrap(torch: Any) -> None:
        initialise = torch.cuda._lazy_init

        def initialise_with_a_device() -> None:
            torch.cuda._lazy_init = initialise
            is_wanted = os.environ.get("KERNELPROOF_ON") != "hardware" and not control.active()
            is_needed = is_wanted and not torch.cuda.is_available() and lacks_a_gpu()
            if is_needed and _take_over() and warning:
                warnings.warn(warning, stacklevel=2)
            initialise()

        if torch.version.cuda and not torch.cuda.is_initialized():
            torch.cuda._lazy_init = initialise_with_a_device

    after_import("torch", wrap)
