"""No causal LM that transformers ships gives other logits once it is patched."""

import warnings

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import kernelproof
from patch.small_models import generated, logits, prompts, randomised

SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "intermediate_size", "ffn_dim"], 64),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 32),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "n_head"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 8),
    **dict.fromkeys(["num_hidden_layers", "n_layer"], 4),
    **dict.fromkeys(["head_dim", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 16),
    **dict.fromkeys(["num_experts_per_tok", "n_group", "topk_group"], 2),
    "vocab_size": 97,
    "pad_token_id": 0,
    "sliding_window": 5,
}
MOST_WEIGHTS = 20_000_000


def shrunk(model_type):
    """With its results, or None if it cannot be made small in this way, or then does not run."""
    try:
        stock = transformers.AutoConfig.for_model(model_type).to_dict()
        sizes = {name: size for name, size in SMALL.items() if name in stock}
        config = transformers.AutoConfig.for_model(model_type, **sizes)
        with torch.device("meta"):
            count = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        if count > MOST_WEIGHTS:
            return None
        torch.manual_seed(0)
        model = randomised(transformers.AutoModelForCausalLM.from_config(config))
        return model, results(model)
    except Exception:
        return None


def results(model):
    return logits(model, prompts()), generated(model, prompts(), 3)[1]


@pytest.mark.soak
def test_every_model_that_can_be_made_small():
    warnings.simplefilter("ignore")
    wrong, compared = {}, 0
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        if (found := shrunk(model_type)) is None:
            continue
        model, expected = found
        compared += 1
        try:
            with kernelproof.patch(model):
                for ours, theirs in zip(results(model), expected, strict=True):
                    scale = float(theirs.nan_to_num(0, 0, 0).std())
                    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * scale)
        except Exception as error:
            wrong[model_type] = repr(error)
    print(f"{compared} of {len(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)} were compared")
    assert wrong == {}
    assert compared >= 100
