"""Dense projections. They stay torch's, except where `group_gemm` is faster on the CPU."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from kernelproof.models.patch.site import Declined, Site, is_unobserved

MOST_NARROW_TOKENS = 2  # in 16 bits, torch's products catch up from here on


@lru_cache(maxsize=64)
def _one_group(tokens: int) -> Tensor:
    return torch.tensor([tokens], dtype=torch.int32, device="cpu")


def _is_ours(site: Site, x: Tensor, weight: Tensor) -> bool:
    if not (x.is_cpu and "group_gemm" in site.used and x.stride(-1) == weight.stride(-1) == 1):
        return False
    return bool(x.dtype == torch.float32 or x.numel() <= MOST_NARROW_TOKENS * x.shape[-1])


def _into(out: Tensor, site: Site, rows: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    count = _one_group(rows.shape[0])
    if bias is None:
        site.ops.group_gemm(rows, weight[None], count, out)
    else:
        site.ops.group_gemm(rows, weight[None], count, out, bias=bias[None])


def product(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _is_ours(site, x, weight):
        return torch.nn.functional.linear(x, weight, bias)
    *leading, width = x.shape
    rows, columns = x.reshape(math.prod(leading), width), weight.shape[0]
    out = rows.new_empty((rows.shape[0], columns))
    _into(out, site, rows, weight, bias)
    return out.view(*leading, columns)


def linear(site: Site, module: Any, input: Tensor) -> Tensor:
    weight = module.weight
    try:
        site.admit(input, weight)
    except Declined:  # a projection is torch's by default, so this is no news
        return torch.nn.functional.linear(input, weight, module.bias)
    return product(site, input, weight, module.bias)


def side_by_side(x: Tensor, *projections: Any) -> Tensor:
    """Their outputs as `[tokens, all their columns]`. The caller has admitted `x`."""
    forwards = [vars(each).get("forward") for each in projections]
    if not (all(forwards) and all(map(is_unobserved, projections))):
        return torch.cat([each(x) for each in projections], -1).flatten(0, -2)
    weights = [each.weight for each in projections]
    widths = [weight.shape[0] for weight in weights]
    rows = x.reshape(-1, x.shape[-1])
    out = rows.new_empty((rows.shape[0], sum(widths)))
    parts = out.split_with_sizes(widths, 1)
    for each, weight, part in zip(projections, weights, parts, strict=True):
        site = each.forward.site
        if type(weight) is torch.nn.Parameter and _is_ours(site, rows, weight):
            _into(part, site, rows, weight, each.bias)
        else:
            part.copy_(each(rows))
    return out
