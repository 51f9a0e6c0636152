"""A patched model never gives other results, and is the same model once the patch is undone."""

import copy
import functools
import gc
import io
import subprocess
import sys
import weakref

import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama

import kernelproof
from kernelproof.errors import UsageError
from kernelproof.models.patch import mlp
from patch.small_models import FAMILIES, assert_same, build, generated, logits, prompts, small

each_family = pytest.mark.parametrize("family", FAMILIES)


def falls_back(cause):
    return pytest.warns(UserWarning, match=f"kernelproof leaves .* to transformers: .*{cause}")


def state_of(model):
    attributes = [{name: id(it) for name, it in vars(each).items()} for each in model.modules()]
    weights = [(id(each), each.stride(), each.requires_grad) for each in model.parameters()]
    return attributes, weights, copy.deepcopy(vars(model.config))


def calls_of(model, batch):
    """How many of our ops a step calls."""
    count = 0

    def count_ops(frame, event, _):
        nonlocal count
        count += event == "call" and frame.f_globals["__name__"] == "kernelproof.ops"

    sys.setprofile(count_ops)
    try:
        logits(model, batch)
    finally:
        sys.setprofile(None)
    return count


@each_family
def test_undo_is_exact(family):
    model, batch = small(family), prompts()
    before, expected = state_of(model), logits(model, batch)
    patched = kernelproof.patch(model)
    assert calls_of(model, batch) > 0
    patched.undo()
    assert state_of(model) == before
    assert torch.equal(logits(model, batch), expected)
    with kernelproof.patch(model):
        patched.undo()  # an old one is spent
        assert calls_of(model, batch) > 0
    assert calls_of(model, batch) == 0


def test_undo_reaches_a_forward_that_someone_has_wrapped():
    model, batch = small("llama"), prompts()
    expected, layer = logits(model, batch), model.model.layers[0].self_attn
    with kernelproof.patch(model):
        layer.forward = functools.partial(layer.forward)
        assert type(copy.deepcopy(layer.config)) is type(model.config)
    assert torch.equal(logits(model, batch), expected)


def test_another_model_with_the_same_config_is_left_alone():
    model, batch = small("gpt_oss"), prompts()
    other = copy.deepcopy(model, {id(model.config): model.config})
    assert other.config is model.config
    before, expected = state_of(other), logits(other, batch)
    kernelproof.patch(model)
    assert (state_of(other), calls_of(other, batch)) == (before, 0)
    assert torch.equal(logits(other, batch), expected)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_moe_text"])
def test_saving_loading_and_converting(family, tmp_path):
    model, batch = small(family), prompts()
    model.save_pretrained(tmp_path / "plain")
    weights, expected = copy.deepcopy(model.state_dict()), logits(model, batch)
    kernelproof.patch(model)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    model.save_pretrained(tmp_path / "patched")
    for file in (tmp_path / "plain").iterdir():
        assert (tmp_path / "patched" / file.name).read_bytes() == file.read_bytes()

    model.to(torch.bfloat16)
    assert logits(model, batch).dtype == torch.bfloat16
    plain = copy.deepcopy(model.float())  # its RoPE frequencies have been rounded too
    assert (logits(plain, batch) - expected).abs().max() > 0.01
    for each in (model, plain):
        each.load_state_dict(weights)
    assert_same(logits(model, batch), logits(plain, batch))


def test_experts_that_get_new_parameters():
    model, batch = small("gpt_oss"), prompts()
    weights, expected = copy.deepcopy(model.state_dict()), logits(model, batch)
    kernelproof.patch(model)
    model.load_state_dict(weights, assign=True)
    with falls_back("patch the model again"):
        assert_same(logits(model, batch), expected)


