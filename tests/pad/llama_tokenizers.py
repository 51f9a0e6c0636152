"""Small tokenizers, stored as published Llamas store theirs, and what a user sees of one."""

import io
import json
import random

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
INFILLING = ["▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>"]
_GAP = "<FILL_ME>"  # CodeLlama takes one in a text
CHAT = "{% for turn in messages %}{{ bos_token + turn.role }} {{ turn.content }}\n{% endfor %}"
_PIECES = (
    *("the", "Zero", "heads", "don't", "x_1", "2024", "3.14159", "7", "1000000", "naïve", "日本語"),
    *("🙂", "e\u0301", "٣٤", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\t", "\u00a0", ".", "();"),
)
OWN_CODE = """
from transformers import PreTrainedTokenizerFast

class Own(PreTrainedTokenizerFast):
    def encode(self, text, **options):
        return super().encode(text.lower(), **options)
"""


def texts(special=(), count=200):
    rng = random.Random(0)
    return ["".join(rng.choices([*_PIECES, *special], k=rng.randrange(12))) for _ in range(count)]


def behaviour(tokenizer):
    """Plain data. llama.cpp knows a tokenizer by a hash of such ids."""
    special = sorted(set(tokenizer.all_special_tokens) - {_GAP})
    samples = [*texts(special), f"def f(): {_GAP}\n  return 12"]
    ids = [tokenizer.encode(text) for text in samples]
    turns = [{"role": "user", "content": " Add 12  and 345."}]
    return {
        "ids": ids,
        "bare ids": [tokenizer.encode(text, add_special_tokens=False) for text in samples],
        "decoded": [tokenizer.decode(each) for each in ids],
        "bare text": [tokenizer.decode(each, skip_special_tokens=True) for each in ids],
        "special": (tokenizer.special_tokens_map, sorted(tokenizer.all_special_ids)),
        "chat": tokenizer.chat_template
        and dict(tokenizer.apply_chat_template(turns, return_dict=True)),
        "padding": (tokenizer.padding_side, tokenizer.model_max_length),
    }


def byte_level(folder, size=0):
    """As SmolLM2's, whose digits are split by a step that GPT2Tokenizer does not have."""
    steps = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = _trained(steps, list(SPECIAL.values()), pre_tokenizers.ByteLevel.alphabet())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), steps])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.model.save(str(folder))
    stored = json.loads(tokenizer.to_str())
    vocabulary = stored["model"]["vocab"]
    vocabulary |= {f"unused{i}": i for i in range(len(vocabulary), size)}
    (folder / "tokenizer.json").write_text(json.dumps(stored))


def vocabulary_and_merges(folder):
    byte_level(folder)
    (folder / "tokenizer.json").unlink()


def converted(folder):
    """As Llama 2's, which puts a space before each stretch of text in its normaliser."""
    special = [*SPECIAL.values(), *INFILLING]
    tokenizer = _trained(pre_tokenizers.Metaspace(), special, [])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.pre_tokenizer = None
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def sentencepiece_model(folder):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts()),
        model_writer=model,
        model_type="bpe",
        vocab_size=360,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())


def own_code(folder):
    byte_level(folder)
    (folder / "tokenization_own.py").write_text(OWN_CODE)


def _trained(pre_tokenizer, special, alphabet):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts(), trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def _named(name, **settings):
    return {"tokenizer_class": name, **settings}


_OWN = {"AutoTokenizer": [None, "tokenization_own.Own"]}
# What writes its files, its settings, and the model_type that keeps it.
KINDS = {
    "SmolLM2": (byte_level, _named("GPT2Tokenizer"), "seed_oss"),
    "vocab.json alone": (vocabulary_and_merges, _named("GPT2Tokenizer"), "seed_oss"),
    "Llama 3": (byte_level, _named("PreTrainedTokenizerFast"), "mistral"),
    "saved by transformers 5": (byte_level, _named("TokenizersBackend"), "mistral"),
    "DeepSeek": (byte_level, _named("LlamaTokenizerFast", add_bos_token=True), "mistral"),
    "no class": (converted, {}, "mistral"),
    "no class, tokenizer.model": (sentencepiece_model, {}, "mistral"),
    "Llama 2, fast": (converted, _named("LlamaTokenizerFast"), "seed_oss"),
    "CodeLlama": (converted, _named("CodeLlamaTokenizer"), "seed_oss"),
    "own code": (own_code, _named("Own", auto_map=_OWN), "seed_oss"),
    **{
        f"Llama 2, {write.__name__}, {legacy=}, {space=}": (
            write,
            _named("LlamaTokenizer", legacy=legacy, add_prefix_space=space, add_bos_token=space),
            "seed_oss",
        )
        for write in (converted, sentencepiece_model)
        for legacy in (False, True)
        for space in (False, True)
    },
}


def write_settings(folder, settings):
    stored = SPECIAL | {"chat_template": CHAT} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(stored))
