"""The norms at Llama 3 8B's hidden size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.bench import peers
from kernelproof.bench.workload import Call, Goal, Peer, Workload, phases, repeating
from kernelproof.dtypes import DType
from kernelproof.specs import all_specs

HIDDEN = 4096


def _torch(output: Any, x: Any, weight: Any, eps: float) -> None:
    import torch

    output.copy_(torch.nn.functional.rms_norm(x, weight.shape, weight, eps))


def _after_adding(peer: Peer, x: Any, residual: Any, weight: Any, eps: float) -> Call:
    """The addition is not compiled with the norm: Inductor (torch 2.13) fails on the two in one."""
    normalise = peer(x, residual, weight, eps)
    return lambda: (residual.add_(x), normalise())


def _flashinfer(output: Any, x: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).rmsnorm, x, weight, eps, out=output)


def _flashinfer_fused(x: Any, residual: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).fused_add_rmsnorm, x, residual, weight, eps)


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    plain = peers.in_torch(_torch)
    fused: dict[str, Peer] = {name: partial(_after_adding, peer) for name, peer in plain.items()}
    for op, arrays, passes, others in (
        ("rms_norm", ("output", "input"), 2, plain | {"flashinfer": _flashinfer}),
        ("fused_add_rms_norm", ("input", "residual"), 4, fused | {"flashinfer": _flashinfer_fused}),
    ):
        for phase in phases(scale):
            yield phase.workload(
                all_specs()[op].case(phase.name, dtype, (phase.tokens, HIDDEN)),
                passes * phase.tokens * HIDDEN * dtype.itemsize,
                Goal(0.9, 1.2),
                {**others, "vllm": partial(peers.vllm_op, op)},
                repeating(*arrays),
                decode_seconds=3e-6,
            )
