"""The norms at Llama 3 8B's hidden size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Call, Goal, Peer, Workload, phases, repeating, returning

HIDDEN = 4096


def _normalised(x: Any, weight: Any, eps: float) -> Any:
    import torch

    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def _added_in_place(x: Any, residual: Any, weight: Any, eps: float) -> tuple[Any, Any]:
    return _normalised(residual.add_(x), weight, eps), residual


def _added(x: Any, residual: Any, weight: Any, eps: float) -> tuple[Any, Any]:
    residual = x + residual
    return _normalised(residual, weight, eps), residual


def _torch(peer: Peer, output: Any, x: Any, weight: Any, eps: float) -> Call:
    return returning(peer(x, weight, eps), lambda result: {"output": result})


def _flashinfer(output: Any, x: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).rmsnorm, x, weight, eps, out=output)


def _flashinfer_fused(x: Any, residual: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).fused_add_rmsnorm, x, residual, weight, eps)


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    plain: dict[str, Peer] = {n: partial(_torch, p) for n, p in peers.in_torch(_normalised).items()}
    fused = {
        "torch": peers.anew(peers.eager(_added_in_place), "input", "residual"),
        "torch.compile": peers.anew(peers.compiled(_added), "input", "residual"),
    }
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
