"""Our kernels for an H100, on the simulator: their results, their traffic and ptxas's view."""

import json
import re

import numpy as np
import pytest

from gpu.simulated import simulate
from gpu.test_attention_counters import SECTOR, attend
from kernelproof.builder.toolchains import cuda
from kernelproof.hardware.library import compile_library
from kernelproof.numerics.formats import BF16, FP16, INT32
from kernelproof.prebuilt.find import find_targets
from kernelproof.sim.program import run_program
from needs import need
from programs import ROOT, kernelproof, run
from sim.tools import PROGRAMS, compiled, link_flags, nvcc
from torch_cuda.environment import simulated

FLAGS = ("-std=c++17", "-DKP_HOPPER", "-DKP_ARCH=sm_90a", f"-I{ROOT}/csrc")
SIZES = [(64, 64), (128, 128), (192, 128), (192, 192), (256, 256)]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    nvcc()
    folder = tmp_path_factory.mktemp("hopper")
    kernelproof("build", "--backend", "cuda", "--arch", "sm_90a", "--out", folder)
    return find_targets("cuda", prebuilt=folder)[0]


def verified(target, report, *flags):
    kernelproof("verify", "--prebuilt", target.path, "--on", "sim", "--json", report, *flags)
    rows = json.loads(report.read_text())
    assert {(row["status"], row["device"][-6:]) for row in rows} == {("GREEN", "(h100)")}
    return rows


def test_the_quick_suite(target, tmp_path):
    rows = verified(target, tmp_path / "report.json")
    new = [
        row for row in rows if "kp::gpu::attend_in_warpgroups" in row["extra"].get("kernels", ())
    ]
    assert {row["family"] for row in new} == {"attention", "paged_attention"}
    assert {row["shape"][-1] for row in new} >= {64, 128, 192, 256, 576}
    assert {tag for row in new for tag in row["extra"]["tags"]} >= {"window", "sink"}
    assert any("kp::gpu::merge_splits" in row["extra"]["kernels"] for row in new)


@pytest.mark.soak
def test_the_full_suite_of_attention(target, tmp_path):
    verified(target, tmp_path / "r.json", "--suite", "full", "--only", "attention,paged_attention")


@pytest.mark.parametrize("source", ["csrc/ops/attention/gpu/warpgroups.cu", PROGRAMS / "gemm.cu"])
@pytest.mark.parametrize("release", [12, 13])
def test_ptxas_neither_spills_nor_serialises(source, release, tmp_path):
    older = ROOT / ".toolchains/cuda12/bin/nvcc"
    compiler = (
        need(older.exists() and older, "CUDA 12 (see .ci/setup)") if release == 12 else nvcc()
    )
    flags = (
        "-gencode=arch=compute_90a,code=sm_90a",
        "-cubin",
        "-Xptxas=-v",
        "-o",
        tmp_path / "out",
    )
    said = run(compiler, *FLAGS, *flags, ROOT / source).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", said)) == {"0"}
    assert set(re.findall(r"Used (\d+) registers", said)) == {"168"}  # which setmaxnreg shares out
    assert not re.search(r"wgmma|GMMA", said), said


def prefills(k):
    """Two tiles of rows, over too few keys to be split."""
    return {
        size: attend(k, dtype, 64, 1008, 4, 1, *size)
        for size, dtype in zip(SIZES, [BF16, FP16] * 3, strict=False)
    }


def test_prefill_reads_the_keys_once_for_each_tile_of_rows(target):
    for (size, value_size), (launch,) in simulate(target, prefills).items():
        needed = 2 * (256 * size + 2 * 1008 * (size + value_size))
        assert needed <= launch.sectors_read * SECTOR <= 1.05 * needed
        assert launch.bank_conflicts == 0
        assert copied_by_maps(launch)


def copied_by_maps(launch):
    return any(it.executed for it in launch.sites if "cp.async.bulk.tensor" in it.instruction)


def windowed_pages(k):
    key, value = (k.zeros(BF16, 64, 16, 1, 128) for _ in "kv")
    q, out = (k.zeros(BF16, 16, 8, 128) for _ in "qo")
    table, lengths = k.array(INT32, np.arange(64)[None, ::-1]), k.array(INT32, [1024])
    options = {"q_starts": k.array(INT32, [0, 16]), "window": 500}
    return k.launches("paged_attention", out, q, key, value, table, lengths, **options)[0]


