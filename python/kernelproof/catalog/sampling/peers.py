"""Sampling in torch, by a sort."""

import torch
from torch import Tensor


def torch_apply_top_k_top_p(
    logits: Tensor, temperatures: Tensor | None, top_k: Tensor | None, top_p: Tensor | None
) -> None:
    x = logits.float()
    if temperatures is not None:
        x = x / temperatures.where(temperatures > 0, 1)[:, None]
    ordered, order = x.sort(descending=True)
    rest = ordered[:, 1:]  # the best always stays
    if temperatures is not None:
        rest.masked_fill_(temperatures[:, None] <= 0, -torch.inf)
    if top_k is not None:
        is_past = torch.arange(1, x.shape[1], device=x.device) >= top_k[:, None]
        rest.masked_fill_(is_past & (top_k[:, None] > 0), -torch.inf)
    if top_p is not None:
        ahead = ordered.softmax(-1).cumsum(-1)[:, :-1]
        rest.masked_fill_((ahead >= top_p[:, None]) & (top_p[:, None] < 1), -torch.inf)
    logits.copy_(torch.empty_like(ordered).scatter_(-1, order, ordered))


def torch_random_sample(probs: Tensor, uniforms: Tensor | None = None) -> Tensor:
    if uniforms is None:
        return probs.float().multinomial(1)[:, 0]
    sums = probs.double().cumsum(-1)
    return (sums > uniforms[:, None] * sums[:, -1:]).int().argmax(-1)


def torch_top_k_top_p_sample(
    logits: Tensor,
    temperatures: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    uniforms: Tensor | None = None,
) -> Tensor:
    kept = logits.to(torch.float32, copy=True)
    torch_apply_top_k_top_p(kept, temperatures, top_k, top_p)
    return torch_random_sample(kept.softmax(-1), uniforms)
