"""Programs that follow the manual of release 0.1.0 still run. CHANGELOG.md has the exceptions."""

import importlib
import json
import math
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import radiance_tp3pad as tp
from kernelproof import ops, sim, testing
from manual.pages import blocks, follow
from programs import ROOT, run
from verifier.tools import write

HERE = Path(__file__).parent
_, *_PARTS = re.split(r"^## (\S+)\n", (HERE / "examples.md").read_text("utf-8"), flags=re.M)
PAGES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
FLAGS = json.loads((HERE / "stored/flags.json").read_text())
SPLIT = HERE / "split_spec.py"

# simulator.md names this file, and does not show it.
SCALE = """
```cuda
// scale.cu
extern "C" __global__ void scale(float* y, const float* x, float factor, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = factor * x[i];
}
```
```sh
nvcc -ptx -arch=sm_80 -lineinfo scale.cu
```
"""


def shown(name):
    (block,) = [each for each in blocks(PAGES["your-kernels.md"]) if each.file_name == name]
    return write(name, block.text)


def normalised(x):
    x = np.asarray(x, np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def statuses(done):
    return done.status, {row["status"] for row in done.rows}


def check_readme(x, out, **_):
    np.testing.assert_allclose(out, normalised(x), rtol=1e-3, atol=1e-6)


def check_ops(x, out, weights, ids, xllm_norm, **_):
    np.testing.assert_allclose(out.float(), normalised(x.float()), rtol=8e-3)
    np.testing.assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    assert (ids.shape, xllm_norm.__backend__) == ((4, 8), "cpu")


def check_attention(q, k, v, out, lse, **_):
    scores = q @ k.T * 512**-0.5
    np.testing.assert_allclose(out[0], scores.softmax(-1) @ v, atol=1e-5)
    np.testing.assert_allclose(lse[0], scores.logsumexp(-1), atol=1e-4)


def check_simulator(x, y, launch, ptx, **_):
    assert (y == 2 * x).all()
    assert (launch.sectors_read, launch.distinct_sectors_written) == (125, 125)
    assert (launch.load_widths, launch.bank_conflicts) == ({4: 1000}, 0)
    assert sum(site.executed for site in launch.sites) == launch.instructions

    with pytest.raises(sim.KernelFaultError) as raised:
        sim.Module(ptx).launch("scale", 4, 256, y[:999], x, 2.0, 1000, shared_bytes=0)
    (found,) = raised.value.findings
    assert (found.kind, found.kernel, found.count) == ("out-of-bounds", "scale", 1)
    assert (found.block, found.thread) == ((3, 0, 0), (231, 0, 0))
    assert found.source.endswith("scale.cu:4")
    assert all([found.detail, found.address, found.instruction])
    with pytest.raises(sim.SimulatorError):
        sim.launch("not PTX", "scale", 1, 1)


CHECKS = {
    "README.md": check_readme,
    "ops.md": check_ops,
    "attention.md": check_attention,
    "simulator.md": check_simulator,
}


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.usefixtures("cli")
def test_a_pages_python_runs_and_its_commands_parse(page, tmp_path):
    variables = follow(SCALE * (page == "simulator.md") + PAGES[page], tmp_path)
    if page in CHECKS:
        CHECKS[page](**variables)


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there(cli, capsys, command):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert set(FLAGS[command].split()) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_a_kernel_beside_torchs_with_every_report(cli):
    impls = ("--impl", "torch", "--impl", shown("my_kernels.py"))
    cases = ("--only", "rms_norm/plain/bf16", "--skip", "fused,gemma,hardening", "--slack", 2)
    done = cli.verify(*impls, *cases, "--junit", "ci.xml", "--html", "report.html")
    assert statuses(done) == (0, {"GREEN"}), done.out
    assert done.rows[-1]["extra"]["versus"]["target"] == "torch"
    assert all("rms_norm" in Path(name).read_text("utf-8") for name in ("ci.xml", "report.html"))


def test_the_triton_kernel(cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    done = cli.verify("--impl", shown("my_triton.py"), "--only", "silu_and_mul/plain/fp16")
    assert statuses(done) == (0, {"GREEN"}), done.out


def test_a_models_shapes(cli):
    done = cli.verify("--backend", "cpu", "--no-build", *model(), "--only", "silu_and_mul")
    assert statuses(done) == (0, {"GREEN"}), done.out


def model():
    config = json.loads((HERE / "stored/model/config.json").read_text()) | {"head_dim": 8}
    return "--model", write("config.json", json.dumps(config)), "--tp", 2


@pytest.mark.usefixtures("cli")
def test_the_pytest_example():
    """The whole suite on this kernel is among today's examples, so a few of its cases do here."""
    shown("my_kernels.py")
    command = (sys.executable, "-m", "pytest", "-q", shown("test_my_kernels.py"), "-k", "plain")
    assert re.search(r"\d+ passed, \d+ deselected", run(*command).stdout)


def test_the_softmax_spec(cli):
    spec, kernel = shown("softmax_spec.py"), shown("my_softmax.py")
    assert "softmax/width-1000/bf16" in cli("list", "--cases", "--spec", spec).out
    done = cli.verify("--spec", spec, "--impl", kernel, "--only", "width-1000/bf16")
    assert statuses(done) == (0, {"GREEN"}), done.out

    softmax, right = runpy.run_path(spec)["Softmax"](), runpy.run_path(kernel)["softmax"]
    assert len(testing.assert_passes(right, softmax)) > 50
    (check,) = testing.checks(softmax, suite="quick", only="width-1000/bf16", seed=1, slack=1.0)
    with pytest.raises(AssertionError, match="DRIFT"):
        check(lambda out, x: out.copy_(x.softmax(0)), arrays="torch", device="cpu")


def test_a_spec_with_every_other_member(cli):
    own = ("--spec", SPLIT)
    done = cli.verify(*own, "--impl", SPLIT)
    assert statuses(done) == (0, {"GREEN"}), done.out
    assert "split/whole/fp32@after-other-data" in [row["name"] for row in done.rows]
    assert "split/hidden/fp16" in cli("list", "--cases", *own, *model()).out

    assert cli("mutants", *own, "--json", "report.json").status == 0
    assert all(bug in Path("report.json").read_text() for bug in ("ignores first", "forgets the"))

    wrong = write("wrong.py", SPLIT.read_text() + "right, split = split, lambda *a: right(*a[:2])")
    smallest = cli.verify(*own, "--impl", wrong, "--only", "mine").row["extra"]["smallest"]
    assert (smallest["shape"], smallest["sizes"]) == ([1, 2], {"first": 1})


def test_the_names_of_the_public_modules():
    names = {
        "kernelproof.ops": "rms_norm fused_add_rms_norm silu_and_mul gelu_and_mul act_and_mul "
        "gelu_tanh_and_mul rotary_embedding reshape_paged_cache block_copy moe_fused_topk "
        "moe_compute_index moe_combine_result attention paged_attention register_with_torch",
        "kernelproof.testing": "Check INT64 FP32",
        "kernelproof.sim": "Finding Launch Site",
    }
    for module, listed in names.items():
        assert set(listed.split()) <= set(dir(importlib.import_module(module)))


def test_the_ops_take_their_keywords():
    x, one = np.array([[3, 4]], np.float32), np.ones(2, np.float32)
    out, gated, residual = np.empty_like(x), np.empty((1, 1), np.float32), x / 2
    ops.rms_norm(output=out, input=x, weight=one, eps=12.5)
    ops.fused_add_rms_norm(input=x / 2, residual=residual, weight=one, epsilon=12.5)
    ops.act_and_mul(out=gated, input=x, act_mode="silu")
    expected = [0.6, 0.8, 3, 4, 12 / (1 + math.exp(-3))]
    np.testing.assert_allclose(np.hstack([out, residual, gated])[0], expected, rtol=1e-6)

    quarter_turn, query = np.array([[0, 1]], np.float32), x.copy()
    rope = {"positions": np.array([0]), "key": None, "is_neox": False, "head_size": 2}
    ops.rotary_embedding(query=query, cos_sin_cache=quarter_turn, **rope)
    assert query.tolist() == [[-4, 3]]

    routing = {"renormalize": True, "correction_bias": None, "scoring_func": "sigmoid"}
    weights, ids = ops.moe_fused_topk(gating_output=x, topk=1, **routing)
    assert ops.moe_compute_index(expert_id=ids, num_experts=2)[2].tolist() == [0, 1]
    ops.moe_combine_result(gemm2=x, reduce_weight=weights, N=1, topk=1, out=out)
    assert out.tolist() == [[3, 4]]

    caches = {f"{it}_cache": np.zeros((2, 1, 1, 8), np.float32) for it in ("key", "value")}
    token, attended = np.ones((1, 1, 8), np.float32), np.empty((1, 1, 8), np.float32)
    ops.reshape_paged_cache(slot_ids=np.array([1]), keys=token, values=5 * token, **caches)
    options = {"q_starts": None, "scale": None, "mask": "causal", "window": 0, "prefix": 0}
    table = {"block_table": np.array([[1]]), "kv_lens": np.array([1])}
    ops.paged_attention(out=attended, q=token, **caches, **table, **options, sink=None, lse=None)
    assert (attended == 5).all()


def test_block_copy_by_address_and_the_operators_that_differ():
    import torch

    ops.register_with_torch()
    keys, values = torch.arange(4.0)[:, None].clone(), torch.arange(4.0)[:, None].clone()
    src, dst, cum_sum = torch.tensor([[3], [0], [1]], dtype=torch.int32)
    torch.ops.kernelproof.block_copy([keys], [values], src, dst, cum_sum)

    (path,) = ROOT.glob("prebuilt/cpu-*/xllm_cache.so")
    spec = importlib.util.spec_from_file_location("xllm_cache", path)
    xllm_cache = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(xllm_cache)
    addresses = [torch.tensor([cache.data_ptr()]) for cache in (keys, values)]
    xllm_cache.block_copy(*addresses, src, dst + 1, cum_sum, 1, torch.float32)
    assert keys.tolist() == values.tolist() == [[3], [3], [2], [3]]

    out, weights = torch.empty(2, 1), torch.ones(2, 2)
    assert torch.ops.kernelproof.moe_combine_result.into(keys, weights, 2, 2, out) is None
    assert out.tolist() == [[6], [5]]


def test_padding_a_checkpoint(cli):
    shutil.copytree(HERE / "stored/model", "model")
    assert cli("pad", "model", "--tp", 3, "--keep-group-size", "--intermediate", 24).status == 0
    assert cli("pad", "model", "--tp", 3, "--out", "padded", "--sync").status == 0
    assert json.loads(Path("padded/config.json").read_text())["num_attention_heads"] == 6


def test_radiance_tp3pad(monkeypatch):
    monkeypatch.setenv("RADIANCE_TP_PAD", "3")
    monkeypatch.delenv("RADIANCE_TP_PAD_INTERMEDIATE", raising=False)
    assert (tp.enabled(), tp.padded_intermediate(), tp.vocab_pad_multiple(64)) == (3, 17472, 192)
    assert tp.PAD == 3
    sizes = tp.TARGET_STOCK, tp.target_padded(), tp.DRAFTER_STOCK, tp.drafter_padded()
    assert [each["num_attention_heads"] for each in sizes] == [24, 36, 32, 48]

    name, weight = "layers.0.self_attn.k_proj.weight", np.ones((1024, 1), np.float32)
    plan = tp.plan_shape(name, weight.shape, "drafter", intermediate=None)
    _label, kind, new_shape, _sections = plan
    assert (kind, list(new_shape)) == ("rows", [1536, 1])
    assert tp.pad_tensor(name, weight, plan).sum() == 1024
    assert tp.fill_value(f"{name}_scale", "uint8", kind="rows") == 0x7F

    config = SimpleNamespace(architectures=["DFlash2DraftModel"], **tp.DRAFTER_STOCK)
    config.num_hidden_layers = 1
    assert tp.maybe_pad_config(hf_config=config, hf_text_config=config) == "drafter"
    loading = SimpleNamespace(hf_config=config, hf_text_config=config)
    stream = tp.pad_weights([(name, weight)], loading)
    assert next(stream)[1].shape == (1536, 1)
    with pytest.raises(RuntimeError):  # the layer's other tensors never came
        next(stream)
