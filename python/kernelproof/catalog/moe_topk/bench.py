"""Routing to 8 of 256 experts."""

from collections.abc import Callable, Iterator
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import FP32, DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Goal, Workload, phases, repeating

EXPERTS, TOPK, TOKENS = 256, 8, 4096


def _softmax_topk(logits: Any, topk: int) -> tuple[Any, Any]:
    best, ids = logits.topk(topk)  # renormalising cancels the sum over all experts
    return best.float().softmax(-1), ids.int()


def _sigmoid_topk(
    logits: Any, topk: int, correction_bias: Any, scoring_func: str
) -> tuple[Any, Any]:
    scores = logits.float().sigmoid()
    ids = (scores + correction_bias).topk(topk).indices
    weights = scores.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True), ids.int()


_SCORINGS: list[tuple[str, Callable[..., Any], dict[str, Any]]] = [
    ("softmax", _softmax_topk, {}),
    ("sigmoid", _sigmoid_topk, {"scoring": "sigmoid", "bias": FP32}),
]


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale, TOKENS):
        for scoring, in_torch, params in _SCORINGS:
            label, shape = f"{phase.name}-{scoring}", (phase.tokens, EXPERTS)
            yield phase.workload(
                all_specs()["moe_fused_topk"].case(label, dtype, shape, topk=TOPK, **params),
                phase.tokens * (EXPERTS * dtype.itemsize + TOPK * 8),
                Goal(over_peers=3),
                peers.in_torch(in_torch),
                repeating("gating_output"),
            )
