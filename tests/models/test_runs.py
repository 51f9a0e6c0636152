"""`verify --model`: its cases, its listing, and when it passes."""

import inspect
import json
from pathlib import Path

import pytest

from ascend.tools import stand_in
from kernelproof import ops, testing
from kernelproof.catalog import all_specs
from kernelproof.models import parts
from kernelproof.models.reading import read_model
from kernelproof.pad.plan import make_job
from kernelproof.verify.select import Selection, select
from models import published
from models.configs import (
    FP8,
    HEADS,
    LLAMA,
    SMALL,
    TINY,
    as_its_family,
    every,
    saved,
    without_transformers,
)
from pad.checkpoints import sample
from verifier.tools import norm_file, write

ONLY_THE_NORM = ("--skip", "fused,hardening")


@pytest.fixture(autouse=True)
def as_families(cli):
    """test_families.py shows that the trace gives the same."""
    with without_transformers():
        yield


def verdicts(run):
    """By part, from the listing."""
    lines = run.out.splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith("layers "))
    start, last = lines[first].index("part"), lines[first].index("op:")
    rows = lines[first + 1 : next(n for n, line in enumerate(lines) if "do not count" in line)]
    return dict(line[start:last].strip().split(None, 1) for line in rows)


def assert_all_verified(run):
    assert (run.status, {row["status"] for row in run.rows}) == (0, {"GREEN"}), run.out
    of_each_target = {word for said in verdicts(run).values() for word in said.split()}
    assert of_each_target == {"verified"}


@pytest.mark.parametrize("name", SMALL)
def test_small_models_pass(cli, name):
    assert_all_verified(cli.verify("--backend", "cpu", "--no-build", "--model", saved(SMALL[name])))


@pytest.mark.soak
@pytest.mark.parametrize("backend", ["cpu", "cuda", "hip"])
@pytest.mark.parametrize("name", published.FOUR)
def test_published_models_pass(cli, name, backend):
    run = cli.verify("--backend", backend, "--no-build", "--model", saved(published.FOUR[name]))
    assert_all_verified(run)
    assert ("fewer tokens" in run.out) == (run.rows[0]["ran_on"] == "simulator")


def test_a_simulator_has_fewer_experts_and_says_so(cli):
    flags = ("--backend", "cuda", "--on", "sim", "--no-build", "--only", "/fused_experts/")
    run = cli.verify(*flags, "--model", saved(SMALL["gpt-oss"]))
    names = {f"fused_experts/gpt_oss-few-experts{more}/bf16" for more in ("", "-padding")}
    assert {row["name"] for row in run.rows} == names
    assert run.status == 0 and "two of a layer's experts" in run.out


@pytest.mark.parametrize(
    ("name", "op", "wrong"),
    [
        ("gemma-2", "attention", {"softcap": None}),
        ("gemma-2", "paged_attention", {"window": 101}),
        ("gemma-2", "paged_attention", {"scale": None}),
        ("gemma-2", "softcap", {"cap": 50.0}),
        ("gpt-oss", "paged_attention", {"sink": None}),
        ("gpt-oss", "fused_experts", {"limit": 7.0}),
        ("gpt-oss", "fused_experts", {"w2_bias": None}),
        ("deepseek-v3", "grouped_topk", {"routed_scaling_factor": 1.0}),
        ("deepseek-v3", "grouped_topk", {"topk_group": 8}),
        ("deepseek-v3", "rotary_embedding", {"is_neox": True}),
        ("qwen3.5", "mrope", {"mrope_interleaved": False}),
        ("qwen3.5", "fused_qk_norm_rope", {"weight_offset": 0.0}),
        ("qwen3.5", "causal_conv1d_fn", {"activation": None}),
    ],
)
def test_a_kernel_that_ignores_a_layers_option_fails(name, op, wrong):
    right = getattr(ops, op)

    def kernel(*args, **kwargs):
        return right(**{**inspect.signature(right).bind(*args, **kwargs).arguments, **wrong})

    cases = select(Selection(model=saved(SMALL[name]), only=(f"/{op}/",), skip=("full-size",)))
    with pytest.raises(AssertionError, match="DRIFT"):
        testing.assert_passes(kernel, [testing.Check(all_specs()[op], case) for case in cases])


