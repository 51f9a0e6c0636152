"""Whatever a padded model is declared as, transformers gives it the original's tokenizer."""

import importlib.util
import json
import logging.handlers
import subprocess
import sys

import pytest
import transformers

import smollm2
from needs import need
from pad import llama_tokenizers
from pad.checkpoints import contents, edit_json, sample
from pad.llama_tokenizers import KINDS, behaviour, write_settings


def loaded(folder, **options):
    return behaviour(transformers.AutoTokenizer.from_pretrained(folder, **options))


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.fixture
def llama(tmp_path):
    return sample(tmp_path / "llama", "llama", architectures=["LlamaForCausalLM"])


@pytest.fixture
def padded(pad, tmp_path):
    def run(folder, *args, tp=3):
        pad(folder, "--tp", tp, "--out", tmp_path / "out", "--no-sync", *args)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_llama_tokenizer(llama, padded, tmp_path, monkeypatch, kind):
    write, settings, model_type = KINDS[kind]
    if write is llama_tokenizers.sentencepiece_model:
        need(importlib.util.find_spec("sentencepiece"), "sentencepiece")
    write(llama)
    write_settings(llama, settings)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    out = padded(llama)
    for trust in (True,) if "auto_map" in settings else (None, True):
        expected = loaded(llama, trust_remote_code=trust)
        assert len(set(map(tuple, expected["ids"]))) > 150  # without its files, it gives no ids
        assert loaded(out, trust_remote_code=trust) == expected
    assert config_of(out)["model_type"] == model_type
    # Other programs read the files themselves.
    assert {p.name for p, _ in contents(llama).items() - contents(out).items()} == {
        "config.json",
        "model.safetensors",
    }


@pytest.mark.parametrize("kind", ["SmolLM2", "Llama 2, fast", "CodeLlama"])
def test_mistral_would_change_the_ids(llama, kind):
    write, settings, _ = KINDS[kind]
    write(llama)
    write_settings(llama, settings)
    expected = loaded(llama)["ids"]
    edit_json(llama / "config.json", model_type="mistral")
    assert loaded(llama)["ids"] != expected


def test_a_class_named_in_config_json(llama, padded):
    llama_tokenizers.byte_level(llama)
    write_settings(llama, {})
    edit_json(llama / "config.json", tokenizer_class="GPT2Tokenizer")
    assert loaded(padded(llama)) == loaded(llama)


def test_the_plan_says_what_is_declared(llama, pad):
    write_settings(llama, {"tokenizer_class": "LlamaTokenizer"})
    printed = " ".join(pad(llama, "--tp", 3).out.split())
    assert 'config.json will say model_type: "seed_oss", max_position_embeddings: 2048,' in printed
    assert "architectures" not in printed
    assert "keeps this model's tokenizer" in printed
    assert "seed_oss" not in pad(llama, "--tp", 2).out


def test_a_copy_that_transformers_saved(llama, padded, pad, planned, refusal, tmp_path):
    write_settings(llama, {"tokenizer_class": "LlamaTokenizer"})
    copy, again = tmp_path / "copy", tmp_path / "again"
    transformers.AutoModelForCausalLM.from_pretrained(padded(llama)).save_pretrained(copy)
    assert config_of(copy)["architectures"] == ["SeedOssForCausalLM"]
    assert "no Seed-OSS" in str(planned(copy, 3)["model"]["engines"]["SGLang"])

    printed = " ".join(pad(copy, "--tp", 5, "--out", again, "--no-sync").out.split())
    assert 'will say architectures: ["LlamaForCausalLM"].' in printed
    assert "no Seed-OSS" not in printed
    assert config_of(again)["architectures"] == ["LlamaForCausalLM"]

    real = {key: value for key, value in config_of(copy).items() if key != "kernelproof_pad"}
    (copy / "config.json").write_text(json.dumps(real))
    assert "unknown architecture" in refusal(copy)


def test_mistrals_own_file_is_not_brought_into_use(llama, planned):
    (llama / "tekken.json").write_text("{}")
    assert planned(llama, 3)["model"]["declared"]["model_type"] == "seed_oss"


@pytest.mark.parametrize("version", ["4.45.0.dev0", "5.0.0rc1", None])
def test_llama_3_is_not_taken_for_a_faulty_mistral(tmp_path, padded, request, version):
    sizes = {"vocab_size": 100_008, "hidden_size": 12, "transformers_version": version}
    llama = sample(tmp_path / "llama", "llama", **sizes)
    llama_tokenizers.byte_level(llama, size=sizes["vocab_size"])
    write_settings(llama, {"fix_mistral_regex": True} if version else {})
    out = padded(llama)
    log, logger = logging.handlers.BufferingHandler(100), logging.getLogger("transformers")
    logger.addHandler(log)
    request.addfinalizer(lambda: logger.removeHandler(log))

    expected = loaded(llama)
    assert (loaded(out), log.buffer) == (expected, [])
    edit_json(out / "config.json", transformers_version=version)
    assert (loaded(out), log.buffer) != (expected, [])


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "is not valid JSON"), ("[]", "is not a JSON object")]
)
def test_settings_that_cannot_be_read(llama, refusal, tmp_path, text, cause):
    (llama / "tokenizer_config.json").write_text(text)
    assert f"tokenizer_config.json {cause}" in refusal(llama, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_it_takes_neither_library(llama, tmp_path):
    write_settings(llama, {"tokenizer_class": "GPT2Tokenizer"})
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, tokenizers=None)\n"
        "from kernelproof.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, "pad", llama, "--tp", "3", "--out", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    assert config_of(tmp_path / "out")["model_type"] == "seed_oss"


@pytest.mark.parametrize("source", smollm2.SOURCES)
def test_smollm2(source, tmp_path_factory, padded):
    snapshot = smollm2.folder_from(source, tmp_path_factory)
    out = padded(snapshot, tp=5)
    assert config_of(out)["model_type"] != "llama"
    assert loaded(out) == loaded(snapshot)
