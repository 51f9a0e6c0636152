"""The self-check passes, and fails when a bug is planted in the padder."""

from dataclasses import replace

import pytest

from kernelproof.pad import formats, plan, search, writer
from kernelproof.pad.geometry import Move
from kernelproof.pad.proof import check
from pad.checkpoints import DRAFTER_27B, HYBRID_27B, edit_json, hollow, sample


def appends_at_the_end(_):
    return lambda before, after, axis: [Move(0, 0, before.size(axis))]


def fills(weights=0, scales=None):
    def plant(real):
        def fill(name, *args):
            if not name.endswith(formats.SCALES):
                return weights
            return real(name, *args) if scales is None else scales

        return fill

    return plant


def forgets_to_move(suffix):
    def plant(real):
        def growth(split, *geometries):
            right = real(split, *geometries)
            unmoved = (Move(0, 0, split.tensor.shape[split.rule.dim]),)
            return replace(right, moves=unmoved) if suffix in split.tensor.name else right

        return growth

    return plant


def skips_mtp(real):
    return lambda *args: [s for s in real(*args) if not s.tensor.name.startswith("mtp.")]


def omits_head_dim(real):
    return lambda *args: {key: value for key, value in real(*args).items() if key != "head_dim"}


def allows_anything(_):
    return lambda *_: True


def ignores_blocks(_):
    return lambda request, ranks: -(-request.stock.intermediate_size // (32 * ranks)) * 32 * ranks


BUGS = {
    "widened groups not interleaved": (plan, "moves", appends_at_the_end, "qwen3 bf16 4", "differ"),
    "q, k, v padded as one": (plan, "moves", appends_at_the_end, "qwen3.5 fp32 3", "differ"),
    "dummy weights not zero": (plan, "fill_value", fills(1), "mistral fp16 3", "differ"),
    "NaN exponent": (plan, "fill_value", fills(scales=0xFF), "llama mxfp4 3", "NaN"),
    "infinite scale": (plan, "fill_value", fills(scales=float("inf")), "qwen2 fp8-rows 3", "NaN"),
    "bias left behind": (plan, "_growth", forgets_to_move(".bias"), "qwen2 bf16 4", "differ"),
    "row scales left": (plan, "_growth", forgets_to_move("_scale"), "qwen3 fp8-rows 4", "differ"),
    "block scales left": (
        plan,
        "_growth",
        forgets_to_move("_inv"),
        "drafter fp8-blocks 4",
        "differ",
    ),
    "convolution left": (plan, "_growth", forgets_to_move("conv1d"), "qwen3.5 bf16 3", "differ"),
    "MTP rows left": (plan, "_growth", forgets_to_move("mtp."), "qwen3.5 bf16 4", "MTP logits"),
    "MTP not padded": (plan, "take_inventory", skips_mtp, "qwen3.5 bf16 3", "mtp.layers.0"),
    "head_dim not stated": (writer, "padded_config", omits_head_dim, "qwen2 bf16 3", "not load"),
    "Llama's limit ignored": (search, "_loads", allows_anything, "llama bf16 3", "hidden_size"),
    "FP8 blocks cut": (search, "_mlp_width", ignores_blocks, "qwen3 fp8-blocks 3", "of 128"),
    "MXFP4 shard of 32": (search, "_mlp_width", ignores_blocks, "qwen3 mxfp4 3", "multiple of 64"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_the_proof(tmp_path, monkeypatch, bug):
    module, name, plant, case, expected = BUGS[bug]
    family, storage, ranks = case.split()
    folder = sample(tmp_path / "m", family, storage)
    assert check.prove(folder, int(ranks)) < check.TOLERANCE
    monkeypatch.setattr(module, name, plant(getattr(module, name)))
    with pytest.raises(check.ProofError, match=expected):
        check.prove(folder, int(ranks))


def test_the_self_check(pad):
    assert pad("--self-check").out.count(" ok, differs by ") == 6 * 7


@pytest.fixture
def one_sample(monkeypatch):
    monkeypatch.setattr(check, "FAMILIES", ["llama"])
    monkeypatch.setattr(check, "FORMATS", ["bf16"])


@pytest.mark.usefixtures("one_sample")
def test_a_failed_proof_is_a_failed_command(pad, monkeypatch):
    pad("--self-check", "--tp", 5)
    monkeypatch.setattr(plan, "fill_value", lambda *_: 1)
    assert "FAIL  llama in bf16 on 5 ranks" in pad("--self-check", "--tp", 5, status=1).out


@pytest.mark.usefixtures("one_sample")
def test_named_checkpoints_are_checked(tmp_path, model, pad, monkeypatch):
    monkeypatch.setenv("MODELS", str(tmp_path))
    assert "mtpfp8 is not a folder" in pad("--self-check", status=1).out

    hollow(tmp_path / "Qwen3.8-27B-MXFP4-mtpfp8", HYBRID_27B, "mxfp4")
    printed = pad("--self-check").out
    assert "and the preset's target" in printed
    assert "DFlash2-FP8: not there, skipped" in printed

    # Sound for the planner, but the preset counts on a scale beside each weight.
    monkeypatch.setenv("DRAFTER", str(hollow(tmp_path / "floats", DRAFTER_27B)))
    assert "q_proj 5, not 10" in pad("--self-check", status=1).out

    monkeypatch.delenv("MODELS")
    monkeypatch.delenv("DRAFTER")
    monkeypatch.setenv("SNAP", str(model))
    assert f"{model}: ok" in pad("--self-check").out
    edit_json(model / "config.json", intermediate_size=5)
    assert "disagrees with the tensors" in pad("--self-check", status=1).out