def test_an_uncovered_part_fails_until_it_is_left_out(cli):
    model = ("--model", saved({**LLAMA, "hidden_act": "relu"}), "--impl", norm_file())
    run = cli.verify(*model, "--skip", "lacking,fused,hardening", "--junit", "junit.xml")
    [gap] = [row for row in run.rows if row["extra"].get("unverified")]
    assert (run.status, gap["name"], verdicts(run)["mlp"]) == (1, "uncovered/mlp", "NOT COVERED")
    assert "mlp is not covered: its activation" in Path("junit.xml").read_text()
    assert cli("report", "report.json").status == 1

    for term in ("uncovered", "uncovered/mlp"):
        run = cli.verify(*model, "--skip", f"lacking,fused,hardening,{term}")
        assert (run.status, verdicts(run)["mlp"]) == (0, "left out")


def test_a_part_whose_ops_are_lacking_fails_until_it_is_left_out(cli):
    model = ("--model", saved(LLAMA), "--impl", norm_file())
    run = cli.verify(*model)
    lacking = dict.fromkeys(("rope", "kv-cache", "attention", "activation", "sampling"))
    assert verdicts(run) == {"norm": "verified", **dict.fromkeys(lacking, "NOT VERIFIED")}
    assert run.status == 1 and "it has no paged_attention, and no attention" in run.out
    advice = next(line for line in run.out.splitlines() if "To leave out" in line).split()[-2:]

    assert cli.verify(*model, "--failed").status == 1
    for leaving in (advice, ("--skip", ",".join(lacking)), ("--only", "rms_norm")):
        run = cli.verify(*model, *leaving)
        assert (run.status, verdicts(run)["rope"]) == (0, "left out")


@pytest.mark.parametrize("takes_no_case", [False, True])
def test_a_back_end_that_lacks_a_part_does_not_pass_beside_others(cli, monkeypatch, takes_no_case):
    stand_in()
    if takes_no_case:
        monkeypatch.setattr("kernelproof.impls.npu.AscendTarget.own_cases", lambda *_: [])
    flags = ("--no-build", "--on", "sim", "--only", "softcap/gemma2-decode/bf16")
    run = cli.verify(*flags, "--model", saved(SMALL["gemma-2"]))
    gaps = [(row["backend"], row["name"]) for row in run.rows if row["extra"].get("unverified")]
    assert (run.status, gaps) == (1, [("npu", "lacking/final-softcap")]), run.out


def test_every_shard_sees_what_is_lacking(cli):
    model = ("--model", saved(LLAMA), "--impl", norm_file(), "--only", "/rms_norm/,attention")
    for shard in ("1/40", "7/40"):
        run = cli.verify(*model, "--shard", shard)
        assert run.status == 1 and "lacking/attention" in [row["name"] for row in run.rows]


def test_any_one_way_verifies_a_part(cli):
    pieces = "moe_compute_index, moe_expand_input, group_gemm, silu_and_mul, moe_combine_result"
    flags = ("--model", saved(SMALL["qwen3.5"]), "--only", "experts", "--skip", "full-size")
    run = cli.verify(*flags, "--impl", write("all.py", f"from kernelproof.ops import {pieces}"))
    assert (run.status, verdicts(run)["experts"]) == (0, "verified in part"), run.out
    fewer = write("fewer.py", f"from kernelproof.ops import {pieces.replace('group_gemm,', '')}")
    run = cli.verify(*flags, "--impl", fewer)
    assert (run.status, verdicts(run)["experts"]) == (1, "NOT VERIFIED")


