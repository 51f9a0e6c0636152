"""Registers the ops as `torch.ops.kernelproof.*`, so that torch can trace through them."""

from collections.abc import Callable
from typing import Any

import torch

from kernelproof.torch import autograd

Tensor = Any
Kernel = Callable[..., Any]

_MASKING = "int window=0, int prefix=0, Tensor? sink=None, Tensor(b!)? lse=None"

# The ops that write their arguments and return nothing. `(a!)` marks what is written.
_IN_PLACE = {
    "rms_norm": "Tensor(a!) output, Tensor input, Tensor weight, float eps=1e-6",
    "fused_add_rms_norm": (
        "Tensor(a!) input, Tensor(b!) residual, Tensor weight, float epsilon=1e-6"
    ),
    "silu_and_mul": "Tensor(a!) out, Tensor input",
    "gelu_and_mul": "Tensor(a!) out, Tensor input",
    "gelu_tanh_and_mul": "Tensor(a!) out, Tensor input",
    "act_and_mul": "Tensor(a!) out, Tensor input, str act_mode",
    "rotary_embedding": (
        "Tensor positions, Tensor(a!) query, Tensor(b!)? key, Tensor cos_sin_cache, "
        "bool is_neox=True, SymInt? head_size=None"
    ),
    "reshape_paged_cache": (
        "Tensor slot_ids, Tensor keys, Tensor values, Tensor(a!) key_cache, Tensor(b!) value_cache"
    ),
    # Without `-> *`, jit.trace takes a write to a list's tensors for dead code.
    "block_copy": (
        "Tensor(a! -> *)[] key_caches, Tensor(b! -> *)[] value_caches, Tensor src_block_indices, "
        "Tensor dst_block_indices, Tensor cum_sum"
    ),
    "attention": (
        "Tensor(a!) out, Tensor q, Tensor k, Tensor v, float? scale=None, str mask='none', "
        f"{_MASKING}, Tensor? kv_lens=None"
    ),
    "paged_attention": (
        "Tensor(a!) out, Tensor q, Tensor key_cache, Tensor value_cache, Tensor block_table, "
        f"Tensor kv_lens, Tensor? q_starts=None, float? scale=None, str mask='causal', {_MASKING}"
    ),
}
_TOPK = (
    "moe_fused_topk(Tensor gating_output, SymInt topk, bool renormalize=True, "
    "Tensor? correction_bias=None, str scoring_func='softmax') -> (Tensor, Tensor)"
)
_INDEX = "moe_compute_index(Tensor expert_id, SymInt num_experts) -> (Tensor, Tensor, Tensor)"
_COMBINE = "Tensor gemm2, Tensor reduce_weight, SymInt N, SymInt topk"

_LIBRARY = torch.library.Library("kernelproof", "DEF")


def _fake_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _fake_rope(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    axes = [array.dim() - positions.dim() for array in (query, key) if array is not None]
    if head_size is None and 2 not in axes:
        raise ValueError(
            "rotary_embedding: head_size is None, and neither query nor key has a head axis, "
            "expected the size of a head"
        )


def _fake_topk(gating_output: Tensor, topk: int, *args: Any) -> tuple[Tensor, ...]:
    shape = (*gating_output.shape[:-1], topk)
    return tuple(gating_output.new_empty(shape, dtype=t) for t in (torch.float32, torch.int32))


def _fake_index(expert_id: Tensor, num_experts: int) -> tuple[Tensor, ...]:
    sizes = expert_id.numel(), expert_id.numel(), num_experts
    return tuple(expert_id.new_empty((size,), dtype=torch.int32) for size in sizes)


def _fake_combine(gemm2: Tensor, reduce_weight: Tensor, tokens: int, topk: int) -> Tensor:
    return gemm2.new_empty((tokens, gemm2.shape[-1]))


def _define(schema: str, kernel: Kernel, fake: Kernel = _fake_nothing) -> None:
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, fake, "Meta")
    op, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.kernelproof, op), overload or "default")
    _LIBRARY.impl(name, autograd.kernel_for(operator), "Autograd")

    # Torch's fallbacks for lazy tensors do not suit these ops, so the modules deal with them.
    for key in ("Negative", "Conjugate", "ZeroTensor"):
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, key)


def register(kernel_of: Callable[[str], Kernel]) -> None:
    """Call it once. `kernel_of` gives the function that runs an op on real tensors."""
    for op, parameters in _IN_PLACE.items():
        fake = _fake_rope if op == "rotary_embedding" else _fake_nothing
        _define(f"{op}({parameters}) -> ()", kernel_of(op), fake)
    _define(autograd.REFUSAL, autograd.refuse, autograd.fake_refuse)
    _define(_TOPK, kernel_of("moe_fused_topk"), _fake_topk)
    _define(_INDEX, kernel_of("moe_compute_index"), _fake_index)

    # An op that returned its own argument could not be made functional, so `out` is an overload.
    combine = kernel_of("moe_combine_result")

    def combine_into(*args: Any) -> None:
        combine(*args)

    _define(f"moe_combine_result({_COMBINE}) -> Tensor", combine, _fake_combine)
    _define(f"moe_combine_result.into({_COMBINE}, Tensor(a!) out) -> ()", combine_into)


def traced(op: str, *args: Any, **kwargs: Any) -> Any:
    """What `kernelproof.ops` calls while torch is tracing."""
    if op == "moe_combine_result":
        return _traced_combine(*args, **kwargs)
    return getattr(torch.ops.kernelproof, op)(*args, **kwargs)


def _traced_combine(
    gemm2: Tensor, reduce_weight: Tensor, N: int, topk: int, out: Tensor | None = None
) -> Tensor:
    if out is None:
        return torch.ops.kernelproof.moe_combine_result.default(gemm2, reduce_weight, N, topk)
    torch.ops.kernelproof.moe_combine_result.into(gemm2, reduce_weight, N, topk, out)
    return out
