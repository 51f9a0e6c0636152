"""The checks of programs/turns.cu, which are the same for PTX and CDNA."""

import re

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError, Module
from sim.tools import PROGRAMS

SOURCE = PROGRAMS / "turns.cu"
RIGHT = re.findall(r"^RIGHT\((\w+)\)", SOURCE.read_text(), re.M)


def races(is_hip: bool) -> list[str]:
    both, cuda, hip = re.split(r"#ifndef __HIP__|#else", SOURCE.read_text())
    return re.findall(r"^RACE\((\w+)\)", both + (hip if is_hip else cuda), re.M)


def run(module: Module, kernel: str) -> int:
    data = np.zeros(512, np.int32)
    module.launch(kernel, 6, 256, data, np.zeros(8, np.int32))
    return data[0]


def check_race_and_correction(module: Module, name: str) -> None:
    run(module, f"{name}_corrected")
    with pytest.raises(KernelFaultError) as caught:
        run(module, f"{name}_faulty")
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    marked = {f"{SOURCE}:{number}" for number, line in lines if line.endswith(f"// {name}")}
    findings = caught.value.findings
    assert {it.kind for it in findings} <= {"global-race", "shared-race"}
    assert marked in [{it.source, re.search(r" at (\S+): ", it.detail)[1]} for it in findings]