def test_a_failing_case_fails_its_part_and_replays(cli):
    Path("model dir").mkdir()
    Path("model dir/config.json").write_text(json.dumps(LLAMA), "utf-8-sig")
    words = ("--model", "model dir", "--tp", 2, "--only", "rms_norm", *ONLY_THE_NORM)
    run = cli.verify("--impl", norm_file("y *= 1 + (y.shape == (512, 576))"), *words)
    [failed] = [row for row in run.rows if row["status"] != "GREEN"]
    assert (failed["name"], verdicts(run)["norm"]) == ("rms_norm/llama-tp2-prefill/bf16", "FAILED")
    assert cli.typed(failed["replay"], "--no-shrink").status == 1


def test_a_failure_in_one_setting_fails_its_part(cli):
    kernel = write(
        "stale.py",
        "from kernelproof.catalog import all_specs\n"
        "ARRAYS = 'numpy'\n"
        "rms_norm = all_specs()['rms_norm'].mutants().bugs[\"keeps the last call's weight\"]\n",
    )
    run = cli.verify("--impl", kernel, "--model", saved(LLAMA), "--only", "@after-other-data")
    assert (run.status, verdicts(run)["norm"]) == (1, "FAILED")


def test_the_listing_groups_layers_that_are_alike(cli):
    out = cli("list", "--model", saved(published.QWEN3_5_MOE)).out
    assert "\n0-2,4-6,...,36-38 " in out and "\n3,7,...,39 " in out
    assert "key heads 16, value heads 32" in out and "vision tower" in out


def test_a_users_spec_gets_the_models_sizes():
    spec = Path(__file__).parents[1] / "released/split_spec.py"
    [case] = select(Selection(spec=spec, model=saved(LLAMA), suite="full"))
    assert case.shape == (1, 576)


