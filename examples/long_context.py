"""Times a patched model beside transformers after a long prompt, in fp32, and compares tokens.

python examples/long_context.py --context 4000 --tokens 128
"""

import argparse
from pathlib import Path

import torch
from generate import MODEL, folder_of
from side_by_side import compare
from transformers import AutoModelForCausalLM, AutoTokenizer


def long_prompt(folder: Path, length: int) -> list[int]:
    text = " ".join(f"The square of {n} is {n * n}." for n in range(length // 8 + 1))
    return list(AutoTokenizer.from_pretrained(folder).encode(text))[:length]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--context", type=int, default=4000, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to generate")
    parser.add_argument("--runs", type=int, default=3, help="the median is shown")
    args = parser.parse_args(argv)
    if min(args.context, args.runs) < 1 or args.tokens < 2:
        parser.error("--context and --runs must be at least 1, and --tokens at least 2")

    folder = folder_of(args.model)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ours, theirs = compare(model, long_prompt(folder, args.context), args.tokens, args.runs)
    are_same = torch.equal(ours.argmax(-1), theirs.argmax(-1))
    print("The tokens are the same." if are_same else "The tokens differ.")
    return 0 if are_same else 1


if __name__ == "__main__":
    raise SystemExit(main())
