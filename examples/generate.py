"""Answers prompts with SmolLM2, or another transformers model, on kernelproof's ops.

python examples/generate.py "What is a kernel?" "Name three rivers."
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import kernelproof

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Hello!",
    "What is the capital of France?",
    "Explain, in two sentences that a child could follow, why the sky is blue and sunsets are red.",
]
FILES = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def folder_of(model: str) -> Path:
    """A local folder as it is; any other name is downloaded from Hugging Face."""
    if Path(model).is_dir():
        if not (Path(model) / "config.json").is_file():
            raise SystemExit(f"{model} is not a model's folder: it has no config.json")
        return Path(model)
    try:
        return Path(snapshot_download(model, allow_patterns=FILES))
    except (OSError, ValueError) as error:  # the hub's failures, and a name that it cannot have
        raise SystemExit(
            f"{model} is not a folder, and cannot be downloaded: {error}\n"
            "Give --model a folder that holds the model."
        ) from None


def encode(tokenizer: Any, prompts: list[str]) -> Any:
    """As one batch of chats, padded on the left."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(
        texts, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--tokens", type=int, default=48, help="the most to generate")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--report", action="store_true", help="show what was replaced")
    args = parser.parse_args(argv)
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")

    folder = folder_of(args.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[args.dtype]).to(args.device)
    patched = kernelproof.patch(model)
    batch = encode(tokenizer, args.prompts).to(args.device)
    with torch.inference_mode():
        tokens = model.generate(
            **batch,
            max_new_tokens=args.tokens,
            do_sample=False,
            pad_token_id=tokenizer.pad_token_id,
        )
    answers = tokens[:, batch.input_ids.shape[1] :].tolist()
    for prompt, answer in zip(args.prompts, answers, strict=True):
        print(f"> {prompt}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")
    if args.report:
        print(patched)


if __name__ == "__main__":
    main()