@pytest.mark.parametrize(("ranks", "heads", "kv_heads"), [(1, 12, 2), (2, 6, 1), (4, 3, 1)])
def test_one_ranks_shapes(ranks, heads, kv_heads):
    cases = select(Selection(model=saved(LLAMA), tp=ranks))

    def sizes(op, start=-1):
        return {case.shape[start:] for case in cases if case.op == op}

    assert (sizes("fused_add_rms_norm"), sizes("silu_and_mul")) == ({(576,)}, {(1536 // ranks,)})
    assert sizes("reshape_paged_cache", -2) == {(kv_heads, 64)}
    for op in ("rotary_embedding", "attention", "paged_attention"):
        assert sizes(op, -2) == {(heads, 64)}
    assert {c.params["group"] for c in cases if c.op == "attention"} == {heads // kv_heads}
    assert not sizes("moe_fused_topk") and not sizes("gelu_and_mul")


def test_three_ranks_have_the_sizes_of_the_padded_checkpoint(cli):
    stored = Path(__file__).parents[1] / "released/stored/model"
    assert cli("pad", stored, "--tp", 3, "--out", "padded").status == 0
    planned, written = read_model(stored, 3), read_model(Path("padded"), 3)
    assert "query heads 4 to 6" in planned.notes[-1] and "pad" not in written.notes[-1]
    assert planned == written == read_model(stored / "config.json", 3)


def test_ranks_keep_whole_blocks_of_fp8():
    anatomy = as_its_family(published.DEEPSEEK_V3, 3)
    [experts], [attention] = every(anatomy, parts.Experts), every(anatomy, parts.Attention)
    assert (experts.width, attention.kv_heads) == (768, 1) and attention.heads * 3 >= 128
    assert all(part.columns % 128 == 0 for part in every(anatomy, parts.Fp8Projection))


@pytest.mark.parametrize("storage", ["awq", "gptq", "ct-int4", "ct-int8"])
def test_a_config_alone_gives_the_padders_width_for_integers(storage):
    folder = sample(Path("model"), "qwen2", storage, intermediate_size=7 * 32)
    width = make_job(folder, 2).model.after.intermediate_size
    with without_transformers():
        [activation] = every(read_model(folder / "config.json", 2), parts.Activation)
    assert 2 * activation.width == width == (224 if storage == "ct-int8" else 256)


def test_fp8_projections_have_the_shapes_of_transformers_weights():
    import torch
    import transformers

    for config in (published.DEEPSEEK_V3, {"model_type": "qwen3_5_text", **FP8}, LLAMA | FP8):
        config = {key: value for key, value in config.items() if key != "auto_map"}
        found = every(as_its_family(config), parts.Fp8Projection)
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained("."))
        linears = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
        due = {each.weight.shape for each in linears if each.out_features >= 128}
        assert {(part.rows, part.columns) for part in found} == due


FLOAT8 = {"type": "float", "num_bits": 8}


@pytest.mark.parametrize(
    ("quantisation", "inputs"),
    [
        ({"quant_method": "fp8", "activation_scheme": "static"}, "static_scaled_fp8_quant"),
        ({"quant_method": "fp8"}, "fp8_scaled_quantize"),
        (
            {
                "quant_method": "compressed-tensors",
                "kv_cache_scheme": FLOAT8,
                "config_groups": {
                    "group_0": {
                        "weights": {**FLOAT8, "strategy": "channel"},
                        "input_activations": {**FLOAT8, "dynamic": True},
                    }
                },
            },
            "dynamic_per_token_scaled_fp8_quant",
        ),
    ],
)
def test_other_kinds_of_fp8(cli, quantisation, inputs):
    config = {"model_type": "mixtral", **TINY, **HEADS, "quantization_config": quantisation}
    only = ("--only", "fp8,experts,kv-cache", "--skip", "full-size")
    run = cli.verify("--backend", "cpu", "--no-build", "--model", saved(config), *only)
    assert run.status == 0 and {inputs, "fp8_scaled_matmul"} <= {row["family"] for row in run.rows}
    has_fp8_cache = any(row["family"] == "paged_attention" for row in run.rows)
    assert has_fp8_cache == ("kv_cache_scheme" in quantisation)


def test_scales_that_are_powers_of_two():
    for form in ("ue8m0", None):
        config = LLAMA | {"quantization_config": FP8["quantization_config"] | {"scale_fmt": form}}
        cases = select(Selection(model=saved(config), only=("per_token_group_quant_fp8",)))
        assert {bool(case.params.get("ue8m0")) for case in cases} == {bool(form)}


@pytest.mark.parametrize(
    ("exempt", "layers"),
    [
        ("model.layers.1.mlp.experts", [1]),
        ("model.layers.2.mlp", [2]),
        (r"re:model\.layers\.3\..*", [3]),
        ("model.layers.*.mlp.experts", [0, 1, 2, 3]),
        ("model.layers.1.mlp.gate", []),
        ("model.layers.1.mlp.shared_experts", []),
        ("mtp.layers.0.mlp.experts", []),
    ],
)
def test_experts_that_are_left_unquantised(exempt, layers):
    stored = FP8["quantization_config"] | {"modules_to_not_convert": ["lm_head", exempt]}
    anatomy = as_its_family(SMALL["qwen3.5"] | {"quantization_config": stored})
    plain = {part for part in every(anatomy, parts.Experts) if not part.weights}
    assert [layer for layer, own in anatomy.layers.items() if plain & set(own)] == layers


@pytest.mark.parametrize("name", ["hf_quant_config.json", "quantize_config.json"])
def test_a_format_that_only_a_file_beside_the_config_names(name):
    saved({}, name)
    for anatomy in (as_its_family(LLAMA), read_model(Path())):
        [part] = every(anatomy, parts.Uncovered)
        assert name in part.reason


def compressed(**settings):
    return {"quantization_config": {"quant_method": "compressed-tensors", **settings}}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "projections"),
        (
            {"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]}},
            "projections",
        ),
        ({"compression_config": {"quant_method": "gptq"}}, "projections"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "projections"),
        ({"quantization_config": {"quant_method": "fp8", "fmt": "e5m2"}}, "projections"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "projections"),
        (compressed(transform_config={"config_groups": {"u": {}}}), "projections"),
        ({"architectures": ["LlamaForCausalLMEagle3"]}, "architecture"),
        ({"head_dim": 1024}, "attention"),
    ],
)
def test_what_a_config_adds_may_be_uncovered(change, name):
    assert [part.name for part in every(as_its_family(LLAMA | change), parts.Uncovered)] == [name]


@pytest.mark.parametrize(
    ("config", "flags", "said"),
    [
        ({**LLAMA, "model_type": "gemma2"}, ["--tp", 5], "--tp 5 does not divide 12 heads or 2 KV"),
        (LLAMA, ["--tp", 0], "1 rank or more"),
        (LLAMA, ["--tp", 10**6], "from 1 to 1024"),
        ({}, [], "has no model_type"),
        ([], [], "is not a JSON object"),
        ({**LLAMA, "hidden_size": "576"}, [], "hidden_size is '576'"),
        ({**LLAMA, "hidden_size": 10**12}, [], "expected a whole number from 1 to"),
        ({"model_type": "gpt2", "n_layer": 10**9}, [], "n_layer is 1000000000"),
        ({**LLAMA, "num_key_value_heads": 5}, [], "do not divide among 5 KV heads"),
        ({**LLAMA, "rms_norm_eps": float("nan")}, [], "rms_norm_eps is nan"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, [], "from 1 to 8"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, [], "a list of 32 names"),
        ({**LLAMA, "quantization_config": "fp8"}, [], "quantization_config is 'fp8'"),
    ],
)
def test_refusals(cli, config, flags, said):
    run = cli("list", "--model", saved(config), *flags)
    assert (run.status, said in run.err) == (2, True), run.err


def test_flags_that_lead_nowhere(cli):
    assert "config.json is missing" in cli("list", "--model", ".").err
    assert "hf download Qwen/Qwen3-8B config.json" in cli("list", "--model", "Qwen/Qwen3-8B").err
    assert "holds weights" in cli("list", "--model", "model.safetensors").err
    Path("entry/snapshots/abc").mkdir(parents=True)
    assert "give a snapshot, " in cli("list", "--model", "entry").err
    assert "--tp needs --model" in cli("list", "--tp", 2).err
    assert "matches no op" in cli("list", "--skip", "uncovered").err


@pytest.mark.parametrize("saved_as", ["LlamaForCausalLM", "SeedOssForCausalLM"])
def test_a_llama_padded_as_seed_oss_is_read_as_llama(saved_as):
    named = {"architectures": ["LlamaForCausalLM"], "tokenizer_class": "LlamaTokenizer"}
    config = make_job(sample(Path("m"), "llama", **named), 3).model.config
    assert config["model_type"] == "seed_oss"
    config["architectures"] = [saved_as]
    for anatomy in (read_model(saved(config), 3), as_its_family(config, 3)):
        assert not every(anatomy, parts.Uncovered)
        assert [part.heads for part in every(anatomy, parts.Attention)] == [3]


def test_gpt_oss_reaches_its_limit_in_xllms_form(cli):
    kernel = write(
        "no_limit.py",
        "from kernelproof import ops\n"
        "ARRAYS = 'numpy'\n"
        "def cutlass_fused_moe(*args, swiglu_limit, **others):\n"
        "    return ops.cutlass_fused_moe(*args, **others)\n",
    )
    sizes = {"hidden_size": 512, "swiglu_limit": 7.0, "quantization_config": None}
    model = saved(SMALL["gpt-oss"] | sizes)
    run = cli.verify("--impl", kernel, "--model", model, "--only", "cutlass_fused_moe")
    assert {row["status"] for row in run.rows} == {"DRIFT"}
