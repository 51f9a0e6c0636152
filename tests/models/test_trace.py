"""The trace goes by what a model computes: on transformers' own models, and on altered ones."""

from pathlib import Path

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from kernelproof.errors import UsageError
from kernelproof.models import parts
from kernelproof.models.cases import proofs_of
from kernelproof.models.parts import Attention, Router, Uncovered
from models.configs import LLAMA, default_config, every, saved, traced
from soak import sampled

pytestmark = pytest.mark.usefixtures("cli")


def few_layers(model_type, **changes):
    return traced(default_config(model_type, **{"num_hidden_layers": 4, **changes}))


@pytest.mark.parametrize(
    ("model_type", "router"),
    [
        ("ernie4_5_moe", Router("softmax", 64, 6, True, True)),
        ("glm4_moe", Router("sigmoid", 128, 8, True, True)),
        ("minimax_m2", Router("sigmoid", 256, 8, True, True)),
        ("exaone_moe", Router("sigmoid", 64, 8, True, True, factor=2.5)),
        ("olmoe", Router("softmax", 64, 8)),
    ],
)
def test_routers(model_type, router):
    assert every(few_layers(model_type), Router) == [router]


@pytest.mark.parametrize(
    ("model_type", "rotated", "is_adjacent"),
    [
        *[(name, 128, True) for name in ("ernie4_5", "helium", "cohere", "llama4_text")],
        *[("glm4", 64, True), ("stablelm", 20, False), ("phi3", 96, False)],
    ],
)
def test_rotations(model_type, rotated, is_adjacent):
    [rope] = every(few_layers(model_type), parts.Rope)
    assert (rope.rotated, rope.adjacent_pairs) == (rotated, is_adjacent)


def test_layers_without_rope_have_none():
    layers = few_layers("smollm3").layers
    assert [any(isinstance(p, parts.Rope) for p in layers[n]) for n in range(4)] == [1, 1, 1, 0]


def test_gemma_4_has_larger_heads_in_its_full_layers():
    found = every(few_layers("gemma4_text"), Attention)
    assert found == [Attention(8, 4, 256, 1.0, window=512), Attention(8, 4, 512, 1.0)]


def test_a_vision_models_sections():
    text = {"num_hidden_layers": 1, "rope_parameters": {"mrope_section": [16, 24, 24]}}
    anatomy = traced(default_config("qwen2_vl", text_config=text, vision_config={"depth": 1}))
    assert every(anatomy, parts.Mrope) == [parts.Mrope(64, 8, 128, (16, 24, 24))]
    assert parts.Framework("vision tower") in anatomy.parts and not every(anatomy, Uncovered)


def test_dbrx_keeps_its_sizes_in_nested_configs():
    attention = {"rope_theta": 5e5, "kv_n_heads": 4, "clip_qkv": 8.0}
    mlp = {"moe_num_experts": 16, "moe_top_k": 4, "ffn_hidden_size": 512}
    anatomy = traced(
        {"model_type": "dbrx", "n_layers": 1, "attn_config": attention, "ffn_config": mlp}
    )
    assert [part.kv_heads for part in every(anatomy, Attention)] == [4]
    assert any("clamp" in part.reason for part in every(anatomy, Uncovered))


@pytest.mark.parametrize(
    ("model_type", "changes", "names"),
    [
        ("gpt2", {}, {"mlp.act"}),
        ("llama4_text", {}, {"attention", "self_attn", "feed_forward", "feed_forward.router"}),
        ("longcat_flash", {"num_layers": 1}, {"mlp.experts"}),
        ("mamba2", {}, {"mixer"}),
        ("bloom", {}, {"self_attention", "mlp.gelu_impl"}),
        ("llama", {"head_dim": 100}, {"attention"}),
        (
            "bart",
            {"decoder_layers": 1},
            {"activation_fn", "encoder_attn", "encoder_attn_layer_norm"},
        ),
    ],
)
def test_what_is_not_covered(model_type, changes, names):
    assert {part.name for part in every(few_layers(model_type, **changes), Uncovered)} >= names


def after(change):
    return lambda function: lambda *args, **kwargs: change(function(*args, **kwargs))


def with_keyword(name, value):
    return lambda function: lambda *args, **kwargs: function(*args, **{**kwargs, name: value})


def eps_after_the_root(_):
    return lambda norm, x: norm.weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-5)


def without_a_mask(attend):
    return lambda module, q, k, v, mask, **more: attend(module, q, k, v, mask * 0, **more)


def with_heads_in_turn(_):
    return lambda x, count: x.repeat(1, count, 1, 1)


def with_bias_in_the_weights(forward):
    def route(router, x):
        logits, weights, ids = forward(router, x)
        return logits, weights + router.e_score_correction_bias[ids], ids

    return route


