"""The delta rule in torch, token by token."""

import itertools

import torch
from torch import Tensor


def torch_fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    inplace_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor]:
    (batch, tokens, heads, size), slots = v.shape, ssm_state_indices
    q, k = (x.float().flatten(0, 1).repeat_interleave(heads // x.shape[2], 1) for x in (q, k))
    if use_qk_l2norm_in_kernel:
        q, k = (x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6) for x in (q, k))
    q = q * (q.shape[-1] ** -0.5 if scale is None else scale)
    values, decays, beta = v.flatten(0, 1), g.float().flatten(0, 1).exp(), beta.flatten(0, 1)
    starts = [n * tokens for n in range(batch + 1)] if cu_seqlens is None else cu_seqlens.tolist()
    if initial_state is None:
        states = q.new_zeros(len(starts) - 1, heads, q.shape[-1], size)
    else:
        states = initial_state if inplace_final_state else initial_state.clone()
    if slots is not None and (slots >= len(states)).any():
        raise IndexError("a slot is out of range")

    out = values.new_zeros(values.shape)
    for n, (start, end) in enumerate(itertools.pairwise(starts)):
        own = [n] if slots is None else slots[n].reshape(-1).tolist()
        slot = own[0 if num_accepted_tokens is None else int(num_accepted_tokens[n]) - 1]
        state = states[slot]
        for t in range(start, end) if slot >= 0 else ():
            state = state * decays[t, :, None, None]
            change = (values[t] - (k[t, :, None] @ state)[:, 0]) * beta[t, :, None]
            state = state + k[t, :, :, None] * change[:, None]
            out[t] = (q[t, :, None] @ state)[:, 0]
            states[own[min(t - start, len(own) - 1)]] = state
    return out.view(v.shape), states


def torch_chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    chunk_size: int = 64,
    cu_seqlens: Tensor | None = None,
    head_first: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor | None]:
    options = scale, initial_state, False, cu_seqlens, None, None, use_qk_l2norm_in_kernel
    out, state = torch_fused_recurrent_gated_delta_rule(q, k, v, g, beta, *options)
    return out, state if output_final_state else None
