"""CUTLASS's kernels for an H100, which others wrote, are right and raise no finding."""

import pytest

from kernelproof.sim.program import run_program
from needs import need
from programs import ROOT
from sim.tools import build

HEADERS = ROOT / ".toolchains/cutlass/cutlass_library/source/include"


@pytest.mark.parametrize(
    ("factor", "order", "schedule"),
    [
        ("bfloat16_t", "RowMajor", "Cooperative"),
        pytest.param("half_t", "ColumnMajor", "Pingpong", marks=pytest.mark.soak),
        pytest.param("float_e4m3_t", "ColumnMajor", "Cooperative", marks=pytest.mark.soak),
        pytest.param("tfloat32_t", "ColumnMajor", "", marks=pytest.mark.soak),
    ],
)
def test_product(factor, order, schedule):
    need(HEADERS.exists(), "CUTLASS (.ci/setup/50-cutlass.sh)")
    choice = f"-DFACTOR={factor} -DORDER={order} -DSCHEDULE=KernelTmaWarpSpecialized{schedule}"
    flags = "-gencode=arch=compute_90a,code=compute_90a --expt-relaxed-constexpr -DNDEBUG -lineinfo"
    outcome = run_program([str(build("cutlass", f"-I{HEADERS}", *f"{choice} {flags}".split()))])
    assert (outcome.status, list(map(str, outcome.findings))) == (0, [])
    assert len(outcome.launches) == 1
