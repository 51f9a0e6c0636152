"""A finding names the host's lines too: of its own accesses, and of its calls."""

import re
import sys

import pytest

from kernelproof.sim.program import run_program
from sim.tools import PROGRAMS, SIMULATED, build, marked_line, scenarios

SOURCE = PROGRAMS / "origins.cu"
BUILDS = {
    "plain": (*SIMULATED, "-g"),
    "optimised": ("-arch=sm_80", "-O3", "-Xcompiler=-gdwarf-4,-fno-optimize-sibling-calls"),
}
SCRIPT = """
import ctypes, sys, numpy as np
cuda, host, device = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cudaMallocHost(ctypes.byref(host), 1 << 20), cuda.cudaMalloc(ctypes.byref(device), 1 << 20)
cuda.cudaMemset(device, 1, 1 << 20)
array = np.ctypeslib.as_array(ctypes.cast(host, ctypes.POINTER(ctypes.c_int)), [1 << 18])
ones = np.ones_like(array)
cuda.cudaMemcpyAsync(host, device, ctypes.c_size_t(1 << 20), 4, None)
if sys.argv[1] == "element":
    array[7] = 3  # element
if sys.argv[1] == "without the interpreter's lock":
    np.add(ones, ones, out=array)  # without the interpreter's lock
if sys.argv[1] == "in a library":
    np.median(array[:9])  # in a library
cuda.cudaDeviceSynchronize()
"""


def only_finding(*command):
    outcome = run_program(list(map(str, command)))
    assert outcome.status == 0
    (finding,) = outcome.findings
    return finding


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
@pytest.mark.parametrize("name", scenarios("origins"))
def test_both_sides_have_their_lines(name, flags):
    said = str(only_finding(build("origins", *flags), name))
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    marked = {number for number, line in lines if line.endswith(f"// {name}")}
    starts = "launched from" if name == "launches" else "launched from|at|at or after"
    assert set(map(int, re.findall(f"(?:{starts}) {SOURCE}:(\\d+)", said))) == marked
    assert ("at or after" in said) == (name == "store_after_too_many")


def test_without_lines_it_names_the_function_and_how_to_get_them():
    program = build("origins", *SIMULATED)
    finding = only_finding(program, "read_in_a_header")
    place = rf"read_in_a_header\(\)\+0x\w+ in {program} \(build it with -g for the line\)"
    assert re.match(f"the host reads .*, and does so at {place},", finding.detail)
    assert re.fullmatch(place, finding.launched_from)
    assert only_finding(program, "launches").launched_from is None


@pytest.mark.parametrize("access", ["element", "without the interpreter's lock", "in a library"])
def test_pythons_own_accesses(access, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    finding = only_finding(sys.executable, script, access)
    assert f"and does so at {marked_line(script, access)}," in finding.detail
