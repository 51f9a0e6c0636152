"""A patched model gives transformers' results."""

import copy
import importlib
from functools import reduce

import pytest
import torch
import transformers

import kernelproof
from kernelproof.models.patch import code, plan
from patch.small_models import (
    FAMILIES,
    RELATIVES,
    assert_same,
    build,
    generated,
    logits,
    prompts,
    randomised,
    small,
)

each_family = pytest.mark.parametrize("family", FAMILIES)
ROTARY = {"rotary_embedding", "attention"}
DELTA = {"causal_conv1d_fn", "causal_conv1d_update", "fused_gdn_gating", "gated_layer_norm"}
DELTA |= {"chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule", "attention_gate"}
GEMMA = {"gemma_rms_norm", "fused_qk_norm_rope", "attention"}
OPS = {
    "llama": {*ROTARY, "rms_norm", "silu_and_mul"},
    "qwen3_5_text": {*DELTA, *GEMMA, "silu_and_mul"},
    "qwen3_5_moe_text": {*DELTA, *GEMMA, "silu_and_mul", "moe_fused_topk", "fused_experts"},
    "deepseek_v3": {*ROTARY, "rms_norm", "silu_and_mul", "grouped_topk", "fused_experts"},
    "gpt_oss": {*ROTARY, "gated_layer_norm", "moe_fused_topk", "fused_experts"},
    "gemma3_text": {*GEMMA, "gelu_tanh_and_mul"},
}
OPS |= {"qwen3_next": OPS["qwen3_5_moe_text"], "seed_oss": OPS["llama"]}


def check_generation(model, batch, **options):
    expected = generated(model, batch, **options)
    with kernelproof.patch(model):
        assert_same(generated(model, batch, **options), expected)
    assert len(expected[0][:, -6:].unique()) > 2  # a model that is stuck would agree with anything


@pytest.mark.parametrize("family", [*FAMILIES, *RELATIVES])
@pytest.mark.parametrize("lengths", [(11, 2, 7, 7), (70,), (1, 1)], ids=str)
def test_prefill_and_cached_decode(family, lengths):
    model, batch = small(family), prompts(lengths=lengths)
    expected = logits(model, batch)
    with kernelproof.patch(model):
        assert_same(logits(model, batch), expected)
        assert_same(logits(model, batch, use_cache=False), expected)
    check_generation(model, batch)


@pytest.mark.parametrize("family", OPS)
def test_every_op_of_the_family_runs_and_is_within_its_bound(family):
    model = small(family)
    with kernelproof.patch(model, check=True) as patched:
        generated(model, prompts(), 2)
        logits(model, prompts(), use_cache=False)
    assert set(patched.judged) == OPS[family]
    kinds = {type(model.get_submodule(name)).__name__ for name in patched.left if "." in name}
    ours = ("Norm", "Attention", "DeltaNet", "Experts", "Router", "Activation", "Conv1d")
    assert not [kind for kind in kinds if kind.endswith(ours)]


@each_family
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_in_16_bits_it_is_as_near_to_fp32_as_transformers(family, dtype):
    """By the median over the tokens, as a near tie in a router may fall either way."""
    model, batch = small(family).to(dtype), prompts(lengths=(24, 19, 24))

    def steps(model):
        with torch.no_grad():
            ids, mask = batch.values()
            step = model(ids[:, :12], attention_mask=mask[:, :12])
            found = [step.logits[:, 5:]]
            for end in range(13, 25):
                step = model(ids[:, end - 1 : end], attention_mask=mask[:, :end], cache=step.cache)
                found.append(step.logits)
        return torch.cat(found, 1).float()

    exact = steps(copy.deepcopy(model).float())
    theirs = (steps(model) - exact).norm(dim=-1).median()
    with kernelproof.patch(model):
        assert 0 < (steps(model) - exact).norm(dim=-1).median() <= 1.25 * theirs


@each_family
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"cache_implementation": "static"},
        {"use_cache": False},
        {"prefill_chunk_size": 4},
    ],
    ids=str,
)
def test_other_ways_to_generate(family, options):
    check_generation(small(family), prompts(), **options)


@each_family
def test_right_padding(family):
    model, batch = small(family), prompts("right")
    expected = logits(model, batch)
    with kernelproof.patch(model):
        assert_same(logits(model, batch), expected)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_moe_text", "deepseek_v3", "gemma3_text"])
