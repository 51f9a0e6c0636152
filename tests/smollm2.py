"""SmolLM2 from the hub, and a seeded stand-in, so that a hub without it leaves no code untested."""

from pathlib import Path

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCES = ["stand-in", "downloaded"]
START, END = "<|im_start|>", "<|im_end|>"
CHAT = (
    "{% for turn in messages %}{{ bos_token + turn.role }}\n{{ turn.content + eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token }}assistant\n{% endif %}"
)


def folder_from(source, tmp_path_factory):
    if source == "stand-in":
        return write_stand_in(tmp_path_factory.mktemp("smollm2"))
    try:
        snapshot = huggingface_hub.snapshot_download(
            NAME, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )
    except OSError as error:
        # In CI too: unlike a toolchain, what a hub serves is not ours to install.
        pytest.skip(f"{NAME} cannot be downloaded: {str(error).splitlines()[0]}")
    return Path(snapshot)


def write_stand_in(folder):
    """SmolLM2's widths, heads and tied bf16 embedding, with three random layers."""
    tokenizer = _byte_tokenizer()
    config = transformers.LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        num_hidden_layers=3,
        max_position_embeddings=8192,
        vocab_size=len(tokenizer),
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        tie_word_embeddings=True,
        initializer_range=0.06,  # sharp enough attention that positions decide the tokens
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:  # they start at 1, where a swapped one is unseen
                weight.uniform_(0.5, 1.5)
        # The real residuals reach 26,000. The head shares the embedding, and must not see this.
        model.model.embed_tokens.weight[tokenizer.bos_token_id, 7] = 26_000
        model.model.norm.weight[7] = 0
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _byte_tokenizer():
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {token: i for i, token in enumerate([START, END, *sorted(byte_level.alphabet())])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges=[]))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=START,
        eos_token=END,
        pad_token=END,
        chat_template=CHAT,
    )
