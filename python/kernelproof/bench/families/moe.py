"""Routing to 8 of 256 experts, and the sum of 8 experts' rows of 2048."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof.bench import peers
from kernelproof.bench.workload import Call, Goal, Peer, Workload, phases, repeating, returning
from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import FP32, INT32, DType
from kernelproof.specs.spec import Arguments

EXPERTS, TOPK, HIDDEN, TOKENS = 256, 8, 2048, 4096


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


def _index(ids: Any, experts: int) -> tuple[Any, Any, Any]:
    import torch

    order = ids.argsort(stable=True)
    places = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
    sizes = ids.new_zeros(experts).index_add_(0, ids, torch.ones_like(ids))
    return torch.empty_like(ids).scatter_(0, order, places), order.int(), sizes


def _combined(rows: Any, weights: Any, tokens: int, topk: int) -> Any:
    return (rows.view(tokens, topk, -1) * weights[..., None]).sum(1).to(rows.dtype)


def _combine(peer: Peer, rows: Any, weights: Any, tokens: int, topk: int, out: Any) -> Call:
    return returning(peer(rows, weights, tokens, topk), lambda result: {"out": result})


def _enlarge_combine(arguments: Arguments, tiles: int) -> Arguments:
    repeat = repeating("gemm2", "reduce_weight", "out")
    return repeat(arguments, tiles) | {"N": arguments["N"] * tiles}


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs = all_specs()
    for phase in phases(scale, TOKENS):
        for scoring, in_torch, params in _SCORINGS:
            label, shape = f"{phase.name}-{scoring}", (phase.tokens, EXPERTS)
            yield phase.workload(
                specs["moe_fused_topk"].case(label, dtype, shape, topk=TOPK, **params),
                phase.tokens * (EXPERTS * dtype.itemsize + TOPK * 8),
                Goal(over_peers=3),
                peers.in_torch(in_torch),
                repeating("gating_output"),
            )

        # A sort does not repeat with its input, so the whole of it is one tile.
        entries = phase.tokens * phase.tiles * TOPK
        yield Workload(
            specs["moe_compute_index"].case(phase.name, INT32, (entries,), experts=EXPERTS),
            12 * entries + 4 * EXPERTS,
            goal=Goal(over_peers=1 if phase.name == "decode" else 3),
            peers=peers.in_torch(_index),
            cold=phase.name == "prefill",
        )
        shape = (phase.tokens, HIDDEN)
        yield phase.workload(
            specs["moe_combine_result"].case(phase.name, dtype, shape, topk=TOPK, out=True),
            (TOPK + 1) * phase.tokens * HIDDEN * dtype.itemsize,
            Goal(0.9, 1.2),
            {name: partial(_combine, peer) for name, peer in peers.in_torch(_combined).items()},
            _enlarge_combine,
        )
