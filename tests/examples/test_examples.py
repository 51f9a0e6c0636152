"""The examples, on the real SmolLM2 and against transformers."""

import pytest

from kernelproof.prebuilt.find import staged_targets
from needs import need

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder():
    import generate

    try:
        return generate.folder_of(generate.MODEL)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def test_a_folder_without_a_model_is_named(tmp_path):
    from generate import folder_of

    with pytest.raises(SystemExit, match=r"it has no config\.json"):
        folder_of(str(tmp_path))


def test_a_batch_gives_transformers_greedy_tokens(folder):
    from generate import PROMPTS, encode
    from llama import Llama

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    prompts = [[tokenizer.bos_token_id], *(encode(tokenizer, prompt) for prompt in PROMPTS)]
    assert len({len(prompt) for prompt in prompts}) == 4
    count = 10
    ours = torch.tensor(list(Llama(folder, torch.float32).generate(prompts, count))).T

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    theirs = model.generate(**batch, max_new_tokens=count, do_sample=False)[:, -count:]
    assert ours.tolist() == theirs.tolist()


def test_the_commands_run(folder, capsys):
    import generate
    import long_context

    generate.main(["What is the capital of France?", "--model", str(folder), "--tokens", "9"])
    assert "\nThe capital of France is Paris.\n" in capsys.readouterr().out
    assert long_context.main(["--model", str(folder), "--context", "95", "--tokens", "3"]) == 0
    assert "95 tokens of context" in capsys.readouterr().out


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
