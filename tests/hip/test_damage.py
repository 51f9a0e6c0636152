"""Damaged code, or code for another chip, is a clear error: never a crash, and never a hang."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hip.tools import build, code_object
from kernelproof.sim import Module, SimulatorError

CLEAR = r"code object|the code is for|arguments?|launch bounds|simulator lacks|PTX"


def test_seeded_damage():
    done = subprocess.run(
        [
            sys.executable,
            Path(__file__).with_name("fuzz.py"),
            code_object("twins.hip", "gfx950"),
            "1",
            "2000",
        ],
        env=os.environ | {"KERNELPROOF_SIM_MAX_INSTRUCTIONS": "20000"},
        capture_output=True,
        text=True,
        check=False,
    )
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"after {lines[-1:]}: {done.stderr}"
    refusals = [line for line in lines if " refused " in line]
    assert len(refusals) > 100  # the loader was tried
    assert sum(line.endswith("finding") for line in lines) > 100  # and so was the interpreter
    assert [line for line in refusals if not re.search(CLEAR, line)] == []


def test_every_truncation():
    image = code_object("twins.hip", "gfx950").read_bytes()
    for length in [*range(4, 200), *range(200, len(image), 97), len(image) - 1]:
        with pytest.raises(SimulatorError, match=r"damaged: .* is cut short"):
            Module(image[:length])


def test_a_bundle_gives_the_code_for_a_simulated_chip():
    both = build("small.hip", "--genco", "--offload-arch=gfx90a", "--offload-arch=gfx942")
    assert Module(both.read_bytes()).launch("nothing", 1, 64).instructions == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--offload-arch=gfx1100",), "the code is for gfx1100, and the simulated chip is gfx950"),
        (("--offload-arch=gfx950", "--offload-compress"), "Rebuild with --no-offload-compress"),
    ],
)
def test_code_that_cannot_be_simulated(flags, words):
    with pytest.raises(SimulatorError, match=words):
        Module(build("small.hip", "--genco", *flags).read_bytes())


def test_an_elf_file_for_another_processor():
    with pytest.raises(SimulatorError, match="not an AMD code object"):
        Module(Path(sys.executable).read_bytes())
