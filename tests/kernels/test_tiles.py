"""AMX's twin does what Intel's manual says, and so do the tiles of a host that has them."""

import subprocess

from portability.hosts import x86_only

from .compiler import compile_program, plain_environment

FLAGS = {
    "amxtwin": ["-DKP_TILE_TWIN", "-mavx2", "-mf16c", "-Wno-psabi"],
    "amx": ["-mamx-tile", "-mamx-bf16", *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl"))],
}
DUE = {
    "rows meet columns": 1 + 2 * 7 + 3 * 11 + 5 * 13,
    "a subnormal factor is 0": 0,
    "a subnormal product is 0": 0,
    "products are summed before they are added": 1 + 2**-23,
    "tiles that were unused are released": 0,
    "another user's configuration is put back": 1,
}


@x86_only
def test_the_arithmetic_and_the_lease(each_isa, tmp_path):
    sets = [ops.variant for ops in each_isa if ops.variant in FLAGS]
    assert "amxtwin" in sets
    for isa in sets:
        flags = [f"-DKP_ISA={isa}", "-DKP_LANES=16", "-mfma", *FLAGS[isa], "-O1"]
        compile_program("tiles.cpp", *flags, "-o", tmp_path / isa)
        printed = subprocess.check_output([tmp_path / isa], env=plain_environment(), text=True)
        assert dict(zip(DUE, map(float.fromhex, printed.split()), strict=True)) == DUE, isa
