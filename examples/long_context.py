"""Times llama.py beside transformers after a long prompt, in fp32, and compares their tokens.

python examples/long_context.py --context 4000 --tokens 128
"""

import argparse
import inspect
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from generate import MODEL, folder_of
from llama import Llama
from transformers import AutoModelForCausalLM, AutoTokenizer


def transformers_tokens(model: torch.nn.Module, prompt: list[int]) -> Iterator[list[int]]:
    """The loop of `generate`, without its bookkeeping."""
    tokens, cache = torch.tensor([prompt]), None
    keyword = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    while True:
        with torch.inference_mode():
            step = model(tokens, **{keyword: cache}, use_cache=True, logits_to_keep=1)
        tokens, cache = step.logits.argmax(-1), step[keyword]
        yield tokens[0].tolist()


def long_prompt(folder: Path, length: int) -> list[int]:
    text = " ".join(f"The square of {n} is {n * n}." for n in range(length // 8 + 1))
    return list(AutoTokenizer.from_pretrained(folder).encode(text))[:length]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--context", type=int, default=4000, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to generate")
    args = parser.parse_args(argv)
    if args.context < 1 or args.tokens < 2:
        parser.error("--context must be at least 1, and --tokens at least 2")

    folder = folder_of(args.model)
    prompt = long_prompt(folder, args.context)
    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    generators = {
        "kernelproof": Llama(folder, torch.float32).generate([prompt], args.tokens),
        "transformers": transformers_tokens(theirs, prompt),
    }

    # In turns, a token each, so that a change in the machine's pace reaches both.
    tokens: dict[str, list[int]] = {name: [] for name in generators}
    seconds: dict[str, list[float]] = {name: [] for name in generators}
    for _ in range(args.tokens):
        for name, generator in generators.items():
            start = time.perf_counter()
            tokens[name] += next(generator)
            seconds[name].append(time.perf_counter() - start)

    print(f"{len(prompt)} tokens of context, {torch.get_num_threads()} threads")
    print(f"{'seconds':20}{'kernelproof':>14}{'transformers':>14}{'ratio':>8}")
    for label, part in (
        ("prefill", slice(1)),
        (f"decode {args.tokens - 1} tokens", slice(1, None)),
        ("in all", slice(None)),
    ):
        ours, other = (sum(each[part]) for each in seconds.values())
        print(f"{label:20}{ours:14.2f}{other:14.2f}{other / ours:8.2f}")
    are_same = tokens["kernelproof"] == tokens["transformers"]
    print("The tokens are the same." if are_same else "The tokens differ.")
    return 0 if are_same else 1


if __name__ == "__main__":
    raise SystemExit(main())
