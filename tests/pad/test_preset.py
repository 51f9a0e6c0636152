"""radiance_tp3pad: the surface that engines' loaders call."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import radiance_tp3pad as tp
from kernelproof.pad.plan import Options, make_job
from pad.checkpoints import DRAFTER_27B, HYBRID_27B, hollow, stored_shapes

LAYER = "model.language_model.layers.0"


@pytest.fixture
def switched_on(monkeypatch):
    monkeypatch.setenv("RADIANCE_TP_PAD", "3")


def shapes_only(config, storage):
    torch = pytest.importorskip("torch")
    return [(n, torch.empty(s, device="meta")) for n, _, s in stored_shapes(config, storage)]


def model_config(config):
    loaded = SimpleNamespace(**config)
    return SimpleNamespace(hf_config=loaded, hf_text_config=loaded)


def test_the_preset_is_the_planners_answer(tmp_path):
    target = hollow(tmp_path / "target", HYBRID_27B, "mxfp4")
    drafter = hollow(tmp_path / "drafter", DRAFTER_27B, "fp8-blocks")
    job = make_job(target, tp.PAD, drafter, Options(keep_group_size=True))
    assert job.model.after.counts() == tp.target_padded()
    assert job.drafter.after.counts() == tp.drafter_padded()
    for spec, plan in zip(("target", "drafter"), job.plans, strict=True):
        for name, tensor in plan.checkpoint.tensors.items():
            preset = tp.plan_shape(name, tensor.shape, spec)
            assert tuple(preset.new_shape if preset else tensor.shape) == plan.shape_of(tensor)


def test_the_environment_is_read_on_every_call(monkeypatch):
    assert (tp.enabled(), tp.vocab_pad_multiple(64), tp.padded_intermediate()) == (0, 64, 17472)
    monkeypatch.setenv("RADIANCE_TP_PAD", "3")
    monkeypatch.setenv("RADIANCE_TP_PAD_INTERMEDIATE", "17408")
    assert (tp.enabled(), tp.vocab_pad_multiple(256)) == (3, 768)
    assert tp.target_padded()["intermediate_size"] == 17408
    assert tp.plan_shape(f"{LAYER}.mlp.up_proj.weight", [17408, 2560], "target") is None


@pytest.mark.parametrize(
    ("variable", "value", "call"),
    [
        ("RADIANCE_TP_PAD", "2", tp.enabled),
        *(
            ("RADIANCE_TP_PAD_INTERMEDIATE", value, tp.padded_intermediate)
            for value in ("17344", "17440", "wide")
        ),
    ],
)
def test_a_wrong_setting(monkeypatch, variable, value, call):
    monkeypatch.setenv(variable, value)
    with pytest.raises(RuntimeError, match=f"{variable} is '{value}'"):
        call()


def test_plan_shape():
    assert tp.plan_shape(f"{LAYER}.linear_attn.conv1d.weight", [10240, 1, 4], "target") == (
        "conv1d",
        "sections",
        [11520, 1, 4],
        ([2048, 2048, 6144], [2304, 2304, 6912]),
    )
    for shape in ([], [5120], [5120, 1]):
        assert tp.plan_shape(f"{LAYER}.self_attn.o_proj.weight_scale", shape, "target") is None
    assert tp.plan_shape("model.visual.blocks.0.mlp.up_proj.weight", [17408, 8], "target") is None
    with pytest.raises(RuntimeError, match="cannot grow by exactly 1536/1024"):
        tp.plan_shape(f"{LAYER}.self_attn.k_proj.weight", [1023, 8], "target")
    with pytest.raises(ValueError, match="'target' or 'drafter'"):
        tp.plan_shape("x", [1], "draft")


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("name", "real", "expected"),
    [
        ("self_attn.k_proj.weight", [[1], [2]], [[1], [2], [0]]),
        ("self_attn.k_proj.weight_scale", [[1], [2]], [[1], [2], [0x7F]]),
        ("self_attn.o_proj.weight_scale", [[1, 2]], [[1, 2, 0]]),
        (
            "linear_attn.conv1d.weight",
            [1] * 8 + [2] * 8 + [3] * 24,
            [*[1] * 8, 0, *[2] * 8, 0, *[3] * 24, 0, 0, 0],
        ),
    ],
)
def test_pad_tensor(library, name, real, expected):
    tensor = np.array(real, np.uint8)
    if library == "torch":
        tensor = pytest.importorskip("torch").from_numpy(tensor)
    padded = tp.pad_tensor(name, tensor, tp.plan_shape(name, tensor.shape, "target"))
    assert (padded.tolist(), padded.dtype) == (expected, tensor.dtype)


@pytest.mark.usefixtures("switched_on")
def test_a_config_is_widened_once():
    outer, text = SimpleNamespace(model_type="qwen3_5"), SimpleNamespace(**HYBRID_27B)
    assert tp.maybe_pad_config(outer, text) == "target"
    assert vars(text) == HYBRID_27B | tp.target_padded()
    once = copy.deepcopy(text)
    assert tp.maybe_pad_config(outer, text) == "target"
    assert text == once

    other_size = SimpleNamespace(**HYBRID_27B | {"hidden_size": 4096})
    with pytest.raises(RuntimeError, match="hidden_size is 4096, not 5120"):
        tp.maybe_pad_config(outer, other_size)


@pytest.mark.usefixtures("switched_on")
@pytest.mark.parametrize(
    ("config", "storage", "layer", "rows"),
    [(HYBRID_27B, "mxfp4", "mtp.layers.0", 18432), (DRAFTER_27B, "fp8-blocks", "layers.0", 6144)],
)
def test_pad_weights_counts_what_it_pads(config, storage, layer, rows):
    weights, query = shapes_only(config, storage), f"{layer}.self_attn.q_proj.weight"
    padded = dict(tp.pad_weights(iter(weights), model_config(config)))
    assert (len(padded), len(padded[query])) == (len(weights), rows)

    drifted = [(name.replace(query, "renamed"), tensor) for name, tensor in weights]
    with pytest.raises(RuntimeError, match=r"q_proj \d+, not \d+"):
        list(tp.pad_weights(drifted, model_config(config)))


@pytest.mark.parametrize(
    ("setting", "config"),
    [
        ("0", HYBRID_27B),
        ("3", {"model_type": "llama"}),
        ("3", HYBRID_27B | {"kernelproof_pad": {}}),
    ],
)
def test_other_loads_pass_unchanged(monkeypatch, setting, config):
    monkeypatch.setenv("RADIANCE_TP_PAD", setting)
    loading, weights = model_config(config), [(f"{LAYER}.self_attn.q_proj.weight", object())]
    assert list(tp.pad_weights(weights, loading)) == weights
    assert vars(loading.hf_config) == config
