"""Models that people report they cannot split, with their real sizes."""

from typing import NamedTuple

from kernelproof.pad.proof.quantised import SETTINGS
from kernelproof.pad.proof.samples import sample_config, write_sample


class Reported(NamedTuple):
    family: str
    storage: str
    sizes: dict
    plans: dict  # by ranks: query heads, KV heads and the width
    small: dict  # what shrinks. The head counts stay, and so does what the width is a multiple of

    @property
    def config(self):
        return sample_config(self.family, self.storage, **self.sizes)


def sizes(heads, kv_heads, hidden, head_dim, vocab, **more):
    keys = ("num_attention_heads", "num_key_value_heads", "hidden_size", "head_dim", "vocab_size")
    return dict(zip(keys, (heads, kv_heads, hidden, head_dim, vocab), strict=True)) | more


def qwen_72b(storage):
    groups = SETTINGS[storage] | {"group_size": 128}
    return Reported(
        "qwen2",
        storage,
        sizes(64, 8, 8192, 128, 152064, intermediate_size=29568, quantization_config=groups),
        dict.fromkeys([2, 4, 8], (64, 8, 29696)),
        {"hidden_size": 128, "head_dim": 16, "intermediate_size": 7 * 128},
    )


def qwen_moe(heads, hidden, width, padded):
    return Reported(
        "qwen3-moe",
        "fp8-blocks",
        sizes(heads, 4, hidden, 128, 151936, moe_intermediate_size=width, num_experts=128),
        {8: (heads, 4, padded)},
        {"hidden_size": 128, "num_experts": 3},
    )


REPORTED = {
    "Phi-4": Reported(
        "phi3",
        "bf16",
        sizes(40, 10, 5120, 128, 100352, intermediate_size=17920),
        {4: (48, 12, 17920), 8: (64, 16, 17920)},
        {"hidden_size": 320, "head_dim": 8, "intermediate_size": 512},
    ),
    "Qwen2.5-72B AWQ": qwen_72b("awq"),
    "Qwen2.5-72B GPTQ": qwen_72b("gptq"),
    "Qwen3-235B": qwen_moe(64, 4096, 1536, 2048),
    "Qwen3-30B": qwen_moe(32, 2048, 768, 1024),
    "Llama-70B": Reported(
        "llama",
        "bf16",
        sizes(64, 8, 8192, 128, 128256, intermediate_size=28672),
        {3: (72, 9, 28800), 6: (96, 12, 28800)},
        {"hidden_size": 256, "head_dim": 4, "intermediate_size": 448},
    ),
    "Gemma-3-27B": Reported(
        "gemma3",
        "bf16",
        sizes(32, 16, 5376, 128, 262208, intermediate_size=21504),
        {3: (42, 21, 21504)},
        {"hidden_size": 672, "head_dim": 8, "intermediate_size": 192},
    ),
    "gpt-oss": Reported(
        "gpt-oss",
        "mxfp4",
        sizes(64, 8, 2880, 64, 201088, intermediate_size=2880, num_local_experts=32)
        | {"quantization_config": {"quant_method": "mxfp4"}},
        {3: (72, 9, 2880), 5: (80, 10, 2880), 4: (64, 8, 3072)},
        {"hidden_size": 96, "head_dim": 8, "intermediate_size": 192, "num_local_experts": 3},
    ),
}


def at_small_size(folder, model):
    return write_sample(folder, model.config | model.small | {"vocab_size": 48}, model.storage)
