"""Our kernels for an H100, on the simulator: their results, their traffic and ptxas's view."""

import json
import re

import numpy as np
import pytest

from gpu import mock_driver
from gpu.simulated import simulate
from gpu.test_attention_counters import SECTOR, attend
from kernelproof import hardware
from kernelproof.numerics.formats import BF16, FP16, INT32
from kernelproof.prebuilt.find import find_targets
from kernelproof.prebuilt.gpus import survey
from kernelproof.sim.program import run_program
from needs import need
from programs import ROOT, kernelproof, run
from sim.tools import PROGRAMS, compiled, link_flags, nvcc
from torch_cuda.environment import simulated

FLAGS = ("-std=c++17", "-DKP_HOPPER", "-DKP_ARCH=sm_90a", f"-I{ROOT}/csrc")
SIZES = [(64, 64), (128, 128), (192, 128), (192, 192), (256, 256)]
# Runs a module with as little timing as can be, since the simulator has no times to give.
BRIEFLY = """
import runpy, sys
from kernelproof.bench import gpu, timing
gpu._LEAST_CALLS_IN_GRAPH = timing._LEAST_SAMPLES = 1
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    nvcc()
    folder = tmp_path_factory.mktemp("hopper") / "prebuilt"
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
        assert launch.sectors_written * SECTOR == 2 * 256 * value_size
        assert (launch.bank_conflicts, launch.stages_in_flight) == (0, 3)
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
    launch, merge = simulate(target, latent_decode)
    needed = 2 * 576 * (256 * 64 + launch.grid[0] * 16)  # each split reads its queries
    assert needed <= launch.sectors_read * SECTOR <= 1.05 * needed
    parts = launch.grid[0] * 16 * (512 + 2) * 4  # each row's sums and softmax state, in fp32
    assert parts <= launch.sectors_written * SECTOR <= 1.05 * parts
    assert merge.sectors_written * SECTOR == 8 * 16 * 512 * 2
    assert (launch.bank_conflicts, launch.stages_in_flight, copied_by_maps(launch)) == (0, 4, True)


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
    assert len(multiplied(factors, "exact", *sizes)) == (sizes[0] > 0)


@pytest.mark.parametrize(("factors", "size", "columns"), [("bf16", 2, 256), ("fp8", 1, 128)])
@pytest.mark.parametrize("ends", [(), (128, 256)], ids=["plain", "grouped"])
def test_a_pair_of_blocks_reads_what_it_shares_once(factors, size, columns, ends):
    (launch,) = multiplied(factors, "exact", 256, 512, 1024, *ends)
    rows, columns = (128, 2 * columns) if ends else (256, columns)
    needed = 256 // rows * 512 // columns * (rows + columns) * 1024 * size
    assert needed <= launch.sectors_read * SECTOR <= 1.05 * needed
    assert (launch.sectors_written * SECTOR, launch.bank_conflicts) == (256 * 512 * 2, 0)
    assert launch.stages_in_flight == {"bf16": 4, "fp8": 6}[factors]


@pytest.mark.parametrize("factors", ["bf16", "fp8"])
@pytest.mark.parametrize("sizes", [(130, 136, 1040), (70, 264, 272, 9, 70)], ids=["one", "groups"])
def test_gemm_rounds_no_worse_than_the_tensor_cores_must(factors, sizes):
    assert len(multiplied(factors, "normal", *sizes)) == 1


def test_fp8_sums_fall_short_but_no_further_as_they_grow(capfd):
    """The tensor cores truncate. That would add up, were each 128 products not moved to fp32."""

    def mean_error(factors, depth):
        multiplied(factors, "positive", 128, 128, depth)
        return float(capfd.readouterr().out)

    short, long, in_bf16 = mean_error("fp8", 128), mean_error("fp8", 4096), mean_error("bf16", 4096)
    assert -(2**-9) < short < -(2**-12)
    assert long == pytest.approx(short, rel=0.1)
    assert abs(in_bf16) < 2**-14


def test_what_a_host_with_an_h100_runs(target, tmp_path, monkeypatch, request):
    """The mock driver has the H100, the simulator runs the step, and the peers are stand-ins."""
    said = []

    def call(command):
        if command[2] != "kernelproof":  # test_hardware.py runs those
            paths = f"{ROOT}/python:{ROOT}/tests/gpu/peers"
            found = {"KERNELPROOF_PREBUILT": target.path.parent, "PYTHONPATH": paths}
            flags = ("--chip", "h100", "--json", tmp_path / "sim.json")
            done = simulated(
                "-c", BRIEFLY, *command[2:], 128, flags=flags, LD_LIBRARY_PATH=None, **found
            )
            said.append(done.stdout)
        return 0, ""

    host = {"LD_LIBRARY_PATH": mock_driver.install(tmp_path), "MOCK_DEVICES": 1, "MOCK_ARCH": 90}
    for name, value in host.items():
        monkeypatch.setenv(name, str(value))
    survey.cache_clear(), request.addfinalizer(survey.cache_clear)
    monkeypatch.setattr(hardware, "require_checkout", lambda: target.path.parents[1])
    monkeypatch.setattr(hardware, "build_all", lambda *_: [])
    monkeypatch.setattr(hardware, "_torch_is_absent", str)
    monkeypatch.setattr(hardware, "_call", call)
    outcomes = hardware.run_steps(hardware.Session(tmp_path, "cuda", without=("sanitizer",)), print)
    assert outcomes["the H100's kernels beside their peers"][1].startswith("passed")

    rows = json.loads((tmp_path / "hopper.json").read_text())["rows"]
    assert len(rows) == said[0].count(": right")
    assert {row["name"]: [*row["over_ours"], *row["untimed"].values()] for row in rows} == {
        "gemm/bf16": ["torch", "deep_gemm"],
        "grouped-gemm/bf16": ["torch", rows[1]["untimed"]["deep_gemm"]],
        "gemm/fp8": ["torch", "deep_gemm"],
        "grouped-gemm/fp8": ["torch", "deep_gemm"],
        "prefill-128-causal/bf16": ["torch", "flash_attn_interface"],
        "prefill-256/bf16": ["torch", "differs from torch"],
        "mla-decode/bf16": ["torch", "flash_mla"],
    }
    assert re.search("deep_gemm failed: .*m_grouped_bf16_gemm_nt_contiguous", said[0])
    kernels = {it["kernel"] for it in json.loads((tmp_path / "sim.json").read_text())["launches"]}
    assert sum("attend_in_warpgroups" in kernel for kernel in kernels) == 3
