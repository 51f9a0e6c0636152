"""`impl=`: someone else's kernels in a model, and the first call that goes wrong."""

import functools
import pickle
import types

import pytest
import torch

import kernelproof
from kernelproof import ops
from kernelproof.prebuilt.find import find_targets
from patch.small_models import FAMILIES, assert_same, generated, logits, prompts, small

QWEN = "qwen3_5_moe_text"
RIGHT_NORM = """
def rms_norm(output, input, weight, eps=1e-6):
    x = input.float()
    output.copy_((x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()).to(input.dtype) * weight)
"""
NUMPY_NORM = """
ARRAYS = "numpy"
def rms_norm(output, input, weight, eps=1e-6):
    x = input.astype("float32")
    output[...] = (x / ((x * x).mean(-1, keepdims=True) + eps) ** 0.5).astype(input.dtype) * weight
"""
# Each op, a model that calls it, its first layer, and the argument that it writes.
FIRST_CALLS = [
    ("rms_norm", "llama", "0.input_layernorm", 0),
    ("rotary_embedding", "llama", "0.self_attn", 2),
    ("attention", "gpt_oss", "0.self_attn", 0),
    ("silu_and_mul", "llama", "0.mlp", 0),
    ("act_and_mul", "gemma3_text", "0.mlp", 0),
    ("gelu_tanh_and_mul", "gemma3_text", "0.mlp", 0),
    ("gemma_rms_norm", QWEN, "0.input_layernorm", 4),
    ("gated_layer_norm", QWEN, "0.linear_attn.norm", None),
    ("causal_conv1d_fn", QWEN, "0.linear_attn", 3),
    ("causal_conv1d_update", QWEN, "0.linear_attn", None),
    ("fused_gdn_gating", QWEN, "0.linear_attn", None),
    ("chunk_gated_delta_rule", QWEN, "0.linear_attn", None),
    ("fused_recurrent_gated_delta_rule", QWEN, "0.linear_attn", 6),
    ("fused_qk_norm_rope", QWEN, "1.self_attn", 0),
    ("rotary_embedding", QWEN, "1.self_attn", 1),
    ("attention_gate", QWEN, "1.self_attn", 0),
    ("moe_fused_topk", QWEN, "0.mlp.gate", None),
    ("grouped_topk", "deepseek_v3", "1.mlp.gate", None),
    ("fused_experts", "gpt_oss", "0.mlp.experts", 0),
    ("moe_compute_index", QWEN, "0.mlp.experts", None),
    ("moe_expand_input", QWEN, "0.mlp.experts", None),
    ("group_gemm", "gpt_oss", "0.mlp.experts", 3),
    ("swigluoai_and_mul", "gpt_oss", "0.mlp.experts", 0),
    ("moe_combine_result", QWEN, "0.mlp.experts", None),
]


def spoiled(op, place, size=1.0):
    """Our kernel, with an error in the last element of one output."""

    def kernel(*args, **kwargs):
        returned = getattr(ops, op)(*args, **kwargs)
        first = returned[0] if isinstance(returned, tuple) else returned
        names = list(getattr(ops, op).__signature__.parameters)
        output = (
            first
            if place is None
            else (dict(zip(names, args, strict=False)) | kwargs)[names[place]]
        )
        output[(-1,) * output.ndim] += size if output.is_floating_point() else 1
        return returned

    return kernel


