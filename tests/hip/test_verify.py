"""Verifying a staged ROCm target, and someone else's code object."""

import json
import os
import subprocess

import numpy as np
import pytest

from hip.tools import PROGRAMS, code_object, kernelproof, staged
from kernelproof.prebuilt import gpus
from kernelproof.sim import Module, amd, preload

CSRC = PROGRAMS.parents[2] / "csrc"
OLD_CASES = {
    "fmha_mha_b2_h4_s64_d64": ([2, 64, 4, 64], "fmha_fwd_mfma_d64_g1"),
    "fmha_mha_b1_h8_s128_d64": ([1, 128, 8, 64], "fmha_fwd_mfma_d64_g1"),
    "fmha_causal_b2_h4_s64_d64": ([2, 64, 4, 64], "fmha_fwd_mfma_d64_g1_causal"),
    "fmha_gqa_b1_h8kv2_s64_d64": ([1, 64, 8, 64], "fmha_fwd_mfma_d64_g4"),
}


@pytest.fixture
def verify(tmp_path):
    def run(*flags):
        report = tmp_path / "report.json"
        done = kernelproof("verify", "--no-build", "--json", report, *flags, cwd=tmp_path)
        done.rows = json.loads(report.read_text()) if report.exists() else []
        done.said = " ".join(done.stderr.split())
        return done

    return run


def hsaco(chip="gfx950"):
    return staged(chip).path / "fmha_fwd_mfma.hsaco"


def statuses(done):
    return {row["name"]: row["status"] for row in done.rows}


def test_the_old_harness_cases_and_rows(verify):
    size = hsaco().stat().st_size
    done = verify("--backend", "hip", "--arch", "gfx950", "--on", "sim", "--only", "fmha")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {r["name"]: (r["shape"], r["extra"]["kernel_name"]) for r in done.rows} == OLD_CASES
    for row in done.rows:
        assert (row["family"], row["status"], row["dtype"]) == ("attention", "GREEN", "fp16")
        assert (row["ran_on"], row["extra"]["hsaco_bytes"]) == ("simulator", size)
        assert row["artifact_sha256"] == staged().manifest.files["fmha_fwd_mfma.hsaco"]


def test_hardware_that_is_not_there(verify):
    staged()
    if gpus.survey("hip").gpus:
        pytest.skip("this host has an AMD GPU")
    for flags in (["--backend", "hip"], ["--hsaco", hsaco(), "--kernel", "k"]):
        done = verify(*flags, "--on", "hardware")
        assert done.returncode == 3
        assert "render and video groups" in done.said


@pytest.mark.parametrize(("chip", "shape"), [("gfx942", "16x16x16"), ("gfx950", "16x16x32")])
def test_the_code_object_uses_its_chips_mfma_on_any_strides(chip, shape):
    """Rows that are only aligned to their elements, and values whose mean is known."""
    v = np.random.default_rng(0).integers(-8, 8, (32, 67)).astype(np.float16)
    zeros, out = np.zeros((32, 65), np.float16), np.full((16, 69), 99, np.float16)
    arguments = zeros, zeros, v, out, 1.0, 16, 32, 65, 0, 65, 0, 67, 0, 69, 0
    launch = Module(hsaco(chip).read_bytes()).launch("fmha_fwd_mfma_d64_g1", 1, 64, *arguments)
    np.testing.assert_array_equal(out[:, :64], np.tile(v[:, :64].mean(0), (16, 1)))
    assert (out[:, 64:] == 99).all()
    assert any(f"v_mfma_f32_{shape}_f16" in site.instruction for site in launch.sites)


def test_a_kernel_named_like_ours_needs_no_choice_of_cases(verify):
    done = verify("--hsaco", hsaco("gfx942"), "--kernel", "fmha_fwd_mfma_d64_g4", "--on", "sim")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fmha_gqa_b1_h8kv2_s64_d64" in statuses(done)
    assert all("gfx942" in row["device"] for row in done.rows)
    assert kernelproof(*done.rows[0]["replay"].split()[1:]).returncode == 0


def test_a_program_with_the_protocol_runs_on_the_simulator(verify):
    program = staged("gfx942").path / "test_hip"
    flags = "--exe-features", "all", "--only", "fmha_gqa", "--on", "sim"
    done = verify("--backend", "hip", "--exe", program, *flags)
    assert [(row["status"], row["ran_on"]) for row in done.rows] == [("GREEN", "simulator")]


def test_the_plain_kernels_that_other_chips_get(verify):
    flags = (f"-I{CSRC}", "-DKP_ARCH=gfx942")
    plain = code_object(CSRC / "ops/attention/hsaco/fmha_fwd_mfma.cu", "gfx942", *flags)
    done = verify(
        "--hsaco",
        plain,
        "--kernel",
        "fmha_fwd_mfma_d128_g1_causal",
        "--only",
        "code-object-d128-g1-causal",
        "--on",
        "sim",
    )
    assert (done.returncode, len(done.rows)) == (0, 1), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("kernel", "status"),
    [("averages_v", "DRIFT"), ("writes_too_far", "FAULT"), ("too_many_arguments", "LAUNCH_FAIL")],
)
def test_a_wrong_kernel(verify, kernel, status):
    path = code_object("wrong_attention.hip", "gfx950")
    done = verify("--hsaco", path, "--kernel", kernel, "--only", "fmha_mha", "--on", "sim")
    assert done.returncode == 1
    assert list(statuses(done).values()) == [status, status]


def test_files_that_are_refused(verify, tmp_path):
    good, ours = hsaco(), "fmha_fwd_mfma_d64_g1"
    (cut := tmp_path / "cut short.hsaco").write_bytes(good.read_bytes()[:3000])
    (text := tmp_path / "text").write_text("s_endpgm\n")
    for flags, words in [
        ([cut, "--kernel", ours], "the code object is damaged: the file is cut short"),
        ([text, "--kernel", ours], "is not an AMD code object"),
        ([tmp_path / "absent", "--kernel", ours], "is not a file"),
        (
            [good, "--kernel", ours, "--arch", "gfx942"],
            "is for gfx950, and the simulated chip is gfx942",
        ),
        (
            [good, "--kernel", "mine", "--only", "fmha"],
            "no kernel `mine`. It has fmha_fwd_mfma_d128_g1",
        ),
        ([good, "--kernel", "mine"], "Pick its cases with --only"),
        ([good], "--hsaco and --kernel go together"),
    ]:
        done = verify("--on", "sim", "--hsaco", *flags)
        assert (done.returncode, words in done.said) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"HEAD_DIM": "12"}, "HEAD_DIM is 12, expected a multiple of 8"),
        ({"DEVICE_ID": "2"}, "DEVICE_ID is 2, and 2 devices are visible"),
        ({"KERNELPROOF_SIM_DEVICES": "0"}, "render and video groups"),
        ({"KERNELPROOF_SIM_ARCH": "gfx942"}, "the code is for gfx950"),
    ],
)
def test_test_hip_names_the_cause_of_a_failure(tmp_path, variables, words):
    sizes = {"NUM_HEADS": "1", "Q_LEN": "4", "KV_LEN": "4", "HEAD_DIM": "64", "DEVICE_ID": "0"}
    variables = preload.environment(amd.RUNTIMES) | sizes | {"IO_DIR": str(tmp_path)} | variables
    for name in "qkv":
        np.ones((4, int(variables["HEAD_DIM"])), np.float16).tofile(tmp_path / f"{name}.bin")
    done = subprocess.run(
        [staged().path / "test_hip"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode != 0
    assert words in done.stderr.splitlines()[-1]
    assert not (tmp_path / "output_o.bin").exists()
