"""transformers' models on "cuda", with kernelproof's CUDA kernels patched in."""

import pytest
import torch
from small_models import FAMILIES, assert_same, generated, prompts, small

import kernelproof
from kernelproof import ops

LENGTHS = (9, 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_prefill_and_cached_decode(family):
    """It is patched on the CPU, and then moved."""
    model = small(family)
    expected = generated(model, prompts(lengths=LENGTHS), 3)
    patched = kernelproof.patch(model)
    assert_same(generated(model.cuda(), prompts(lengths=LENGTHS, device="cuda"), 3), expected)
    assert not patched.fallbacks


def test_each_call_in_bf16_is_within_its_bound():
    model = small("qwen3_5_moe_text").to("cuda", torch.bfloat16)
    with kernelproof.patch(model, check=True) as patched:
        generated(model, prompts(lengths=LENGTHS, device="cuda"), 2)
    assert set(patched.judged) == {op for used in patched.replaced.values() for op in used}


def test_a_wrong_kernel_is_named():
    def without_sinks(*arguments, sink, **options):
        ops.attention(*arguments, **options)

    model = small("gpt_oss").cuda()
    kernelproof.patch(model, {"attention": without_sinks, "DEVICE": "cuda"})
    with pytest.raises(AssertionError, match=r"^model\.layers\.0\.self_attn: attention"):
        generated(model, prompts(lengths=LENGTHS, device="cuda"), 1)
