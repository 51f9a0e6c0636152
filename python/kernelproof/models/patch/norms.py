"""The four forms of RMS norm."""

from typing import Any

import torch
from torch import Tensor

from kernelproof.models.patch.site import Declined, Site, with_dense_rows


def rounded_twice(site: Site, module: Any, hidden_states: Tensor) -> Tensor:
    weight = module.weight
    site.admit(hidden_states, weight)  # a wider weight would widen the result
    x = with_dense_rows(hidden_states)
    out = torch.empty_like(x)
    site.ops.rms_norm(out, x, weight, module.variance_epsilon)
    return out


def rounded_once(site: Site, module: Any, hidden_states: Tensor) -> Tensor:
    return _gated(site, module, hidden_states, None)


def by_one_plus_weight(site: Site, module: Any, x: Tensor) -> Tensor:
    site.admit(x)
    site.admit(weight := module.weight)
    x = with_dense_rows(x)
    out = torch.empty_like(x)
    site.ops.gemma_rms_norm(x, weight, module.eps, None, out)
    return out


def gated(site: Site, module: Any, hidden_states: Tensor, gate: Tensor) -> Tensor:
    if module.activation != "silu":
        raise Declined(f"a norm's gate is {module.activation}")
    site.admit(hidden_states, gate)
    return _gated(site, module, hidden_states, with_dense_rows(gate))


def _gated(site: Site, module: Any, x: Tensor, gate: Tensor | None) -> Tensor:
    site.admit(x)
    site.admit(weight := module.weight)
    return site.ops.gated_layer_norm(
        with_dense_rows(x), weight, None, module.variance_epsilon, gate
    )
