"""Times a model with and without `kernelproof.patch`, for long_context.py and moe_decode.py."""

import copy
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import kernelproof


def steps(model: Any, prompt: list[int], forced: Sequence[Tensor] = ()) -> Iterator[Tensor]:
    """The logits of greedy decoding. It follows the last of `forced` instead, if there are any."""
    tokens, cache = torch.tensor([prompt]), None
    while True:
        with torch.inference_mode():
            step = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
        yield step.logits[0, -1]
        tokens, cache = (forced[-1] if forced else step.logits).argmax().view(1, 1), step.cache


def _in_turns(models: Sequence[Any], prompt: list[int], count: int) -> tuple[Tensor, list[Tensor]]:
    """A token each, so that a change in the machine's pace reaches both."""
    seconds, logits = torch.zeros(2, count), ([], [])
    chosen: list[Tensor] = []  # both get transformers' tokens, and so do the same work
    both = [steps(model, prompt, chosen) for model in models]
    for token in range(count):
        for side, each in enumerate(both):
            start = time.perf_counter()
            logits[side].append(next(each))
            seconds[side, token] = time.perf_counter() - start
        chosen.append(logits[1][-1])
    return seconds, [torch.stack(each).float() for each in logits]


def compare(model: Any, prompt: list[int], count: int, runs: int, **options: Any) -> list[Tensor]:
    """Prints the medians of the runs. Returns the patched model's logits, and transformers'."""
    patched = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    kernelproof.patch(patched, **options)
    results = [_in_turns((patched, model), prompt, count) for _ in range(runs)]

    print(f"{len(prompt)} tokens of context, {torch.get_num_threads()} threads")
    print(f"{'seconds':20}{'kernelproof':>14}{'transformers':>14}{'ratio':>8}")
    for label, part in (
        ("prefill", slice(1)),
        (f"decode {count - 1} tokens", slice(1, None)),
        ("in all", slice(None)),
    ):
        totals = [seconds[:, part].sum(1).tolist() for seconds, _ in results]
        ours, theirs = (statistics.median(side) for side in zip(*totals, strict=True))
        ratio = statistics.median(slow / fast for fast, slow in totals)
        print(f"{label:20}{ours:14.2f}{theirs:14.2f}{ratio:8.2f}")
    return results[-1][1]
