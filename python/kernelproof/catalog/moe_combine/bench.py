"""The sum of 8 experts' rows of 2048."""

from collections.abc import Iterator
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.spec import Arguments
from kernelproof.specs.workload import Goal, Workload, phases, repeating

TOPK, HIDDEN, TOKENS = 8, 2048, 4096


def _torch(rows: Any, weights: Any, tokens: int, topk: int, out: Any) -> list[Any]:
    return [(rows.view(tokens, topk, -1) * weights[..., None]).sum(1).to(rows.dtype)]


def _enlarge(arguments: Arguments, tiles: int) -> Arguments:
    repeat = repeating("gemm2", "reduce_weight", "out")
    return repeat(arguments, tiles) | {"N": arguments["N"] * tiles}


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale, TOKENS):
        shape = (phase.tokens, HIDDEN)
        yield phase.workload(
            all_specs()["moe_combine_result"].case(phase.name, dtype, shape, topk=TOPK, out=True),
            (TOPK + 1) * phase.tokens * HIDDEN * dtype.itemsize,
            Goal(0.9, 1.2),
            peers.in_torch(_torch, "out"),
            _enlarge,
        )