def test_a_copy_or_a_pickle_is_a_plain_model():
    model, batch, file = small("qwen3_5_moe_text"), prompts(), io.BytesIO()
    expected = logits(model, batch)
    kernelproof.patch(model)
    torch.save(model, file)
    assert b"kernelproof" not in file.getvalue()
    for other in (
        copy.deepcopy(model),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert torch.equal(logits(other, batch), expected)
        kernelproof.patch(other)


def test_deleting_a_patched_model_frees_its_weights():
    model = small("gpt_oss")
    kernelproof.patch(model)
    generated(model, prompts(), 2)
    gc.collect()
    gc.disable()
    try:
        weights = [weakref.ref(each) for each in model.parameters()]
        del model
        assert not any(each() is not None for each in weights)
    finally:
        gc.enable()


@each_family
def test_training_gives_transformers_gradients(family):
    model, batch = build(family, attention_dropout=0.3).train(), prompts()

    def gradients():
        torch.manual_seed(0)
        loss = model(**batch, labels=batch["input_ids"]).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    expected = gradients()
    with kernelproof.patch(model), falls_back("gradients are on"):
        torch.testing.assert_close(gradients(), expected)


def check_fallback(model, cause, run):
    expected = run()
    with kernelproof.patch(model) as patched, falls_back(cause):
        assert_same(run(), expected)
    assert cause in str(patched)


def test_dropout_without_gradients():
    model = build("llama", attention_dropout=0.5).train()
    check_fallback(model, "dropout", lambda: torch.manual_seed(0) and logits(model, prompts()))


def test_autocast():
    model, run = small("deepseek_v3"), torch.autocast("cpu")(logits)
    check_fallback(model, "autocast", lambda: run(model, prompts()))


def test_float64():
    model = small("qwen3_5_text").double()
    check_fallback(model, "float64", lambda: logits(model, prompts()))


def test_attention_weights():
    model, run = small("gpt_oss"), torch.no_grad()(lambda: model(**prompts(), **wanted).attentions)
    wanted = {"output_attentions": True}
    assert len(run()) == 2
    check_fallback(model, "attention weights", run)


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_generating_after_right_padding(family):
    model = small(family)
    check_fallback(model, "a gap", lambda: generated(model, prompts("right")))


def test_attention_that_is_set_after_patching():
    model, batch = small("gemma3_text"), prompts()
    expected = logits(model, batch)
    kernelproof.patch(model)
    model.set_attn_implementation("eager")
    assert_same(logits(model, batch), expected)
    transformers.AttentionInterface.register(
        "zeros", lambda _, q, *a, **k: (q.transpose(1, 2) * 0, None)
    )
    model.set_attn_implementation("zeros")
    with falls_back("set to zeros attention"):
        assert (logits(model, batch) - expected).abs().max() > 0.01


def test_a_mask_with_a_bias():
    model, ids = small("llama"), prompts(lengths=(6,))["input_ids"]
    bias = -torch.arange(36.0).view(1, 1, 6, 6).remainder(5)
    check_fallback(model, "a bias", torch.no_grad()(lambda: model(ids, bias).logits))


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma3_text"])
def test_speculative_decoding(family, recwarn):
    model, ids = small(family), torch.tensor([[3, 4, 5, 6] * 4])
    expected = generated(model, {"input_ids": ids}, 12)[0]
    with kernelproof.patch(model) as patched:
        found = generated(model, {"input_ids": ids}, 12, prompt_lookup_num_tokens=3)[0]
    assert torch.equal(found, expected)
    assert bool(patched.fallbacks) == (family == "qwen3_5_text")


@torch.inference_mode()
def test_a_mask_that_is_refilled_in_place():
    model, ids = small("llama"), prompts(lengths=(6,))["input_ids"]
    shapes = [torch.ones(6, 6).tril(), torch.ones(6, 6), torch.ones(6, 6).triu()]
    mask = torch.empty(1, 1, 6, 6, dtype=torch.bool)
    expected = [model(ids, mask.copy_(shape)).logits for shape in shapes]
    with kernelproof.patch(model):
        assert_same([model(ids, mask.copy_(shape)).logits for shape in shapes], expected)


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
@torch.no_grad()
def test_packed_sequences_stay_apart(family):
    model, ids = small(family), prompts(lengths=(12,))["input_ids"]
    expected = torch.cat([model(part).logits for part in ids.split([8, 4], 1)], 1)
    positions = torch.tensor([[*range(8), *range(4)]])
    with kernelproof.patch(model):
        assert_same(model(ids, position_ids=positions, use_cache=False).logits, expected)


def shallow_copy(cache):
    other = copy.copy(cache)
    other.layers = [copy.copy(layer) for layer in cache.layers]
    return other


@pytest.mark.parametrize("fork", [shallow_copy, copy.deepcopy])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_caches_that_share_a_prefix_stay_apart(fork, mode):
    model, ids = small("llama"), prompts(lengths=(200, 200))["input_ids"]
    ids[1, :5] = ids[0, :5]
    with mode():
        expected = model(ids).logits[:, 7:]
        kernelproof.patch(model)
        first = model(ids[:1, :5]).cache
    second = fork(first)
    with torch.no_grad():
        for part in (slice(5, 6), slice(6, 7)):
            for row, cache in zip(ids, (first, second), strict=True):
                model(row[None, part], cache=cache)
        model(ids[1:, :3], cache=first)
        held = first.layers[0].keys
        bits = held.clone()
        first.crop(-3)
        rests = zip(ids[:, None, 7:], (first, second), strict=True)  # more than their room
        assert_same(torch.cat([model(rest, cache=cache).logits for rest, cache in rests]), expected)
    assert torch.equal(held, bits)


@torch.no_grad()
def test_decoding_does_not_copy_the_cache():
    model, ids = small("llama"), prompts(lengths=(5,))["input_ids"]
    kernelproof.patch(model)
    cache = model(ids).cache
    keys = cache.layers[0].keys
    assert model(ids[:, :1], cache=cache).cache.layers[0].keys.data_ptr() == keys.data_ptr()


@torch.no_grad()
def test_a_caches_spare_room_holds_nothing(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda x, *a, **k: x.new_ones(*a, **k))
    model, ids = small("llama"), prompts(lengths=(5,))["input_ids"]
    kernelproof.patch(model)
    keys = model(ids).cache.layers[0].keys
    stored = torch.empty(0).set_(keys.untyped_storage())
    assert stored.numel() > keys.numel() == stored.count_nonzero()


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gpt_oss", {"swiglu_limit": float("inf")}, "limit is not a positive number"),
        ("deepseek_v3", {"topk_group": 1, "num_experts_per_tok": 7}, "than its kept groups hold"),
    ],
)
def test_an_option_past_our_ops_limits(family, changes, cause):
    model = build(family, **changes)
    check_fallback(model, cause, lambda: logits(model, prompts()))


