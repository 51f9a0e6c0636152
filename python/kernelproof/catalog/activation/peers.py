"""The gated activations in other libraries."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.specs.peers import ixformer


def torch_act_and_mul(out: Tensor, input: Tensor, act_mode: str) -> None:
    gate, up = input.tensor_split(2, -1)
    if act_mode == "silu":
        active = functional.silu(gate)
    else:
        active = functional.gelu(gate, approximate="none" if act_mode == "gelu" else "tanh")
    out.copy_(active * up)


def torch_silu_and_mul(out: Tensor, input: Tensor) -> None:
    torch_act_and_mul(out, input, "silu")


def torch_gelu_and_mul(out: Tensor, input: Tensor) -> None:
    torch_act_and_mul(out, input, "gelu")


def torch_gelu_tanh_and_mul(out: Tensor, input: Tensor) -> None:
    torch_act_and_mul(out, input, "gelu_tanh")


def vllm_silu_and_mul(out: Tensor, input: Tensor) -> None:
    torch.ops._C.silu_and_mul(out, input)


def vllm_gelu_and_mul(out: Tensor, input: Tensor) -> None:
    torch.ops._C.gelu_and_mul(out, input)


def vllm_gelu_tanh_and_mul(out: Tensor, input: Tensor) -> None:
    torch.ops._C.gelu_tanh_and_mul(out, input)


def ixformer_silu_and_mul(out: Tensor, input: Tensor) -> None:
    ixformer().silu_and_mul(input, out)


def ixformer_gelu_and_mul(out: Tensor, input: Tensor) -> None:
    ixformer().gelu_and_mul(input, out)
