"""The gated MLP, and the routers and experts that take its place."""

import math
from typing import Any

import torch
from torch import Tensor
from transformers import activations
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from kernelproof.models.patch import code
from kernelproof.models.patch.dense import product, side_by_side
from kernelproof.models.patch.site import Declined, Site, is_traced, is_unobserved, with_dense_rows

ACTIVATIONS = {
    torch.nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}
EXPERT_WEIGHTS = ("gate_up_proj", "down_proj")


def _activation(module: Any) -> str:
    act_fn = module.act_fn
    if type(act_fn) not in ACTIVATIONS or not is_unobserved(act_fn):
        raise Declined("an activation has been changed or hooked")
    return ACTIVATIONS[type(act_fn)]


def _activate(site: Site, gate_up: Tensor, activation: str) -> Tensor:
    out = gate_up.new_empty((gate_up.shape[0], gate_up.shape[1] // 2))
    if "act_and_mul" in site.used:
        site.ops.act_and_mul(out, gate_up, activation)
    else:
        getattr(site.ops, f"{activation}_and_mul")(out, gate_up)
    return out


def gated_mlp(site: Site, module: Any, x: Tensor) -> Tensor:
    site.admit(x)
    activation = _activation(module)
    active = _activate(site, side_by_side(x, module.gate_proj, module.up_proj), activation)
    return module.down_proj(active.view(*x.shape[:-1], active.shape[1]))


def _routed(
    site: Site, module: Any, x: Tensor, renormalize: bool, bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    site.admit(x, weight := module.weight)
    logits = product(site, x.reshape(-1, module.hidden_dim), weight, bias)
    weights, ids = site.ops.moe_fused_topk(logits, module.top_k, bool(renormalize))
    return logits, weights, ids.long()


def _narrowed(logits: Tensor, weights: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return logits, weights.to(logits.dtype), ids


def mixtral_router(site: Site, module: Any, hidden_states: Tensor) -> tuple[Tensor, ...]:
    return _routed(site, module, hidden_states, True)


def qwen3_router(site: Site, module: Any, hidden_states: Tensor) -> tuple[Tensor, ...]:
    return _narrowed(*_routed(site, module, hidden_states, module.norm_topk_prob))


def qwen3_5_router(site: Site, module: Any, hidden_states: Tensor) -> tuple[Tensor, ...]:
    return _narrowed(*_routed(site, module, hidden_states, True))


def gpt_oss_router(site: Site, module: Any, hidden_states: Tensor) -> tuple[Tensor, ...]:
    if hidden_states.ndim != 2:  # transformers' softmax is along axis 1, whatever that is
        raise Declined("a router's input is not [tokens, hidden]")
    return _narrowed(*_routed(site, module, hidden_states, True, module.bias))


def grouped_router(site: Site, module: Any, hidden_states: Tensor) -> tuple[Tensor, ...]:
    site.admit(hidden_states)
    site.admit(weight := module.weight)
    if module.top_k > module.topk_group * (len(weight) // module.num_group):
        raise Declined("a router chooses more experts than its kept groups hold")
    logits = product(site, hidden_states.reshape(-1, module.hidden_dim).float(), weight.float())
    weights, ids = site.ops.grouped_topk(
        logits,
        module.num_group,
        module.topk_group,
        module.top_k,
        renormalize=bool(module.norm_topk_prob),
        routed_scaling_factor=float(module.routed_scaling_factor),
        bias=module.e_score_correction_bias,
    )
    return logits, weights, ids.long()


def lay_out(weight: Tensor, by_output: bool) -> None:
    """Changes only the strides of an `[experts, in, out]` parameter."""
    with torch.inference_mode(weight.is_inference()):
        weight.data = weight.data.mT.contiguous().mT if by_output else weight.data.contiguous()


def experts(module: Any, hidden_states: Tensor, *routing: Tensor, **named: Tensor) -> Tensor:
    """Our entry in transformers' experts interface."""
    config = module.config
    if not is_traced():
        both = (*routing, *named.values())  # each model has its own names for them
        weights, ids = sorted(both, key=lambda each: not each.is_floating_point())
        try:
            return _experts(config.site, module, hidden_states, ids, weights)
        except Declined as why:
            config.site.note(why)
    chosen = config.shared_config._experts_implementation
    theirs = ALL_EXPERTS_FUNCTIONS.get_interface(chosen, code.unwrapped(type(module).forward))
    return theirs(module, hidden_states, *routing, **named)


def _experts(site: Site, module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    w1, w2 = module.gate_up_proj, module.down_proj
    site.admit(x, w1, w2)
    if module.is_transposed:
        w1, w2 = w1.mT, w2.mT
    if w1.stride(-1) != 1 or w2.stride(-1) != 1:
        raise Declined("the experts have been given new parameters: patch the model again")
    options: dict[str, Any] = {}
    if module.has_bias:
        options = {"w1_bias": module.gate_up_proj_bias, "w2_bias": module.down_proj_bias}
    if module.config.is_clamped:
        clamp = {"alpha": float(module.alpha), "limit": float(module.limit)}
        if not 0 < clamp["limit"] < math.inf:
            raise Declined("the experts' limit is not a positive number")
        options |= {"activation": "swigluoai", "layout": "interleaved", **clamp}
    else:
        options["activation"] = _activation(module)
    x, ids, weights = with_dense_rows(x), ids.contiguous(), with_dense_rows(weights)
    if "fused_experts" not in site.used:
        return _op_by_op(site, x, ids, weights, w1, w2, options)
    out = x.new_empty(x.shape)
    site.ops.fused_experts(out, x, ids, weights, w1, w2, **options)
    return out


def _op_by_op(
    site: Site,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    options: dict[str, Any],
) -> Tensor:
    """For someone who has the parts of `fused_experts`, and not the whole."""
    ops, topk = site.ops, ids.shape[1]
    src_dst, dst_src, sizes = ops.moe_compute_index(ids.int(), w1.shape[0])
    rows = ops.moe_expand_input(x, dst_src // topk)
    gate_up = x.new_empty((rows.shape[0], w1.shape[1]))
    ops.group_gemm(rows, w1, sizes, gate_up, bias=options.get("w1_bias"))
    if options["activation"] == "swigluoai":
        active = x.new_empty((rows.shape[0], w2.shape[2]))
        ops.swigluoai_and_mul(active, gate_up, options["alpha"], options["limit"])
    else:
        active = _activate(site, gate_up, options["activation"])
    results = torch.empty_like(rows)
    ops.group_gemm(active, w2, sizes, results, bias=options.get("w2_bias"))
    return ops.moe_combine_result(results[src_dst.long()], weights.float(), x.shape[0], topk)
