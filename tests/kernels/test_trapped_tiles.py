"""The `amx` machine code that ships, on a host without AMX, where each tile instruction traps."""

import json
import sys
from pathlib import Path

import pytest

from programs import run

from .compiler import HERE, compile_program
from .test_tiles import FLAGS


@pytest.fixture(scope="module")
def on_traps(target, each_isa, tmp_path_factory):
    if "avx512" not in [ops.variant for ops in each_isa]:
        pytest.skip("the code around the tiles needs AVX-512")
    if "amx_tile" in Path("/proc/cpuinfo").read_text():
        pytest.skip("this host's own tiles do not trap")
    library = tmp_path_factory.mktemp("traps") / "traps.so"
    flags = ["-DKP_ISA=amxtwin", "-DKP_LANES=16", "-mfma", *FLAGS["amxtwin"], "-O1"]
    compile_program("tile_traps.cpp", *flags, "-shared", "-fPIC", "-o", library, "-ldl")

    def report(isa=None, status=0, **variables):
        script = HERE / "programs/on_trapped_tiles.py"
        variables |= {"LD_PRELOAD": library, "KERNELPROOF_CPU_ISA": isa, "OMP_NUM_THREADS": 2}
        done = run(sys.executable, script, target.path, status=None, **variables)
        if done.stdout == "null\n":
            pytest.skip("this host cannot trap CPUID")
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout)

    return report


def test_amx_is_the_default_and_gives_the_bits_of_its_twin(on_traps):
    twin = on_traps("amxtwin")
    assert not twin["has permission"], "a set that was not chosen asked for the tiles"
    assert on_traps() == {
        "set": "amx",
        "has permission": True,
        "used tiles": True,
        "palette": 0,
        "forked child": 0,
        "digests": twin["digests"],
    }


def test_when_linux_refuses_the_tiles(on_traps):
    assert on_traps(REFUSE_TILES=1)["set"] in ("avx512", "avx512bf16")
    assert "Linux refuses the tiles" in on_traps("amx", status=1, REFUSE_TILES=1)
