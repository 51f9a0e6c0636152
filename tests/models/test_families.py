"""The families that need no transformers: each must give what its trace gives."""

import pytest

from kernelproof.models import parts
from kernelproof.models.cases import proofs_of
from kernelproof.models.families import FAMILIES
from models import published
from models.configs import LLAMA, as_its_family, every, saved, traced, without_transformers
from soak import sampled

pytestmark = pytest.mark.usefixtures("cli")

WINDOWED = {"use_sliding_window": True, "sliding_window": 100, "max_window_layers": 3}
SOME_DENSE = {"decoder_sparse_step": 2, "mlp_only_layers": [3], "norm_topk_prob": True}
DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_value_head_dim": 64}
OPTIONS = [
    ("llama", {"num_key_value_heads": 4, "head_dim": 96, "hidden_act": "gelu", "mlp_bias": True}),
    ("llama", {"sliding_window": 64, "rms_norm_eps": 1e-3, "hidden_act": "gelu_new"}),
    ("mistral", {"sliding_window": None, "head_dim": 64}),
    ("mistral", {"layer_types": ["full_attention", "sliding_attention"] * 3, "head_dim": 64}),
    ("mixtral", {"sliding_window": 77, "num_local_experts": 5, "num_experts_per_tok": 3}),
    ("qwen2", WINDOWED),
    ("qwen2", {**WINDOWED, "use_sliding_window": False}),
    ("qwen2_moe", WINDOWED | SOME_DENSE),
    ("qwen3", {**WINDOWED, "max_window_layers": 0}),
    ("qwen3_moe", {**WINDOWED, **SOME_DENSE, "head_dim": 128, "num_local_experts": 16}),
    ("qwen3_next", {**DELTA_NET, **SOME_DENSE, "norm_topk_prob": False}),
    ("qwen3_next", {"full_attention_interval": 2, "partial_rotary_factor": 0.5}),
    ("qwen3_5_text", {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [20, 7, 5]}}),
    ("qwen3_5_moe_text", {**DELTA_NET, "head_dim": 128, "linear_conv_kernel_dim": 3}),
    ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}),
    ("deepseek_v3", {"n_group": 1, "topk_group": 1, "n_shared_experts": 2, "rms_norm_eps": 1e-5}),
    ("deepseek_v3", {"first_k_dense_replace": 0, "n_routed_experts": 64, "v_head_dim": 192}),
    ("gpt_oss", {"swiglu_limit": 5.0, "swiglu_alpha": 1.5, "num_local_experts": 32}),
    ("gemma2", {"attn_logit_softcapping": None, "query_pre_attn_scalar": 144}),
    ("gemma3_text", {"sliding_window_pattern": 2, "final_logit_softcapping": 20.0}),
    ("gemma3_text", {"attn_logit_softcapping": 50.0}),
]


def assert_agree(config):
    ours, theirs = as_its_family(config), traced(config)
    assert not every(theirs, parts.Uncovered)
    assert {n: set(own) for n, own in ours.layers.items()} == {
        n: set(own) for n, own in theirs.layers.items()
    }
    assert (ours.name, ours.hidden) == (theirs.name, theirs.hidden)
    assert proofs_of(ours) == proofs_of(theirs)  # so a case replays on a host without transformers


@pytest.mark.parametrize("model_type", FAMILIES)
def test_each_familys_defaults(model_type):
    few = {"num_hidden_layers": 6}
    is_nested = f"{model_type}_text" in FAMILIES
    assert_agree({"model_type": model_type, **({"text_config": few} if is_nested else few)})


@pytest.mark.parametrize(("model_type", "options"), sampled(OPTIONS, 10))
def test_each_familys_options(model_type, options):
    assert_agree({"model_type": model_type, "num_hidden_layers": 6, **options})


@pytest.mark.soak
@pytest.mark.parametrize("name", [*published.FOUR, *FAMILIES])
def test_whole_models(name):
    assert_agree(published.FOUR.get(name, {"model_type": name}))


@pytest.mark.parametrize(
    ("config", "heads"), [(published.GEMMA3_4B, (8, 4)), (published.GEMMA3_12B, (16, 8))]
)
def test_sizes_that_a_config_leaves_out_are_transformers_defaults(config, heads):
    assert every(as_its_family(config), parts.Attention) == [
        parts.Attention(*heads, 256, 1 / 16, window=window) for window in (1024, 0)
    ]


def test_other_families_are_refused(cli):
    with without_transformers():
        run = cli("list", "--model", saved({**LLAMA, "model_type": "olmo2"}))
    assert run.status == 2
    assert "'olmo2' are unknown, as tracing it needs torch, and transformers 5" in run.err


def test_an_unknown_activation_is_not_covered():
    config = {**LLAMA, "hidden_act": "relu"}
    for anatomy in (as_its_family(config), traced(config)):
        assert every(anatomy, parts.Uncovered) and not every(anatomy, parts.Activation)
