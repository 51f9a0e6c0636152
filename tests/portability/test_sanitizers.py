"""The CPU kernels under AddressSanitizer and UBSan.

On x86 the build holds the baseline and the 16-lane code compiled for AVX2, so this also runs the
logic of the AVX-512 kernels on a host without them.
"""

import platform
import sys
from pathlib import Path

import pytest

from checkouts import BINDINGS
from needs import need
from portability.hosts import cmake_build, program, verify_sample
from programs import run

WIDE = "avx2x16" if platform.machine() == "x86_64" else "neon"
FLAGS = (
    "-Og -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all "
    # Checks as calls and not inline: it takes far less time to compile.
    "--param=asan-instrumentation-with-call-threshold=0"
)

READS_PAST_THE_END = """
import sys, numpy as np
from pathlib import Path
from kernelproof.prebuilt.target import Target
from sample import with_poisoned_guards

norm = Target.at(Path(sys.argv[1])).load("xllm_norm.so")
memory = np.ones(1024, np.float32)
out, x, longer = np.empty(33, np.float32), memory[512:544], memory[512:545]
with_poisoned_guards(lambda x: norm.rms_norm(out, longer, np.ones_like(out)))(x)
"""


@pytest.fixture(scope="module")
def sanitizing():
    """The variables that put the sanitizer into an ordinary Python."""
    compiler = program("g++")
    names = ("libasan.so", "libstdc++.so")  # it intercepts C++ exceptions as it starts
    paths = [run(compiler, f"-print-file-name={name}").stdout.strip() for name in names]
    need(Path(paths[0]).is_file(), "libasan")
    return {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": "detect_leaks=0"}


@pytest.fixture(scope="module")
def target(tmp_path_factory, sanitizing):
    return cmake_build(
        tmp_path_factory.mktemp("sanitized"),
        install_with=sanitizing,
        CMAKE_CXX_COMPILER=program("g++"),
        CMAKE_CXX_FLAGS_RELEASE=FLAGS,
        KP_BINDINGS=BINDINGS if BINDINGS.exists() else "",
        KP_CPU_ISAS=WIDE,
    )


@pytest.mark.parametrize(("isa", "count"), [("baseline", 30), (WIDE, 80)])
def test_the_kernels_are_right_and_clean(target, sanitizing, isa, count):
    if isa == "avx2x16" and " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the host has no AVX2")
    variables = {**sanitizing, "KERNELPROOF_CPU_ISA": isa}
    _, ran = verify_sample([sys.executable], target, count, 50_000, "--poison", **variables)
    assert ran == isa


def test_a_read_past_an_operand_would_be_caught(target, sanitizing):
    command = (sys.executable, "-c", READS_PAST_THE_END, target)
    done = run(*command, status=1, cwd=Path(__file__).parent, **sanitizing)
    assert "AddressSanitizer: use-after-poison" in done.stderr
