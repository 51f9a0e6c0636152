"""The gated delta net of Qwen3.5 and Qwen3-Next, on transformers' own cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelproof.models.patch.site import Declined, Site

Projected = tuple[Tensor, Tensor, Tensor, Tensor]  # q, k and v side by side; the gate; b; a


def projected_apart(module: Any, x: Tensor) -> Projected:
    return module.in_proj_qkv(x), module.in_proj_z(x), module.in_proj_b(x), module.in_proj_a(x)


def projected_by_key_head(module: Any, x: Tensor) -> Projected:
    fused = module.in_proj_qkvz(x), module.in_proj_ba(x)
    *qkv, gate, b, a = module.fix_query_key_value_ordering(*fused)
    mixed = torch.cat([each.flatten(2) for each in qkv], -1)
    return mixed, gate, b.contiguous(), a.contiguous()


def gated_delta_net(
    project: Callable[[Any, Tensor], Projected],
    site: Site,
    module: Any,
    hidden_states: Tensor,
    cache: Any = None,
    attention_mask: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    x, ops, index = hidden_states, site.ops, module.layer_idx
    site.admit(x, module.conv1d.weight)
    if kwargs.get("cu_seq_lens_q") is not None or kwargs.get("seq_idx") is not None:
        raise Declined("a delta net has packed sequences")
    if cache is not None and cache.is_recording_past(index):
        raise Declined("the cache keeps earlier states, to roll back to")
    if attention_mask is not None:
        x = (x * attention_mask[..., None]).to(x.dtype)
    batch, tokens, _ = x.shape
    state = None if cache is None else cache.get_recurrent_state(index)
    is_decoding = state is not None and tokens == 1

    mixed, gate, b, a = project(module, x)
    mixed = (_convolve_one if is_decoding else _convolve)(site, module, mixed, cache)
    widths = [module.key_dim, module.key_dim, module.value_dim]
    q, k, v = mixed.view(batch, tokens, module.conv_dim).split_with_sizes(widths, -1)
    q, k = (each.unflatten(-1, (module.num_k_heads, module.head_k_dim)) for each in (q, k))
    v = v.unflatten(-1, (module.num_v_heads, module.head_v_dim))
    g, beta = ops.fused_gdn_gating(module.A_log, a, b, module.dt_bias)

    options = {"initial_state": state, "use_qk_l2norm_in_kernel": True}
    if is_decoding:
        out, _ = ops.fused_recurrent_gated_delta_rule(q, k, v, g, beta, **options)
    else:
        keeps = cache is not None
        out, state = ops.chunk_gated_delta_rule(
            q, k, v, g, beta, output_final_state=keeps, **options
        )
        if keeps:
            cache.update_recurrent_state(state, index)
    gate = gate.reshape(-1, module.head_v_dim)
    out = module.norm(out.reshape(gate.shape), gate)
    return module.out_proj(out.view(batch, tokens, module.value_dim))


def _convolve_one(site: Site, module: Any, x: Tensor, cache: Any) -> Tensor:
    """transformers keeps one input more than the next step needs. The kernel gets the others."""
    state, conv = cache.get_conv_state(module.layer_idx), module.conv1d
    cache.increase_count(module.layer_idx, 0)
    state[..., 0] = state[..., 1]
    out = site.ops.causal_conv1d_update(x[:, 0], state[..., 1:], conv.weight[:, 0], bias=conv.bias)
    return out.contiguous()


def _convolve(site: Site, module: Any, x: Tensor, cache: Any) -> Tensor:
    (batch, tokens, channels), conv, width = x.shape, module.conv1d, module.conv_kernel_size
    state = None if cache is None else cache.get_conv_state(module.layer_idx)
    history = x.new_zeros((batch, channels, width - 1)) if state is None else state[..., 1:].clone()
    numbers = torch.arange(batch + 1, dtype=torch.int32, device=x.device)
    out = site.ops.causal_conv1d_fn(
        x.flatten(0, 1).T,
        conv.weight[:, 0],
        conv.bias,
        history,
        numbers * tokens,
        numbers[:-1],
        x.new_full((batch,), state is not None, dtype=torch.bool),
    )
    if cache is not None:
        cache.update_conv_state(x.mT, module.layer_idx, conv_kernel_size=width)
        cache.get_conv_state(module.layer_idx)[..., 1:] = history  # so the kernel's state counts
    return out.T.contiguous()
