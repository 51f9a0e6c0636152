"""Both ends of a fuzzer, for both simulators.

A fuzzer is a program of its own, so that a crash fails one test and names the round.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from kernelproof.sim import KernelFaultError, Module, SimulatorError


def outcome(code, *launch):
    try:
        Module(code).launch(*launch)
    except KernelFaultError:
        return "finding"
    except (SimulatorError, TypeError) as error:
        return f"refused {str(error)!a}"
    return "ran"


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
