"""Both ends of a fuzzer, for both simulators.

A fuzzer is a program of its own, so that a crash fails one test and names the round.
"""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelproof.sim import KernelFaultError, Module, SimulatorError


def outcome(code, *launch):
    try:
        Module(code).launch(*launch)
    except KernelFaultError:
        return "finding"
    except (SimulatorError, TypeError) as error:
        return f"refused {str(error)!a}"
    return "ran"


def fuzz(rounds_of):
    """`rounds_of(image)` gives a function that draws one round's damaged code and its launch."""
    path, seed, rounds = sys.argv[1:]
    draw = rounds_of(Path(path).read_bytes())
    for number in range(int(rounds)):
        print(number, outcome(*draw(random.Random(f"{seed} {number}"))), flush=True)


def assert_truncations_are_refused(image, words):
    for length in [*range(4, 200), *range(200, len(image), 97), len(image) - 1]:
        with pytest.raises(SimulatorError, match=words):
            Module(image[:length])


def outcomes(fuzzer, file, rounds, most_instructions, clear):
    """The first word of each round's outcome. Every refusal must match `clear`."""
    done = subprocess.run(
        [sys.executable, "-m", fuzzer, file, "1", str(rounds)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"KERNELPROOF_SIM_MAX_INSTRUCTIONS": str(most_instructions)},
        capture_output=True,
        text=True,
        check=False,
    )
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"after {lines[-1:]}: {done.stderr}"
    assert [line for line in lines if " refused " in line and not re.search(clear, line)] == []
    return re.findall(r"^\d+ (finding|refused|ran)\b", done.stdout, re.M)
