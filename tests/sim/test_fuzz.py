"""Damaged code is a clear error: never a crash, and never a hang."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelproof.sim import Module, SimulatorError
from sim.tools import SIMULATED, build, kernelproof_sim

PTX, FATBIN = (
    ("-ptx", "-arch=sm_80", "-lineinfo"),
    ("-fatbin", "-arch=sm_80", "--compress-mode=none"),
)
CLEAR = r"PTX,? line \d+|fat binary|has no kernel|arguments?|launch bounds|do not fit|no PTX"


@pytest.mark.parametrize(
    ("name", "flags"), [("twins", PTX), ("correct", PTX), ("traffic", FATBIN)], ids=str
)
def test_damage(name, flags):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("fuzz.py"), build(name, *flags), "1", "500"],
        env=os.environ | {"KERNELPROOF_SIM_MAX_INSTRUCTIONS": "50000"},
        capture_output=True,
        text=True,
        check=False,
    )
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"after {lines[-1:]}: {done.stderr}"
    refusals = [line for line in lines if " refused " in line]
    assert 50 < len(refusals) < len(lines) - 50  # both the parser and the interpreter were tried
    assert [line for line in refusals if not re.search(CLEAR, line)] == []


def test_every_truncation_of_a_fat_binary():
    image = build("traffic", *FATBIN).read_bytes()
    for length in [*range(4, 200), *range(200, len(image), 97), len(image) - 1]:
        with pytest.raises(SimulatorError, match="truncated or damaged"):
            Module(image[:length])


def test_a_program_whose_fat_binary_is_damaged(tmp_path):
    image, header = build("small", *SIMULATED).read_bytes(), b"\x50\xed\x55\xba\x01\x00\x10\x00"
    program = tmp_path / "damaged"
    program.write_bytes(re.sub(header + b".{8}", header + b"\x70" + bytes(7), image, flags=re.S))
    program.chmod(0o755)
    done = kernelproof_sim("--", program)
    assert done.returncode == 2
    assert "the fat binary is truncated or damaged" in done.stderr
