"""Small random models of each family, and the comparison of one with its unpatched self."""

import copy
import functools

import torch
import transformers
from torch.testing import assert_close

VOCABULARY = 97
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    "tie_word_embeddings": False,
}
_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
_QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    },
}
_QWEN_EXPERTS = {**_EXPERTS, "num_experts": 6, "shared_expert_intermediate_size": 16}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 16,
}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5 | _QWEN_EXPERTS,
    "deepseek_v3": {
        **_EXPERTS,
        "num_key_value_heads": 4,
        "head_dim": 8,
        "first_k_dense_replace": 1,
        "n_routed_experts": 12,
        "n_group": 4,
        "topk_group": 2,
        "num_experts_per_tok": 3,
        "q_lora_rank": 24,
        "kv_lora_rank": 32,
        "qk_nope_head_dim": 16,
        "qk_rope_head_dim": 8,
        "v_head_dim": 16,
        "max_position_embeddings": 64,
        "rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "gpt_oss": {
        **_WINDOWS,
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "swiglu_limit": 1.0,  # so that the clamp is reached
        "max_position_embeddings": 64,
        "rope_parameters": _YARN,
    },
    "gemma3_text": _WINDOWS | {"query_pre_attn_scalar": 24},
}
RELATIVES = {  # they share code with those, in whole or in part
    "mistral": {"sliding_window": 5},
    "mixtral": {"num_local_experts": 4},
    "qwen2": {},
    "qwen3": {},
    "qwen3_moe": _EXPERTS | {"num_experts": 6, "norm_topk_prob": False},
    "qwen3_next": _QWEN3_5 | _QWEN_EXPERTS,
    "gemma2": _WINDOWS | {"attn_logit_softcapping": 1.5, "attn_implementation": "eager"},
    "seed_oss": {"attention_out_bias": True, "mlp_bias": True},
    "phi3": {},
    "olmo2": {},
    "gpt2": {},
}


def build(family, **changes):
    """No weight keeps a value, such as a norm's 1 or a bias's 0, at which its misuse is unseen."""
    options = copy.deepcopy(_COMMON | (FAMILIES | RELATIVES)[family] | changes)
    chosen = {"attn_implementation": options.pop("attn_implementation", None)}
    config = transformers.AutoConfig.for_model(family, **options)
    torch.manual_seed(0)
    return randomised(transformers.AutoModelForCausalLM.from_config(config, **chosen))


def randomised(model):
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if not weight.is_floating_point():
                continue
            if "norm" in name or "ln_" in name:
                weight.add_(torch.rand_like(weight) - 0.5)
            elif "embed_tokens" in name:  # so that the token outweighs the biases
                weight.normal_()
            elif "A_log" in name:  # slow decay, so that the state matters
                weight.uniform_(-3, 0)
            else:
                weight.normal_(std=0.5 if weight.ndim == 1 or "conv" in name else 0.15)
    return model.eval()


@functools.cache
def _built(family):
    return build(family)


def small(family):
    return copy.deepcopy(_built(family))


def prompts(padding="left", lengths=(11, 2, 7, 7), device="cpu"):
    generator, longest = torch.Generator().manual_seed(1), max(lengths)
    ids = torch.randint(1, VOCABULARY, (len(lengths), longest), generator=generator)
    mask = torch.arange(longest) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if padding == "left" else mask
    return {"input_ids": (ids * mask).to(device), "attention_mask": mask.long().to(device)}


def generated(model, batch, count=6, **options):
    """The tokens, and the logits of each step."""
    wanted = {"output_logits": True, "return_dict_in_generate": True}
    done = model.generate(**batch, max_new_tokens=count, do_sample=False, **wanted, **options)
    return done.sequences.cpu(), torch.stack(done.logits).cpu()


@torch.no_grad()
def logits(model, batch, **options):
    """Of the tokens that are not padding."""
    return model(**batch, **options).logits[batch["attention_mask"].bool()].cpu()


def assert_same(ours, theirs):
    """Both are fp32, and differ only in the order of their sums. Logits are about 1."""
    assert_close(ours, theirs, rtol=0, atol=1e-4)