@pytest.mark.parametrize("part", ["q_proj", "q_norm", "act_fn", "up_proj", "input_layernorm"])
def test_a_hook_on_a_part_still_acts(part, recwarn):
    model, batch = small("qwen3"), prompts()
    plain, patched = logits(model, batch), kernelproof.patch(model)
    hooked = next(module for name, module in model.named_modules() if name.endswith(part))
    hooked.register_forward_hook(lambda _module, _inputs, output: output.flip(-1))
    found = logits(model, batch)
    patched.undo()
    assert_same(found, logits(model, batch))
    assert (found - plain).abs().max() > 0.01


@torch.no_grad()
def test_hidden_states_and_router_logits():
    model, batch = small("qwen3_5_moe_text"), prompts(lengths=(5, 5))
    wanted = {"output_hidden_states": True, "output_router_logits": True}
    expected = model(**batch, **wanted)
    with kernelproof.patch(model):
        found = model(**batch, **wanted)
    for name in ("hidden_states", "router_logits", "aux_loss"):
        assert_same(found[name], expected[name])


def test_torch_compile():
    model, batch = small("qwen3_moe"), prompts()
    expected = logits(model, batch)
    kernelproof.patch(model)
    assert_same(logits(torch.compile(model, backend="eager", fullgraph=True), batch), expected)


def test_code_that_someone_has_changed_is_not_replaced(monkeypatch):
    turn, normalise = modeling_llama.rotate_half, modeling_llama.LlamaRMSNorm.forward
    doubled = functools.wraps(normalise)(lambda self, x: 2 * normalise(self, x))
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: -turn(x))
    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", doubled)
    model, batch = small("llama"), prompts()
    model.model.layers[1].mlp.forward = torch.tanh
    expected, patched = logits(model, batch), kernelproof.patch(model)
    assert_same(logits(model, batch), expected)
    assert patched.replaced["model.layers.0.self_attn"] == ("attention",)
    assert "no replacement" in patched.left["model.norm"]
    assert "something else" in patched.left["model.layers.1.mlp"]


def test_the_experts_of_an_older_transformers_are_left():
    model = small("gpt_oss")
    del model.model.layers[0].mlp.experts._is_expert_parallel
    assert "this release" in kernelproof.patch(model).left["model.layers.0.mlp.experts"]


