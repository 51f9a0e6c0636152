"""The gated activations, with 4096 outputs a token."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Call, Goal, Peer, Workload, phases, repeating

WIDTH = 4096


def _silu_and_mul(out: Any, x: Any) -> None:
    import torch

    gate, up = x.chunk(2, -1)
    torch.mul(torch.nn.functional.silu(gate), up, out=out)


def _gelu_and_mul(out: Any, x: Any, approximate: str = "none") -> None:
    import torch

    gate, up = x.chunk(2, -1)
    torch.mul(torch.nn.functional.gelu(gate, approximate=approximate), up, out=out)


def _gelu_tanh_and_mul(out: Any, x: Any) -> None:
    _gelu_and_mul(out, x, "tanh")


def _flashinfer(op: str, out: Any, x: Any) -> Call:
    return partial(getattr(peers.flashinfer(x), op), x, out=out)


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for op, of_copy, in_torch in (
        ("silu_and_mul", 0.7, _silu_and_mul),
        ("gelu_and_mul", 0.55, _gelu_and_mul),
        ("gelu_tanh_and_mul", 0.55, _gelu_tanh_and_mul),
    ):
        others: dict[str, Peer] = {
            "vllm": partial(peers.vllm_op, op),
            "flashinfer": partial(_flashinfer, op),
        }
        for phase in phases(scale):
            yield phase.workload(
                all_specs()[op].case(phase.name, dtype, (phase.tokens, WIDTH)),
                3 * phase.tokens * WIDTH * dtype.itemsize,
                Goal(of_copy, 2),
                peers.in_torch(in_torch) | others,
                repeating("out", "input"),
                decode_seconds=3e-6,
            )
