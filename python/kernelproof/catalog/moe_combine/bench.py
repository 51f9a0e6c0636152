"""The sum of 8 experts' rows of 2048."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.spec import Arguments
from kernelproof.specs.workload import Call, Goal, Peer, Workload, phases, repeating, returning

TOPK, HIDDEN, TOKENS = 8, 2048, 4096


def _combined(rows: Any, weights: Any, tokens: int, topk: int) -> Any:
    return (rows.view(tokens, topk, -1) * weights[..., None]).sum(1).to(rows.dtype)


def _combine(peer: Peer, rows: Any, weights: Any, tokens: int, topk: int, out: Any) -> Call:
    return returning(peer(rows, weights, tokens, topk), lambda result: {"out": result})


def _enlarge_combine(arguments: Arguments, tiles: int) -> Arguments:
    repeat = repeating("gemm2", "reduce_weight", "out")
    return repeat(arguments, tiles) | {"N": arguments["N"] * tiles}


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale, TOKENS):
        shape = (phase.tokens, HIDDEN)
        yield phase.workload(
            all_specs()["moe_combine_result"].case(phase.name, dtype, shape, topk=TOPK, out=True),
            (TOPK + 1) * phase.tokens * HIDDEN * dtype.itemsize,
            Goal(0.9, 1.2),
            {name: partial(_combine, peer) for name, peer in peers.in_torch(_combined).items()},
            _enlarge_combine,
        )
