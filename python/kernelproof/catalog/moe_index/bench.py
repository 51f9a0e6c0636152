"""The sort of 8 choices a token among 256 experts."""

from collections.abc import Iterator
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import INT32, DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Goal, Workload, phases

EXPERTS, TOPK, TOKENS = 256, 8, 4096


def _index(ids: Any, experts: int) -> tuple[Any, Any, Any]:
    import torch

    order = ids.argsort(stable=True)
    places = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
    sizes = ids.new_zeros(experts).index_add_(0, ids, torch.ones_like(ids))
    return torch.empty_like(ids).scatter_(0, order, places), order.int(), sizes


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale, TOKENS):
        # A sort does not repeat with its input, so the whole of it is one tile.
        entries = phase.tokens * phase.tiles * TOPK
        yield Workload(
            all_specs()["moe_compute_index"].case(phase.name, INT32, (entries,), experts=EXPERTS),
            12 * entries + 4 * EXPERTS,
            goal=Goal(over_peers=1 if phase.name == "decode" else 3),
            peers=peers.in_torch(_index),
            cold=phase.name == "prefill",
        )