@pytest.mark.parametrize(("op", "family", "layer", "place"), FIRST_CALLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_right_kernel_passes_and_a_wrong_one_is_named(op, family, layer, place, dtype):
    model, batch = small(family).to(dtype), prompts(lengths=(7, 3))
    with kernelproof.patch(model, {op: getattr(ops, op)}) as patched:
        found = generated(model, batch, 2)
    assert list(patched.judged) == [op]
    if dtype == torch.float32:
        assert_same(found, generated(model, batch, 2))

    patched = kernelproof.patch(model, {op: spoiled(op, place)})
    with pytest.raises(
        AssertionError, match=f"^model.layers.{layer}: {op} of impl leaves its bound"
    ):
        generated(model, batch, 2)
    assert (patched.failure.layer, patched.failure.op) == (f"model.layers.{layer}", op)


def test_a_bug_that_only_a_later_layers_decoding_meets():
    """It decodes from six keys at most, which is right for the layer with a window."""

    def attention(out, q, k, v, scale=None, mask="none", window=0, sink=None):
        keys = slice(None) if q.shape[1] > 1 else slice(-6, None)
        ops.attention(out, q, k[:, keys], v[:, keys], scale, mask, window, sink=sink)

    model = small("gpt_oss")
    patched = kernelproof.patch(model, {"attention": attention})
    with pytest.raises(AssertionError, match=r"model\.layers\.1\.self_attn: attention") as caught:
        generated(model, prompts(lengths=(4,)), 6)
    assert patched.judged["attention"] == 7
    assert caught.value.arguments["k"].shape[1] == 7
    assert f"First failure: {caught.value}" in str(patched)


@pytest.mark.parametrize("source", [RIGHT_NORM, NUMPY_NORM], ids=["torch", "numpy"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_file(source, dtype, tmp_path):
    (right := tmp_path / "right.py").write_text(source + "def mrope(): pass")
    (wrong := tmp_path / "wrong.py").write_text(source.replace("+ eps", "+ 0.1"))
    model = small("llama").to(dtype)
    with kernelproof.patch(model, right) as patched:
        logits(model, prompts())
    assert patched.judged == {"rms_norm": 5}
    assert "From right.py: rms_norm\nNever called by this model: mrope" in str(patched)
    with kernelproof.patch(model, str(wrong)), pytest.raises(AssertionError, match=r"of wrong\.py"):
        logits(model, prompts())
    wrong.write_text(source)
    with kernelproof.patch(model, wrong):  # reads it again
        logits(model, prompts())


def test_their_norm_also_gets_the_heads_if_they_lack_the_fused_op():
    model, norm = small("qwen3"), {"rms_norm": ops.rms_norm}
    for impl, count in ((norm, 9), (norm | {"fused_qk_norm_rope": ops.fused_qk_norm_rope}, 5)):
        with kernelproof.patch(model, impl) as patched:
            logits(model, prompts())
        assert patched.judged["rms_norm"] == count


@pytest.mark.parametrize("family", FAMILIES)
def test_a_library_by_its_name(family):
    model = small(family)
    expected = generated(model, prompts(), 2)
    with kernelproof.patch(model, "torch") as patched:
        assert_same(generated(model, prompts(), 2), expected)
    assert patched.judged and "From torch: " in str(patched)


def test_a_failure_can_be_saved():
    model = small("llama")
    patched = kernelproof.patch(model, {"rms_norm": lambda *_: None})
    with pytest.raises(AssertionError):
        logits(model, prompts())
    copy = pickle.loads(pickle.dumps(patched.failure))
    assert (str(copy), copy.op) == (str(patched.failure), "rms_norm")
    assert torch.equal(copy.arguments["input"], patched.failure.arguments["input"])


def test_a_module_and_a_folder():
    module, model = types.ModuleType("mine"), small("llama")
    exec(RIGHT_NORM, vars(module))
    for impl, count in ((module, 1), (find_targets("cpu")[0].path, 4)):
        with kernelproof.patch(model, impl) as patched:
            logits(model, prompts())
        assert len(patched.judged) == count


def test_slack_and_running_unchecked():
    model, batch, impl = small("llama"), prompts(), {"rms_norm": spoiled("rms_norm", 0, 1e-3)}
    expected = logits(model, batch)
    with kernelproof.patch(model, impl), pytest.raises(AssertionError):
        logits(model, batch)
    for options in ({"slack": 1e7}, {"check": False}):
        with kernelproof.patch(model, impl, **options):
            assert not torch.equal(logits(model, batch), expected)


def changes_its_input(output, input, *rest):
    ops.rms_norm(output, input, *rest)
    input.zero_()


@pytest.mark.parametrize(
    ("op", "kernel", "said"),
    [
        ("rms_norm", changes_its_input, "changed its input input"),
        ("rms_norm", lambda *_: 1 / 0, "raised ZeroDivisionError"),
        ("rms_norm", lambda *_: None, r"leaves its bound: output\[0, 0, 0\] is nan"),
        ("grouped_topk", lambda *_, **__: None, "returned 1 values, expected"),
        (
            "grouped_topk",
            lambda scores, *_, **__: (scores, scores),
            r"fails: weights is fp32 \[44, 12\]",
        ),
    ],
)
def test_other_ways_to_go_wrong(op, kernel, said):
    model = small("deepseek_v3")
    with kernelproof.patch(model, {op: kernel}), pytest.raises(AssertionError, match=said):
        logits(model, prompts())


def test_a_declined_call_is_served_by_ours_and_counted():
    @functools.wraps(ops.attention)
    def only_prefill(out, q, *args, **kwargs):
        if q.shape[1] == 1:
            raise NotImplementedError
        ops.attention(out, q, *args, **kwargs)

    model, batch = small("llama"), prompts(lengths=(5,))
    expected = generated(model, batch, 3)
    with kernelproof.patch(model, {"attention": only_prefill}) as patched:
        assert_same(generated(model, batch, 3), expected)
    assert patched.judged == {"attention": 2}
    assert "served by our kernels: attention 4" in str(patched)
