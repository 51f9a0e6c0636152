"""The staged files themselves on emulated CPUs: a newer instruction in the wrong place is fatal."""

import sys

import pytest

from kernelproof.prebuilt.find import find_target
from portability.hosts import program, verify_sample, x86_only
from programs import run

pytestmark = x86_only


def emulated(model):
    return [program("qemu-x86_64"), "-cpu", model, sys.executable]


def test_the_baseline_runs_without_avx():
    ran = verify_sample(
        emulated("Nehalem"), find_target("cpu").path, 12, 4096, KERNELPROOF_CPU_ISA=None
    )
    assert ran == ("x86_64", "baseline")


LOAD = """
import importlib.util as u, sys
spec = u.spec_from_file_location("xllm_norm", sys.argv[1])
spec.loader.exec_module(module := u.module_from_spec(spec))
print(module.__variant__)
"""


@pytest.mark.parametrize(
    ("model", "isa"), [("core2duo", "baseline"), ("Haswell,-f16c", "baseline"), ("Haswell", "avx2")]
)
def test_the_instruction_set_follows_the_cpu(model, isa):
    module = find_target("cpu").path / "xllm_norm.so"
    done = run(*emulated(model), "-S", "-c", LOAD, module, KERNELPROOF_CPU_ISA=None)
    assert done.stdout.strip() == isa


def test_a_set_that_the_cpu_lacks_is_refused():
    module = find_target("cpu").path / "xllm_norm.so"
    done = run(*emulated("Nehalem"), "-S", "-c", LOAD, module, status=1, KERNELPROOF_CPU_ISA="avx2")
    assert "this build and this CPU offer only: baseline" in done.stderr
