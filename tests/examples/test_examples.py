"""The examples, against transformers, on SmolLM2 and on a stand-in of its shape."""

import pytest

import kernelproof
from kernelproof.prebuilt.find import staged_targets
from needs import need

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
smollm2 = pytest.importorskip("smollm2")


@pytest.fixture(
    scope="module", params=["stand-in", pytest.param("downloaded", marks=pytest.mark.soak)]
)
def folder(request, tmp_path_factory):
    return smollm2.folder_from(request.param, tmp_path_factory)


def test_the_default_model_is_downloaded_by_name(monkeypatch, tmp_path):
    import generate

    hub = {smollm2.NAME: str(tmp_path)}
    monkeypatch.setattr(generate, "snapshot_download", lambda name, allow_patterns: hub[name])
    assert generate.folder_of(generate.MODEL) == tmp_path


@pytest.mark.parametrize(
    ("name", "cause"), [("an/absent-model", "outgoing traffic"), ("./no/such/folder", "Repo id")]
)
def test_a_failed_download_is_explained(monkeypatch, name, cause):
    from generate import folder_of

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SystemExit, match=f"(?s){name} is not a folder.*{cause}.*--model"):
        folder_of(name)


def test_a_folder_without_a_model_is_named(tmp_path):
    from generate import folder_of

    with pytest.raises(SystemExit, match=r"it has no config\.json"):
        folder_of(str(tmp_path))


def test_a_batch_gives_transformers_greedy_tokens(folder):
    from generate import PROMPTS, encode

    batch, count = encode(transformers.AutoTokenizer.from_pretrained(folder), PROMPTS), 10
    assert len(batch.attention_mask.sum(1).unique()) == 3
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    theirs = model.generate(**batch, max_new_tokens=count, do_sample=False)[:, -count:]
    with kernelproof.patch(model) as patched:
        ours = model.generate(**batch, max_new_tokens=count, do_sample=False)[:, -count:]
    assert (ours.tolist(), patched.fallbacks) == (theirs.tolist(), {})
    assert len(theirs.unique()) > count  # a model stuck on a token would agree with anything


def test_smollm2_knows_the_capital_of_france(tmp_path_factory, capsys):
    import generate

    smollm2.folder_from("downloaded", tmp_path_factory)  # skips where the hub lacks it
    generate.main(["What is the capital of France?", "--tokens", "9"])
    assert "\nThe capital of France is Paris.\n" in capsys.readouterr().out


def test_the_commands_run(folder, capsys):
    import generate
    import long_context

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    question = "What is the capital of France?"
    prompt = generate.encode(tokenizer, [question]).input_ids
    answer = model.generate(prompt, max_new_tokens=5, do_sample=False)[0, prompt.shape[1] :]
    generate.main([question, "--model", str(folder), "--tokens", "5"])
    assert capsys.readouterr().out == f"> {question}\n{tokenizer.decode(answer)}\n\n"
    assert long_context.main(["--model", str(folder), "--context", "95", "--tokens", "3"]) == 0
    assert "95 tokens of context" in capsys.readouterr().out


def test_the_moe_benchmark_runs_on_a_narrow_model(monkeypatch, capsys):
    import moe_decode

    narrow = {"hidden_size": 64, "num_experts": 16, "moe_intermediate_size": 32}
    monkeypatch.setattr(moe_decode, "SIZES", moe_decode.SIZES | narrow)
    moe_decode.main(["--vocabulary", "99", "--context", "5", "--tokens", "3", "--dtype", "fp32"])
    shown = capsys.readouterr().out
    assert "decode 2 tokens" in shown
    assert float(shown.rpartition("differ by")[2].split()[0]) < 1e-4


@pytest.mark.parametrize(("tokens", "renormalize"), [(37, True), (1, False)])
def test_the_moe_block_matches_qwen3s(tokens, renormalize):
    from moe_block import both_ways

    ours, theirs = both_ways(tokens, renormalize)
    assert theirs.abs().max() > 0.01
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def calls(folder):
    from real_activations import largest_calls

    return largest_calls(str(folder), 1)


@pytest.mark.parametrize("backend", ["cpu", "cuda", "hip"])
def test_real_activations_pass_through_the_staged_build(calls, backend):
    from real_activations import OPS, verify

    need(staged_targets(backend), f"a compiler for {backend}")
    assert {call.op for call in calls} == set(OPS)
    assert max(call.peak for call in calls) > 20_000  # the model's outliers are among them
    verdicts = list(verify(backend, calls))
    assert len(verdicts) >= 3 * len(calls)
    assert [verdict for verdict in verdicts if verdict[0] != "GREEN"] == []
