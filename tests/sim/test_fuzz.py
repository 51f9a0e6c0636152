"""Damaged code is a clear error: never a crash, and never a hang."""

import re

import pytest

from sim.fuzzing import assert_truncations_are_refused, outcomes
from sim.tools import SIMULATED, build, kernelproof_sim
from soak import sample_and_whole

PTX, FATBIN = (
    ("-ptx", "-arch=sm_80", "-lineinfo"),
    ("-fatbin", "-arch=sm_80", "--compress-mode=none"),
)
CLEAR = r"PTX,? line \d+|fat binary|has no kernel|arguments?|launch bounds|do not fit|no PTX"


@pytest.mark.parametrize(
    ("name", "flags"), [("twins", PTX), ("correct", PTX), ("traffic", FATBIN)], ids=str
)
@sample_and_whole("rounds", 100, 500)
def test_damage(name, flags, rounds):
    ended = outcomes("sim.fuzz", build(name, *flags), rounds, 50_000, CLEAR)
    assert 0.1 < ended.count("refused") / rounds < 0.9  # both parser and interpreter were tried


def test_every_truncation_of_a_fat_binary():
    assert_truncations_are_refused(build("traffic", *FATBIN).read_bytes(), "truncated or damaged")


def test_a_program_whose_fat_binary_is_damaged(tmp_path):
    image, header = build("small", *SIMULATED).read_bytes(), b"\x50\xed\x55\xba\x01\x00\x10\x00"
    program = tmp_path / "damaged"
    program.write_bytes(re.sub(header + b".{8}", header + b"\x70" + bytes(7), image, flags=re.S))
    program.chmod(0o755)
    done = kernelproof_sim("--", program)
    assert done.returncode == 2
    assert "the fat binary is truncated or damaged" in done.stderr