def test_a_window_that_starts_inside_a_page_leaves_the_other_pages_whole(target):
    sites = simulate(target, windowed_pages).sites
    rows = sum(site.executed for site in sites if site.instruction.startswith("cp.async.cg"))
    assert rows <= 128 + 2 * (16 + 128)  # the queries, the first page, and the last tile's zeros


def latent_decode(k):
    """Eight sequences of 2,048 keys, in pages of 64."""
    memory = k.gpu.allocate(256 * 64 * 576 * 2)
    memory.write(0, np.zeros(256 * 64 * 576 * 2, np.uint8))
    strides = 64 * 576, 576, 576, 1
    cache, values = (memory.array(0, BF16, (256, 64, 1, size), strides) for size in (576, 512))
    q, out = k.zeros(BF16, 8, 16, 576), k.zeros(BF16, 8, 16, 512)
    table = k.array(INT32, np.random.default_rng(0).permutation(256).reshape(8, 32))
    return k.launches("paged_attention", out, q, cache, values, table, k.array(INT32, [2048] * 8))


def test_mla_decode_reads_the_cache_once(target):
    launch, _ = simulate(target, latent_decode)
    needed = 2 * 576 * (256 * 64 + launch.grid[0] * 16)  # each split reads its queries
    assert needed <= launch.sectors_read * SECTOR <= 1.05 * needed
    assert (launch.bank_conflicts, copied_by_maps(launch)) == (0, True)


def multiplied(*arguments):
    command = [nvcc(), *FLAGS, "-O2", "-gencode=arch=compute_90a,code=compute_90a", *link_flags()]
    headers = [*ROOT.glob("csrc/gpu/**/*.*"), *PROGRAMS.glob("*.h")]
    program = compiled(command, PROGRAMS / "gemm.cu", headers)
    outcome = run_program([str(program), *map(str, arguments)])
    assert (outcome.status, outcome.findings) == (0, [])
    return outcome.launches


@pytest.mark.parametrize("factors", ["bf16", "fp8"])
@pytest.mark.parametrize(
    "sizes",
    [
        (0, 8, 16),
        (1, 8, 16),
        (300, 264, 1040),
        (2400, 520, 32),  # more than one band
        (300, 520, 144, 5, 5, 140, 290),  # an empty group, and rows of none
        (240, 8, 272, *range(3, 241, 3)),  # more tiles than blocks
    ],
    ids=lambda sizes: "x".join(map(str, sizes[:3])),
)
def test_gemm(factors, sizes):
    assert len(multiplied(factors, *sizes)) == (sizes[0] > 0)


@pytest.mark.parametrize(("factors", "size", "columns"), [("bf16", 2, 256), ("fp8", 1, 128)])
@pytest.mark.parametrize("ends", [(), (128, 256)], ids=["plain", "grouped"])
def test_a_pair_of_blocks_reads_what_it_shares_once(factors, size, columns, ends):
    (launch,) = multiplied(factors, 256, 512, 1024, *ends)
    rows, columns = (128, 2 * columns) if ends else (256, columns)
    needed = 256 // rows * 512 // columns * (rows + columns) * 1024 * size
    assert needed <= launch.sectors_read * SECTOR <= 1.05 * needed
    assert (launch.sectors_written * SECTOR, launch.bank_conflicts) == (256 * 512 * 2, 0)


def test_what_a_host_with_an_h100_runs(target, tmp_path):
    library, report = compile_library(*cuda.recipes(("sm_90a",)), tmp_path, "gemm"), tmp_path / "r"
    arguments = ("-m", "kernelproof.hardware.hopper", library, 0, report, 256)
    said = simulated(
        *arguments, flags=("--chip", "h100", "--counters"), KERNELPROOF_PREBUILT=target.path.parent
    )
    assert len(json.loads(report.read_text())["rows"]) == said.stdout.count(": right") == 5
    assert "attend_in_warpgroups" in said.stdout + said.stderr
