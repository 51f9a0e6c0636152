"""The verifier on a host with no GPU, for kernels that take torch's CUDA tensors."""

import json
import sys

import pytest

import smollm2
from kernelproof.prebuilt import gpus
from kernelproof.prebuilt.find import find_target
from programs import ROOT, run
from torch_cuda.environment import INSIDE, python, simulated

# On a host with a GPU the simulator has to be asked for.
HAS_GPU = bool(gpus.signs_of_device("cuda"))
ON_SIM = ("--on", "sim") * HAS_GPU

SILU = """
import torch, triton, triton.language as tl
DEVICE = "cuda"

@triton.jit
def gate(out, x, width, out_step, x_step, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    a = tl.load(x + row * x_step + at, at < width).to(tl.float32)
    b = tl.load(x + row * x_step + width + at, at < width + {beyond}).to(tl.float32)
    tl.store(out + row * out_step + at, a * tl.sigmoid(a) * b, at < width)

def silu_and_mul(out, input):
    width = out.shape[-1]
    block = 2 * triton.next_power_of_2(width)
    gate[(len(out),)](out, input, width, out.stride(0), input.stride(0), block)
"""
CANDIDATE = """
import sys, torch
sys.path.append({inside!r})
from triton_kernels import double

def kernel(x):
    return double(x.contiguous(), x.new_empty(x.shape), beyond={beyond})
"""
REFERENCE = """
import torch

def reference(x):
    return x * 2

def inputs():
    return (torch.randn(3, 50, device="cuda"),)
"""
OWN_TEST = """
import torch
torch.cuda.is_available()  # torch remembers this
from kernelproof.testing import assert_matches
from triton_kernels import double

x = torch.randn(300, device="cuda")
print(assert_matches(lambda x: double(x, torch.empty_like(x)), lambda x: 2 * x, x).ran_on)
for mistake in ({"beyond": 1}, {"n": 299}):
    try:
        assert_matches(lambda x: double(x, torch.empty_like(x), **mistake), lambda x: 2 * x, x)
    except AssertionError as error:
        print(" ".join(str(error).split()))
"""
VERDICTS = [(0, 0, "GREEN"), (1, 1, "FAULT")]


def verify(folder, *arguments, status):
    command = ("-m", "kernelproof", "verify", *arguments, *ON_SIM, "--json", "rows.json")
    done = python(*command, cwd=folder, status=status)
    assert "go to the simulator, not to a GPU" in done.stdout + done.stderr
    rows = json.loads((folder / "rows.json").read_text())
    assert {row["ran_on"] for row in rows} == {"simulator"}
    return rows


@pytest.mark.parametrize(("beyond", "status", "verdict"), VERDICTS)
def test_a_file_whose_device_is_cuda(tmp_path, beyond, status, verdict):
    (tmp_path / "kernels.py").write_text(SILU.format(beyond=beyond))
    case = ("--only", "silu_and_mul/plain/fp32", "--skip", "@")
    rows = verify(tmp_path, "--impl", "kernels.py", *case, status=status)
    assert {row["status"] for row in rows} == {verdict}
    assert all(("out-of-bounds" in row["detail"]) == bool(beyond) for row in rows)


@pytest.mark.parametrize(("beyond", "status", "verdict"), VERDICTS)
def test_a_reference_of_the_users(tmp_path, beyond, status, verdict):
    (tmp_path / "mine.py").write_text(CANDIDATE.format(beyond=beyond, inside=str(INSIDE)))
    (tmp_path / "doubling.py").write_text(REFERENCE)
    rows = verify(tmp_path, "--impl", "mine.py", "--reference", "doubling.py", status=status)
    assert {row["status"] for row in rows} == {verdict}


def test_a_folder_of_modules(tmp_path):
    cases = ("--only", "/rms_norm/plain/bf16,silu_and_mul/plain/fp16", "--skip", "@")
    rows = verify(tmp_path, "--impl", find_target("cuda").path, *cases, status=0)
    assert {row["status"] for row in rows} == {"GREEN"}


@pytest.mark.parametrize("under_sim", [True, *[False] * (not HAS_GPU)])
def test_assert_matches(under_sim):
    start = simulated if under_sim else python
    done = start("-c", OWN_TEST, cwd=INSIDE, status=int(under_sim))
    right, overread, unwritten = done.stdout.splitlines()
    assert right == "simulator"
    assert "FAULT" in overread and "out-of-bounds" in overread
    assert "299" in unwritten
    assert ("this host has no GPU" in done.stderr) == (not under_sim)


@pytest.mark.parametrize(
    "source", [smollm2.SOURCES[0], pytest.param(smollm2.SOURCES[1], marks=pytest.mark.soak)]
)
def test_a_whole_model_gives_the_cpus_tokens(source, tmp_path_factory):
    folder = smollm2.folder_from(source, tmp_path_factory)
    script = (
        ROOT / "examples/generate.py",
        "--model",
        folder,
        "--tokens",
        8,
        "Hi",
        "Name a river.",
    )
    on_cuda = simulated(*script, "--device", "cuda")
    assert on_cuda.stdout == run(sys.executable, *script, "--device", "cpu").stdout
    assert " 0 launches" not in on_cuda.stderr


def test_doctor_says_which_build_torch_is():
    arguments = ("-m", "kernelproof", "doctor", "--backend", "sim")
    assert "a CUDA build" in python(*arguments).stdout
    assert "is a CPU build" in run(sys.executable, *arguments).stdout
