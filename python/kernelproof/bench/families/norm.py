"""The norms at Llama 3 8B's hidden size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.bench import peers
from kernelproof.bench.workload import Call, Goal, Peer, Workload, phases, repeating
from kernelproof.dtypes import DType
from kernelproof.specs import all_specs

HIDDEN = 4096


def _rms_norm(output: Any, x: Any, weight: Any, eps: float) -> None:
    import torch

    output.copy_(torch.nn.functional.rms_norm(x, weight.shape, weight, eps))


def _fused_add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> None:
    _rms_norm(x, residual.add_(x), weight, eps)


def _flashinfer_rms_norm(output: Any, x: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).rmsnorm, x, weight, eps, out=output)


def _flashinfer_fused_add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Call:
    return partial(peers.flashinfer(x).fused_add_rmsnorm, x, residual, weight, eps)


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for op, arrays, passes, in_torch, in_flashinfer in (
        ("rms_norm", ("output", "input"), 2, _rms_norm, _flashinfer_rms_norm),
        (
            "fused_add_rms_norm",
            ("input", "residual"),
            4,
            _fused_add_rms_norm,
            _flashinfer_fused_add_rms_norm,
        ),
    ):
        others: dict[str, Peer] = {"vllm": partial(peers.vllm_op, op), "flashinfer": in_flashinfer}
        for phase in phases(scale):
            yield phase.workload(
                all_specs()[op].case(phase.name, dtype, (phase.tokens, HIDDEN)),
                passes * phase.tokens * HIDDEN * dtype.itemsize,
                Goal(0.9, 1.2),
                peers.in_torch(in_torch) | others,
                repeating(*arrays),
                decode_seconds=3e-6,
            )
