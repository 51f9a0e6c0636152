"""The staged files themselves on emulated CPUs: a newer instruction in the wrong place is fatal."""

import os
import sys
import sysconfig

import pytest

from kernelproof.prebuilt.find import find_target
from needs import need
from portability.hosts import installed_by_ci, program, verify_sample, x86_only
from programs import run

pytestmark = x86_only


def emulated(model):
    return [program("qemu-x86_64"), "-cpu", model, sys.executable]


def numpy_for_any_cpu():
    """A host may tie OpenBLAS to kernels that need AVX2. Debian's numpy has the reference BLAS."""
    if "OPENBLAS_CORETYPE" not in os.environ:
        return {}
    root = installed_by_ci("plain-numpy") / "usr/lib"
    packages, libraries = root / "python3/dist-packages", root / "x86_64-linux-gnu"
    fits = any(packages.glob(f"numpy/*/*{sysconfig.get_config_var('EXT_SUFFIX')}"))
    need(fits, "a numpy without OpenBLAS for this Python, as OPENBLAS_CORETYPE is set")
    return {
        "PYTHONPATH": packages,
        "LD_LIBRARY_PATH": f"{libraries}/blas:{libraries}/lapack:{libraries}",
    }


def test_the_baseline_runs_without_avx():
    variables = {"KERNELPROOF_CPU_ISA": None, **numpy_for_any_cpu()}
    ran = verify_sample(emulated("Nehalem"), find_target("cpu").path, 12, 4096, **variables)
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
