"""The self-check passes, and fails when a bug is planted in the padder."""

import os
from dataclasses import replace

import numpy as np
import pytest

from kernelproof.pad import forms, plan, search, stream
from kernelproof.pad.families import MISTRAL
from kernelproof.pad.geometry import Move
from kernelproof.pad.plan import Source
from kernelproof.pad.proof import check
from pad.checkpoints import DRAFTER_27B, HYBRID_27B, edit_json, hollow, sample


def appends_at_the_end(_):
    return lambda before, after, axis: [Move(0, 0, before.size(axis))]


def changes(where, **fields):
    """Each field of the growths of the tensors whose names hold `where` gets a function's value."""

    def plant(real):
        def growth(split, *geometries):
            right = real(split, *geometries)
            if where not in split.tensors[0].name:
                return right
            return replace(right, **{key: wrong(right) for key, wrong in fields.items()})

        return growth

    return plan, "_growth", plant


def fills(where, value):
    return changes(where, fill=lambda _: value)


def unmoved(where):
    return changes(where, moves=lambda g: (Move(0, 0, g.split.tensors[0].shape[g.split.dim]),))


def in_halves(growth):
    [(_, _, length)] = growth.moves
    return Move(0, 0, length // 2), Move(length // 2, growth.shape[1] // 2, length // 2)


def skips(where):
    def plant(real):
        def inventory(*args):
            right = real(*args)
            for split in right.splits:
                split.tensors[:] = [t for t in split.tensors if where not in t.name]
            return replace(right, splits=[split for split in right.splits if split.tensors])

        return inventory

    return plan, "take_inventory", plant


def omits(key):
    def plant(real):
        return lambda *args: {name: value for name, value in real(*args).items() if name != key}

    return forms, "padded_config", plant


def leaves_mtp_rows(real):
    def pad(self, tensor, growth):
        appended = replace(growth, moves=(Move(0, 0, tensor.shape[growth.split.dim]),))
        real(self, tensor, appended if tensor.name.startswith("mtp.") else growth)

    return pad


def keeps_the_groups_numbers(_):
    def pad_index(self, tensor, growth):
        real = self._array(tensor.offset, tensor.nbytes).view(np.int32)
        padded = np.arange(growth.shape[0], dtype=np.int32) // 32
        for source, target, length in growth.moves:
            padded[target : target + length] = real[source : source + length]
        self.write(padded.tobytes())

    return pad_index


def numbers_groups_in_order(_):
    return lambda self, _, g: self.write((np.arange(g.shape[0], dtype=np.int32) // 32).tobytes())


def ignores_blocks(_):
    def finish(request, geometry, ranks):
        step = 32 * ranks
        return replace(geometry, **{k: -(-w // step) * step for k, w in geometry.widths().items()})

    return finish


APPENDED = (plan, "moves", appends_at_the_end)
CUT = (search, "_finish", ignores_blocks)
ANY_HEADS = (search, "_loads", lambda _: lambda *_: True)
INDEX = (stream.Stream, "_pad_group_index")
NOT_ZERO = "not exactly zero"
BUGS = {
    "widened groups not interleaved": (APPENDED, "qwen3 bf16 4", "differ"),
    "q, k, v padded as one": (APPENDED, "qwen3.5 fp32 3", "differ"),
    "dummy weights not zero": (fills("", 1), "mistral fp16 3", "differ"),
    "dummy columns not zero": (fills("down_proj", 1), "mistral fp16 3", NOT_ZERO),
    "NaN exponent": (fills("_scale", 0xFF), "llama mxfp4 3", "NaN"),
    "infinite scale": (fills("_scale", float("inf")), "qwen2 fp8-rows 3", "NaN"),
    "bias left behind": (unmoved(".bias"), "qwen2 bf16 4", "differ"),
    "row scales left": (unmoved("_scale"), "qwen3 fp8-rows 4", "differ"),
    "block scales left": (unmoved("_inv"), "drafter fp8-blocks 4", "differ"),
    "convolution left": (unmoved("conv1d"), "qwen3.5 bf16 3", "differ"),
    "MTP rows left": ((stream.Stream, "pad", leaves_mtp_rows), "qwen3.5 bf16 4", "MTP logits"),
    "MTP not padded": (skips("mtp."), "qwen3.5 bf16 3", "mtp.layers.0"),
    "head_dim not stated": (omits("head_dim"), "qwen2 bf16 3", "not load"),
    "Llama with biases as Mistral": (
        (Source, "stand_in", lambda _: MISTRAL),
        "llama-biased bf16 3",
        "no biases",
    ),
    "Seed-OSS's last bias left off": (omits("attention_out_bias"), "llama-biased bf16 3", "o_proj"),
    "FP8 blocks cut": (CUT, "qwen3 fp8-blocks 3", "of 128"),
    "MXFP4 shard of 32": (CUT, "qwen3 mxfp4 3", "multiples of 64"),
    "Llama left as Llama": (
        (forms, "needs_stand_in", lambda _: lambda *_: None),
        "llama bf16 3",
        "hidden",
    ),
    "Mistral's window left on": (omits("sliding_window"), "llama bf16 3", "window of 4096"),
    "Gemma's limit ignored": (ANY_HEADS, "gemma3 bf16 3", "hidden_size"),
    "fused q, k, v padded as one": (unmoved("qkv_proj"), "phi3 bf16 3", "differ"),
    "fused gate and up padded as one": (unmoved("gate_up_proj"), "phi3 awq 2", "differ"),
    "stacked gate and up padded as one": (unmoved("gate_up_proj"), "qwen3.5-moe bf16 2", "differ"),
    "stacked scales left": (unmoved("gate_up_proj_scale"), "qwen3.5-moe fp8-blocks 2", "differ"),
    "interleaved taken for fused": (
        changes("gate_up", moves=in_halves),
        "gpt-oss mxfp4 3",
        "differ",
    ),
    "experts' dummy bias not zero": (fills("gate_up_proj_bias", 1), "gpt-oss bf16 3", NOT_ZERO),
    "sinks left": (unmoved("sinks"), "gpt-oss mxfp4 4", "differ"),
    "one expert not padded": (skips("experts.2."), "mixtral bf16 3", "experts.2"),
    "experts' FP8 blocks cut": (CUT, "qwen3-moe fp8-blocks 3", "of 128"),
    "shared experts not padded": (skips("shared_experts"), "glm4.5 bf16 3", "shared_experts"),
    "gated shared expert not padded": (skips("shared_expert."), "qwen3-next bf16 3", "shared_exp"),
    "last layer's MTP not padded": (skips("layers.2."), "deepseek-v3 bf16 3", "layers.2"),
    "latent values not zero": (fills("kv_b_proj", 1), "deepseek-v3 bf16 3", NOT_ZERO),
    "latent queries not padded": (skips("q_b_proj"), "deepseek-v3 fp8-blocks 3", "q_b_proj"),
    "qkvz taken for two sections": (
        changes("qkvz", moves=lambda g: (Move(0, 0, 64), Move(64, 96, 256))),
        "qwen3-next bf16 3",
        "differ",
    ),
    "AWQ codes of 0": (fills("down_proj.qweight", 0), "qwen2 awq 3", NOT_ZERO),
    "AWQ zero points of 0": (fills("qzeros", 0), "qwen2 awq 3", "differ"),
    "AWQ zero points left": (unmoved("qzeros"), "qwen2 awq 4", "differ"),
    "GPTQ zero points not less one": (fills("qzeros", 0x88888888), "qwen2 gptq 3", "zero point"),
    "GPTQ v2 taken for v1": (fills("qzeros", 0x7F7F7F7F), "qwen2 gptq-v2-rows 3", "zero point"),
    "g_idx not renumbered": ((*INDEX, keeps_the_groups_numbers), "qwen2 gptq 4", "g_idx"),
    "activation order lost": (
        (*INDEX, numbers_groups_in_order),
        "qwen2 gptq-act-order 4",
        "differ",
    ),
    "weight_shape left": (changes("", matrix=lambda g: g.split.matrix), "qwen2 ct-int4 3", "says"),
    "packed codes of 0": (fills("down_proj.weight_packed", 0), "qwen2 ct-int4 3", NOT_ZERO),
    "packed zero points left": (unmoved("zero_point"), "qwen2 ct-int4-zeros 4", "differ"),
    "INT8 scales left": (unmoved("_scale"), "qwen2 ct-int8 4", "differ"),
    "NVFP4 NaN scale": (fills("weight_scale", 0x7F), "qwen3-moe nvfp4 3", "NaN"),
    "NVFP4 scales left": (unmoved("weight_scale"), "qwen2 ct-nvfp4 4", "differ"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_the_proof(tmp_path, monkeypatch, bug):
    (module, name, plant), case, expected = BUGS[bug]
    family, storage, ranks = case.split()
    folder = sample(tmp_path / "m", family, storage)
    assert check.prove(folder, int(ranks)) < check.TOLERANCE
    monkeypatch.setattr(module, name, plant(getattr(module, name)))
    with pytest.raises(check.ProofError, match=expected):
        check.prove(folder, int(ranks))


def test_the_self_check(pad, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # a thousand waits for the disk
    assert pad("--self-check").out.count(" ok, differs by ") == 16


@pytest.fixture
def one_sample(monkeypatch):
    monkeypatch.setattr(check, "FAMILIES", ["llama"])
    monkeypatch.setattr(check, "FORMATS", ["bf16"])


@pytest.mark.usefixtures("one_sample")
def test_a_failed_proof_is_a_failed_command(pad, monkeypatch):
    pad("--self-check", "--tp", 5)
    module, name, plant = fills("", 1)
    monkeypatch.setattr(module, name, plant(getattr(module, name)))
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
