"""What we ask of torch_npu, against doubles of it: the real one needs an NPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ascend.tools import script, stand_in, verify
from kernelproof.cli import main
from kernelproof.impls import npu
from models.configs import saved, without_transformers
from models.test_runs import SMALL

DOUBLE = Path(__file__).with_name("double")
no_npu = pytest.mark.skipif(bool(npu.sign_of_npu()), reason="this host has an NPU")

# Its tensors are on the stand-in, and have no DLPack. Its own launches wait in a queue until the
# stream is asked for, as torch_npu's do.
TENSORS = """
import sys
from pathlib import Path
from types import SimpleNamespace as Names

import numpy as np
import pytest

from kernelproof.device.npu import STAND_IN, started
from kernelproof.prebuilt.target import load_module

norm = load_module(Path(sys.argv[1]) / "xllm_norm.so")
acl, queue = started(STAND_IN), []
acl.call("SetDevice", 3)
stream = acl.new_stream()


class Tensor(type("torch._C.TensorBase", (), {})):
    requires_grad, format, device = False, 2, Names(type="npu", index=3)

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, f"torch.{values.dtype}"
        self.address = acl.allocate(values.nbytes)
        queue.append(lambda: acl.copy(self.address, values.ctypes.data, values.nbytes, 1, stream))

    data_ptr = lambda self: self.address
    element_size = lambda self: self.values.itemsize
    stride = lambda self: [step // self.values.itemsize for step in self.values.strides]
    new_empty = lambda self, *shape, dtype: Tensor(np.zeros(shape, dtype))


def current_stream(index):
    assert index == 3
    while queue:
        queue.pop()()
    return Names(npu_stream=stream)


sys.modules["torch"] = Names(uint8="uint8", npu=Names(current_stream=current_stream))
sys.modules["torch_npu"] = Names(get_npu_format=lambda tensor: tensor.format)

out, x, weight = (Tensor(np.full(shape, 3, "f2")) for shape in ((2, 8), (2, 8), 8))
x.values[1] = -5
norm.rms_norm(out, x, weight)
acl.copy(out.values.ctypes.data, out.address, out.values.nbytes, 2, stream)
assert out.values.tolist() == [[3] * 8, [-3] * 8] and acl.take_leftovers() == ""

weight.format = 29
with pytest.raises(ValueError, match="weight has NPU format 29, expected ND"):
    norm.rms_norm(out, x, weight)
x.device = Names(type="mlu", index=3)
with pytest.raises(ValueError, match="input is on .*mlu.*npu back end"):
    norm.rms_norm(out, x, weight)
"""

# A porter's file: one op that Ascend lacks, and ours for others.
KERNELS = """
import torch
from kernelproof.ops import fused_recurrent_gated_delta_rule, mrope, silu_and_mul

DEVICE = "npu"
ONE = torch.ones(1, device=DEVICE)

def attention_gate(out, x, gate):
    out.copy_(x * torch.sigmoid(gate.float()) * ONE)
"""


def test_the_modules_take_its_tensors_and_its_stream():
    subprocess.run([sys.executable, "-c", TENSORS, stand_in().parent], check=True)


@pytest.fixture
def two_npus(monkeypatch):
    """A host whose CANN is the stand-in, and whose staged build is said to be for CANN."""
    here, staged = Path.cwd(), Path(shutil.copytree(stand_in().parent, "ascend-0")).absolute()
    manifest = staged / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"arch": "cann"}))
    script(here, "exit 0", "npu-smi")
    Path("libascendcl.so").symlink_to(staged / "libacl_standin.so")
    Path("kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(DOUBLE)
    monkeypatch.setenv("KERNELPROOF_PREBUILT", str(staged))
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6")
    for name, folder in {"PATH": here, "LD_LIBRARY_PATH": here, "PYTHONPATH": DOUBLE}.items():
        monkeypatch.setenv(name, ":".join(filter(None, [str(folder), os.environ.get(name)])))


@no_npu
def test_in_a_process_that_has_it(two_npus):
    flags = "-q", "--noconftest", "-p", "no:cacheprovider", DOUBLE / "in_process.py"
    subprocess.run([sys.executable, "-m", "pytest", *flags], check=True)


@no_npu
@pytest.mark.parametrize("impl", ["torch", "ascend-0"])
def test_users_own_operators_get_a_worker_on_each_npu(two_npus, capsys, impl):
    run = verify(capsys, "--impl", impl, "--only", "silu_and_mul/with+tail")
    assert run.status == 0, run.out + run.err
    places = {(row["extra"]["device_id"], row["device"].split()[0]) for row in run.rows}
    assert places == {(0, "npu:0"), (1, "npu:1")}
    assert verify(capsys, "--impl", impl, "--devices", "2").status == 3


@no_npu
@pytest.mark.parametrize("device", [0, 1])  # together, the first to start may take every case
def test_a_file_may_serve_a_model_with_its_operators_and_ours(two_npus, capsys, device):
    flags = "--model", saved(SMALL["qwen3.5"]), "--skip", "full-size,lacking", "--devices", device
    with without_transformers():
        run = verify(capsys, "--impl", "kernels.py", *flags)
    assert run.status == 0, run.out + run.err
    green = [row for row in run.rows if row["status"] == "GREEN"]
    assert {row["device"].split()[0] for row in green} == {f"npu:{device}"}
    assert {row["family"] for row in green} == {
        *("attention_gate", "fused_recurrent_gated_delta_rule", "mrope", "silu_and_mul")
    }


@no_npu
def test_a_device_that_is_not_there_is_all_that_is_blamed(two_npus, capsys):
    run = verify(capsys, "--backend", "npu", "--devices", "2")
    assert (run.status, "no npu device 2" in run.err, "set_env" in run.err) == (3, True, False)


@no_npu
def test_without_an_npu_nothing_takes_its_place(capsys):
    Path("kernels.py").write_text(KERNELS)
    run = verify(capsys, "--impl", "kernels.py")
    assert (run.status, "this host has none" in run.err) == (3, True)
    assert verify(capsys, "--impl", "kernels.py", "--on", "sim").status == 2
    assert main(["hardware", "--backend", "npu"]) == 3


@no_npu
def test_make_hardware_takes_every_step_on_the_build_for_cann(two_npus, monkeypatch):
    from kernelproof import hardware
    from kernelproof.builder.toolchains import Recipe
    from kernelproof.builder.toolchains import npu as toolchain

    built, commands = [], []
    recipe = Recipe("npu", "ascend-standin", "cann", "")
    monkeypatch.setattr(toolchain, "recipes", lambda archs: [recipe])
    monkeypatch.setattr(hardware, "build_all", lambda *asked: built.append(asked[:2]) or [])
    monkeypatch.setattr(hardware, "_call", lambda words: commands.append(words[3:]) or (0, ""))
    assert main(["hardware", "--out", "out"]) == 0
    assert built == [(["npu"], ("cann",))]
    ours, by_torch, bench = map(" ".join, commands)
    assert "--on hardware --devices 0,1" in ours
    assert by_torch.startswith("verify --impl")
    assert "--strict" not in by_torch
    assert bench.startswith("bench --backend npu")
