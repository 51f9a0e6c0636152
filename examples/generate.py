"""Answers prompts with SmolLM2, on kernelproof's norm, RoPE, paged cache, attention and SiLU.

python examples/generate.py "What is a kernel?" "Name three rivers."
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from llama import Llama
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Hello!",
    "What is the capital of France?",
    "Explain, in two sentences that a child could follow, why the sky is blue and sunsets are red.",
]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def folder_of(model: str) -> Path:
    """A local folder as it is; any other name is downloaded from Hugging Face."""
    if Path(model).is_dir():
        if not (Path(model) / "config.json").is_file():
            raise SystemExit(f"{model} is not a model's folder: it has no config.json")
        return Path(model)
    try:
        return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    except (OSError, ValueError) as error:  # the hub's failures, and a name that it cannot have
        raise SystemExit(
            f"{model} is not a folder, and cannot be downloaded: {error}\n"
            "Give --model a folder that holds the model."
        ) from None


def encode(tokenizer: Any, prompt: str) -> list[int]:
    turn = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--tokens", type=int, default=48, help="the most to generate")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")

    folder = folder_of(args.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [encode(tokenizer, prompt) for prompt in args.prompts]
    answers: list[list[int]] = [[] for _ in prompts]
    for step in Llama(folder, DTYPES[args.dtype], device=args.device).generate(
        prompts, args.tokens
    ):
        answers = [[*answer, token] for answer, token in zip(answers, step, strict=True)]
        if all(tokenizer.eos_token_id in answer for answer in answers):
            break
    for prompt, answer in zip(args.prompts, answers, strict=True):
        said = itertools.takewhile(lambda token: token != tokenizer.eos_token_id, answer)
        print(f"> {prompt}\n{tokenizer.decode(list(said))}\n")


if __name__ == "__main__":
    main()