@pytest.mark.parametrize(
    ("family", "changes", "part", "cause"),
    [
        ("llama", {"hidden_act": "relu"}, "mlp", "ReLU"),
        ("llama", {"head_dim": 12}, "self_attn", "multiple of 8"),
        ("mixtral", {"hidden_act": "relu2"}, "mlp.experts", "ReLUSquared"),
        ("qwen3_5_text", {"linear_conv_kernel_dim": 5}, "linear_attn", "taps"),
        ("phi3", {"attn_implementation": "eager"}, "self_attn", "sdpa"),
    ],
)
def test_what_the_ops_lack_is_reported(family, changes, part, cause):
    model, batch = build(family, **changes), prompts()
    expected, patched = logits(model, batch), kernelproof.patch(model)
    assert cause in patched.left[f"model.layers.0.{part}"]
    assert cause in str(patched).partition("Not replaced")[2]
    assert_same(logits(model, batch), expected)


def test_skip_takes_ops_and_parts_of_names():
    model = build("llama", num_hidden_layers=11)
    patched = kernelproof.patch(model, skip=["layers.1", "rms_norm", "group_gemm"])
    parts = [f"model.layers.{n}.{part}" for n in range(11) for part in ("self_attn", "mlp")]
    assert list(patched.replaced) == [name for name in parts if ".1." not in name]


def test_a_skipped_norm_is_not_fused_into_its_parent():
    model, batch = small("gemma3_text"), prompts()
    expected, patched = logits(model, batch), kernelproof.patch(model, skip="0.self_attn.k_norm")
    fused = [
        "fused_qk_norm_rope" in patched.replaced[f"model.layers.{n}.self_attn"] for n in (0, 1)
    ]
    assert fused == [False, True]
    assert_same(logits(model, batch), expected)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"skip": "atention"}, UsageError, "'atention' is no op"),
        ({"skip": ["model", "lm_head"]}, UsageError, "no part of this model"),
        ({"slack": 0}, ValueError, "positive"),
        ({"impl": 3}, TypeError, "a path, a module or a mapping"),
        ({"impl": "absent.py"}, UsageError, "absent.py is no .py file"),
        ({"impl": "ixformer"}, UsageError, "cannot load ixformer"),
        ({"impl": {"rmsnorm": print}}, UsageError, "Is it rms_norm"),
        ({"impl": {"rms_norm": 1}}, UsageError, "expected a function"),
        ({"impl": {}}, UsageError, "defines none"),
        ({"impl": {"mrope": print}}, UsageError, "can use any op of impl"),
        ({"impl": {"attention": print, "DEVICE": "cuda"}}, UsageError, "the model is on cpu"),
    ],
)
def test_bad_input_changes_nothing(options, error, cause):
    model = small("gpt_oss")
    before = state_of(model)
    with pytest.raises(error, match=cause):
        kernelproof.patch(model, **options)
    assert state_of(model) == before


def test_what_cannot_be_patched():
    model = small("llama")
    kernelproof.patch(model.model)
    with pytest.raises(UsageError, match="patched already"):
        kernelproof.patch(model)
    model.model.kernelproof_patch.undo()
    kernelproof.patch(model)
    with pytest.raises(TypeError, match="model is a str"):
        kernelproof.patch("gpt2")
    with torch.device("meta"), pytest.raises(UsageError, match="no weights in memory"):
        kernelproof.patch(transformers.LlamaForCausalLM(model.config))


def test_running_out_of_memory_halfway_changes_nothing(monkeypatch):
    model, lay_out, room = small("gpt_oss"), mlp.lay_out, iter(range(3))

    def with_room_for_three(weight, by_output):
        if by_output and next(room, None) is None:
            raise MemoryError
        lay_out(weight, by_output)

    monkeypatch.setattr(mlp, "lay_out", with_room_for_three)
    before = state_of(model)
    with pytest.raises(MemoryError):
        kernelproof.patch(model)
    assert state_of(model) == before


def test_torch_is_needed_only_once_patch_is_asked_for():
    script = "import sys; sys.modules['torch'] = None; from kernelproof import *; "
    script += "import kernelproof; kernelproof.patch"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: kernelproof.patch needs torch and transformers" in said