ALTERATIONS = [
    ("llama", "LlamaRMSNorm.forward", eps_after_the_root, parts.Norm),
    ("llama", "LlamaRMSNorm.forward", after(lambda y: y.clamp(-1e4, 1e4)), parts.Norm),
    ("llama", "rotate_half", after(lambda y: y.flip(-1)), parts.Rope),
    ("llama", "rotate_half", lambda _: lambda x: x.roll(x.shape[-1] // 2, -1), parts.Rope),
    ("llama", "eager_attention_forward", without_a_mask, Attention),
    ("llama", "repeat_kv", with_heads_in_turn, Attention),
    ("llama", "repeat_kv", after(lambda y: y.clamp(max=500)), Attention),
    ("qwen3_next", "l2norm", with_keyword("eps", 0.5), parts.DeltaRule),
    (
        "qwen3_next",
        "torch_chunk_gated_delta_rule",
        with_keyword("use_qk_l2norm_in_kernel", False),
        parts.DeltaRule,
    ),
    ("deepseek_v3", "DeepseekV3TopkRouter.forward", with_bias_in_the_weights, Router),
    ("gpt_oss", "GptOssExperts._apply_gate", after(lambda y: y * 1.001), parts.Experts),
    ("mixtral", "MixtralExperts.forward", after(lambda y: y.clamp(max=1e6)), parts.Experts),
]


@pytest.mark.parametrize(("model_type", "target", "alter", "kind"), ALTERATIONS)
def test_an_altered_part_is_not_taken_for_ours(monkeypatch, model_type, target, alter, kind):
    config = {"model_type": model_type, "num_hidden_layers": 1, "first_k_dense_replace": 0}
    config |= LLAMA if model_type == "llama" else {}
    assert every(traced(config), kind)

    owner = getattr(getattr(transformers.models, model_type), f"modeling_{model_type}")
    *classes, name = target.split(".")
    owner = getattr(owner, *classes) if classes else owner
    monkeypatch.setattr(owner, name, alter(getattr(owner, name)))
    anatomy = traced(config)
    assert every(anatomy, Uncovered) and not every(anatomy, kind)


def test_it_leaves_torch_and_transformers_as_they_were():
    state = torch.get_rng_state()
    traced(LLAMA)
    assert torch.equal(state, torch.get_rng_state())
    assert "get_interface" not in vars(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS)


@pytest.mark.parametrize("model_type", ["llama", "its_own"])
def test_a_checkpoints_code_never_runs(cli, model_type):
    Path("own.py").write_text("open('it-ran', 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    saved({**LLAMA, "model_type": model_type, "auto_map": classes})
    run = cli("list", "--model", ".")
    assert not Path("it-ran").exists()
    assert "own code is never run" in run.out if model_type == "llama" else run.status == 2


def runs_in_transformers(config):
    """On the meta device, and without the trace."""
    try:
        with torch.device("meta"):
            config = transformers.AutoConfig.from_pretrained(saved(config).parent)
            model = transformers.AutoModelForCausalLM.from_config(
                config, experts_implementation="batched_mm"
            )
            model(input_ids=torch.ones(1, 5, dtype=torch.long), use_cache=False)
    except Exception:
        return False
    return True


@pytest.mark.parametrize("model_type", sampled(sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), 4))
def test_every_causal_lm_is_right_or_says_what_it_lacks(model_type):
    """The trace reads no key, so those of the usual names are a second witness."""
    try:
        config = default_config(model_type)
    except Exception as error:
        pytest.skip(f"it has no default config: {error}")
    try:
        anatomy = traced(config)
    except UsageError:
        assert not runs_in_transformers(config)
        return
    ours = [part for part in anatomy.parts if not isinstance(part, parts.Framework | Uncovered)]
    assert list(proofs_of(anatomy)) == ours
    if every(anatomy, Uncovered):
        return

    text = config.get("text_config") or config
    layers = [own for layer, own in anatomy.layers.items() if layer is not None]
    assert all(any(isinstance(p, Attention | parts.DeltaRule) for p in own) for own in layers)
    assert all(any(isinstance(p, parts.Activation | parts.Experts) for p in own) for own in layers)
    numbers = {value for value in text.values() if isinstance(value, int | float)}
    attentions = every(anatomy, Attention)
    assert text["num_attention_heads"] in {part.heads for part in attentions}
    assert {max(part.softcap for part in attentions)} <= {text.get("attn_logit_softcapping") or 0}
    for part in attentions:  # some count a window without the query
        assert not part.window or {part.window, part.window - 1, 2 * part.window} & numbers
    if "sliding_attention" in (text.get("layer_types") or ()):
        assert any(part.window for part in attentions)
    for router in every(anatomy, Router):
        assert {router.experts, router.topk} <= numbers
        assert router.factor == 1 or router.factor in numbers
    assert bool(every(anatomy, Router)) == any("expert" in key and text[key] for key in text)