def test_eager_attention(family):
    check_generation(build(family, attn_implementation="eager"), prompts())


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}),
        ("llama", {"hidden_act": "gelu", "num_key_value_heads": 1}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 50.0}}),
        ("qwen3_5_text", {"linear_conv_kernel_dim": 2}),
    ],
    ids=str,
)
def test_a_familys_options(family, changes):
    check_generation(build(family, **changes), prompts())


@each_family
def test_a_cache_passes_between_patched_and_plain(family):
    model, ids = small(family), prompts(lengths=(16, 16))["input_ids"]
    with torch.no_grad():
        expected, cache, found = model(ids).logits, None, []
        for step, part in enumerate(ids.split([2, 1, 1, 5, 3, 1, 1, 1, 1], 1)):
            patched = None if step % 3 == 2 else kernelproof.patch(model)
            result = model(part, cache=cache)
            cache, found = result.cache, [*found, result.logits]
            if patched:
                patched.undo()
    assert_same(torch.cat(found, 1), expected)


def test_qwens_three_axes_of_position():
    model, batch = small("qwen3_5_text"), prompts(lengths=(9, 9))
    positions = torch.randint(0, 20, (3, 2, 9), generator=torch.Generator().manual_seed(0))
    plain, expected = logits(model, batch), logits(model, batch, position_ids=positions)
    assert (plain - expected).abs().max() > 0.01
    with kernelproof.patch(model):
        assert_same(logits(model, batch, position_ids=positions), expected)


def test_gemma_3_with_an_image():
    """An image's tokens all see each other, and the vision tower has no mask."""
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 2}
    config = transformers.Gemma3Config(
        text_config=small("gemma3_text").config.to_dict(),
        vision_config=vision,
        mm_tokens_per_image=4,
        image_token_index=96,
        tie_word_embeddings=False,
    )
    model = randomised(transformers.Gemma3ForConditionalGeneration(config))
    ids = torch.tensor([[5, 6, 7, 96, 96, 96, 96, 8, 9, 10]])
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    batch |= {"token_type_ids": (ids == 96).long(), "pixel_values": torch.randn(1, 3, 8, 8)}
    check_generation(model, batch)


def test_qwen3_5_with_an_image():
    """This is the class that the published checkpoints load as."""
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"patch_size": 2, "out_hidden_size": 64, "num_position_embeddings": 16}
    config = transformers.Qwen3_5MoeConfig(
        text_config=small("qwen3_5_moe_text").config.to_dict(),
        vision_config=vision,
        image_token_id=96,
        vision_start_token_id=95,
    )
    model = randomised(transformers.Qwen3_5MoeForConditionalGeneration(config))
    ids = torch.tensor([[5, 6, 95, *[96] * 6, 8, 9, 10]])
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    batch |= {"mm_token_type_ids": (ids == 96).long(), "pixel_values": torch.randn(24, 24)}
    check_generation(model, batch | {"image_grid_thw": torch.tensor([[1, 4, 6]])})


def test_seed_oss_still_drops_out_in_training():
    model, batch = build("seed_oss", attention_dropout=0.0).train(), prompts()
    torch.manual_seed(1)
    expected = logits(model, batch)
    with kernelproof.patch(model), pytest.warns(UserWarning, match="dropout is on"):
        torch.manual_seed(1)
        assert_same(logits(model, batch), expected)


def test_an_encoder_and_cross_attention():
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "vocab_size": 97}
    sizes |= {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
    config = transformers.BartConfig(encoder_layers=1, decoder_layers=1, **sizes)
    model, batch = randomised(transformers.BartForConditionalGeneration(config)), prompts("right")
    expected = logits(model, batch)
    with kernelproof.patch(model) as patched:
        assert_same(logits(model, batch), expected)
    assert list(patched.replaced.values()).count(("attention",)) == 3


@pytest.mark.parametrize("table", [plan.FORWARDS, plan.EAGER, plan.GATINGS], ids=len)
def test_each_digest_is_that_of_the_code_that_it_names(table):
    """If transformers has changed that code, read the change before taking the new digest."""
    found = {}
    for place, _ in table.values():
        family, *names = place.split(".")
        module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
        owner, named = getattr(module, names[0]), reduce(getattr, names, module)
        owner = owner if isinstance(owner, type) else None
        found[code.digest(named.forward if named is owner else named, owner)] = place
    assert found == {digest: place for digest, (place, _) in table.items()}
