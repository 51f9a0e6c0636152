"""Soft-capping of 4096 logits a token."""

from collections.abc import Iterator
from typing import Any

from kernelproof.catalog.softcap.spec import Softcap
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Goal, Workload, phases, repeating


def _torch(out: Any, x: Any, cap: float) -> list[Any]:
    return [(cap * (x.float() / cap).tanh()).to(x.dtype)]


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale):
        yield phase.workload(
            Softcap().case(phase.name, dtype, (phase.tokens, 4096)),
            2 * phase.tokens * 4096 * dtype.itemsize,
            Goal(of_limit=0.55, over_peers=1),
            peers.in_torch(_torch, "out"),
            repeating("out", "input"),
        )
