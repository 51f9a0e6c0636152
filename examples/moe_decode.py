"""Times a patched Qwen3.5-MoE beside transformers: 35B-A3B's sizes, few layers, random weights.

python examples/moe_decode.py --layers 4 --tokens 32

In bf16 it needs 2 GB, and 1.7 GB for each layer.
"""

import argparse
from typing import Any

import torch
from generate import DTYPES
from side_by_side import compare
from transformers import AutoModelForCausalLM, Qwen3_5MoeTextConfig
from transformers.initialization import no_init_weights

SIZES = {
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}


@torch.no_grad()
def random_model(layers: int, vocabulary: int, dtype: torch.dtype) -> Any:
    config = Qwen3_5MoeTextConfig(**SIZES, num_hidden_layers=layers, vocab_size=vocabulary)
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    # Drawing billions of numbers would take minutes. A prime count keeps the rows distinct.
    torch.manual_seed(0)
    drawn = (0.02 * torch.randn(4_000_037)).to(dtype)
    for weight in model.parameters():
        if weight.ndim > 1:
            drawn = drawn.roll(12_345)
            for part in weight.view(-1).split(len(drawn)):
                part.copy_(drawn[: len(part)])
    model.model.embed_tokens.weight.mul_(50)  # else one expert, at a near tie, outweighs the token
    return model.eval()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=int, default=4, help="every fourth has attention")
    parser.add_argument("--vocabulary", type=int, default=248_320)
    parser.add_argument("--context", type=int, default=128, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=32, help="tokens to generate")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--runs", type=int, default=3, help="the median is shown")
    parser.add_argument("--skip", nargs="*", default=[], help="ops or modules to leave unpatched")
    args = parser.parse_args(argv)
    if min(args.vocabulary, args.context, args.runs) < 1 or args.tokens < 2 or args.layers < 4:
        parser.error("--layers must be at least 4, --tokens at least 2, and the others at least 1")

    model = random_model(args.layers, args.vocabulary, DTYPES[args.dtype])
    prompt = torch.randint(args.vocabulary, (args.context,)).tolist()
    ours, theirs = compare(model, prompt, args.tokens, args.runs, skip=args.skip)
    difference = ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).median()
    print(f"The logits differ by {difference:.2g} of their norm, at the median token.")


if __name__ == "__main__":
    main()
