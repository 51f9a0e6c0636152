"""Damaged code, or code for another chip, is a clear error: never a crash, and never a hang."""

import sys
from pathlib import Path

import pytest

from hip.tools import build, code_object
from kernelproof.sim import Module, SimulatorError
from sim.fuzzing import assert_truncations_are_refused, outcomes
from soak import sample_and_whole

CLEAR = r"code object|the code is for|arguments?|launch bounds|simulator lacks|PTX"


@sample_and_whole("rounds", 400, 2000)
def test_seeded_damage(rounds):
    ended = outcomes("hip.fuzz", code_object("twins.hip", "gfx950"), rounds, 20_000, CLEAR)
    assert ended.count("refused") > rounds / 20  # the loader was tried
    assert ended.count("finding") > rounds / 20  # and so was the interpreter


def test_every_truncation():
    image = code_object("twins.hip", "gfx950").read_bytes()
    assert_truncations_are_refused(image, r"damaged: .* is cut short")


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
