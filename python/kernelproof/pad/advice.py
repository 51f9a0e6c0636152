"""What padding leaves to the engine, and where an engine will stumble over the result."""

import math
from collections.abc import Iterator
from fractions import Fraction

from kernelproof.errors import UsageError
from kernelproof.pad.geometry import Axis, round_up
from kernelproof.pad.model import MARKER
from kernelproof.pad.plan import Job, Plan

_VLLM_VOCAB_MULTIPLE = 64


def warnings(job: Job, plan: Plan) -> list[str]:
    found = [*_head_dim(plan), *_vocabulary(plan), *_vision_tower(plan), *_padded_twice(plan)]
    found += [*_own_code(plan), *_absent_head(plan)]
    if plan is job.drafter:
        found += _shared_kv_heads(job.model, plan)
    return found


def refuse_unproven(job: Job, allow_own_code: bool) -> None:
    """These checkpoints could load without a complaint, and compute something else."""
    for plan in job.plans:
        for cause in (*_absent_head(plan), *(() if allow_own_code else _own_code(plan))):
            raise UsageError(f"{plan.checkpoint.folder}: {cause}")


def _head_dim(plan: Plan) -> Iterator[str]:
    family, after = plan.model.family, plan.after
    derived = after.hidden_size // after.num_attention_heads
    if family.ignores_head_dim and derived != after.head_dim:
        yield (
            f"{family.ignores_head_dim}'s {family.name} code ignores head_dim and derives the head "
            f"size from hidden_size: it would take {derived} for {after.head_dim}, and fail to "
            "load these weights. transformers reads head_dim."
        )


def _vocabulary(plan: Plan) -> Iterator[str]:
    vocab, ranks = plan.model.vocab_size, plan.ranks
    in_vllm = round_up(vocab, _VLLM_VOCAB_MULTIPLE)
    if not plan.model.family.has_vocabulary or not (vocab % ranks or in_vllm % ranks):
        return
    multiple = math.lcm(_VLLM_VOCAB_MULTIPLE, ranks)
    vllm = f"vLLM rounds it to {in_vllm}, which " + (
        f"does not split: it must round to a multiple of {multiple}, {round_up(vocab, multiple)}"
        if in_vllm % ranks
        else "splits"
    )
    yield (
        f"The engine will need to pad the vocabulary ({vocab}) for {ranks} ranks; dummy rows in "
        f"the checkpoint would give logits of 0 that can be sampled. {vllm}."
    )


def _vision_tower(plan: Plan) -> Iterator[str]:
    vision = plan.checkpoint.config.get("vision_config")
    if not isinstance(vision, dict):
        return
    uneven = [
        f"{key} {size}"
        for key in ("num_heads", "intermediate_size")
        if isinstance(size := vision.get(key), int) and size % plan.ranks
    ]
    if uneven:
        yield (
            f"The vision tower is not padded, and does not split over {plan.ranks} ranks "
            f"({', '.join(uneven)}). Keep it whole on each: in vLLM, --mm-encoder-tp-mode data."
        )


def _own_code(plan: Plan) -> Iterator[str]:
    named = plan.checkpoint.config.get("auto_map")
    only_for_inputs = isinstance(named, dict) and all(
        name.endswith(("Tokenizer", "Processor", "FeatureExtractor")) for name in named
    )
    if plan.growths and named and not only_for_inputs:
        yield (
            "config.json names its own code in auto_map, and padding is proven only for the stock "
            f"{plan.model.family.name}. If that code reads head_dim and derives nothing else from "
            "the head counts or the MLP width, or your engine does not run it, --out writes the "
            "checkpoint with --allow-own-code."
        )


def _absent_head(plan: Plan) -> Iterator[str]:
    config = plan.checkpoint.config
    names = config.get("architectures") or []
    generates = any(name.endswith(("ForCausalLM", "ForConditionalGeneration")) for name in names)
    untied = config.get("tie_word_embeddings") is False
    expected = generates and untied and plan.model.family.has_vocabulary  # a drafter borrows one
    if expected and "lm_head.weight" not in plan.checkpoint.tensors:
        yield (
            "tie_word_embeddings is false, and there is no lm_head.weight. An engine will refuse "
            "this checkpoint, or run it with a random head, so --out does not write it. Get the "
            "missing tensor."
        )


def _padded_twice(plan: Plan) -> Iterator[str]:
    if MARKER in plan.checkpoint.config and plan.growths:
        yield "This checkpoint is already padded. Starting from the original may add less."


def _shared_kv_heads(model: Plan, drafter: Plan) -> Iterator[str]:
    def copies(plan: Plan) -> int:
        return plan.ranks // plan.after.pieces(Axis.KV, plan.ranks)

    if (skew := Fraction(copies(model), copies(drafter))) != 1:
        yield (
            "The checkpoints keep their ratio of KV bytes per token, but ranks share KV heads, so "
            f"on each rank the model's cache is {skew} times that ratio to the drafter's."
        )
