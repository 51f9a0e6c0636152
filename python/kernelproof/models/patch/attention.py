"""Our entry in transformers' attention interface, and the layers that lead up to it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kernelproof.models.patch import kv_cache, masks
from kernelproof.models.patch.dense import side_by_side
from kernelproof.models.patch.site import Declined, Site, is_traced, is_unobserved, with_dense_rows

READABLE = ("sdpa", "eager")  # the implementations whose masks say all that a query sees
MOST_HEAD_SIZE = 576


@dataclass(frozen=True)
class Eager:
    """A model's own attention function, and which options it heeds."""

    function: Any
    is_known: bool
    has_softcap: bool = False
    has_sinks: bool = False


def fits(*head_sizes: int) -> bool:
    return all(size % 8 == 0 and size <= MOST_HEAD_SIZE for size in head_sizes)


def interface(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    config = module.config
    if not is_traced():
        try:
            return _attend(config.site, module, query, key, value, attention_mask, options), None
        except Declined as why:
            config.site.note(why)
    chosen = config.shared_config._attn_implementation
    theirs = ALL_ATTENTION_FUNCTIONS.get_interface(chosen, config.eager.function)
    result: tuple[Tensor, Tensor | None] = theirs(
        module, query, key, value, attention_mask, **options
    )
    return result


def _readable_implementation(config: Any) -> str:
    chosen: str = config.shared_config._attn_implementation
    if chosen not in READABLE or (chosen == "eager" and not config.eager.is_known):
        raise Declined(f"the model has been set to {chosen} attention")
    return chosen


def _pieces(site: Site, mask: Any, q: Tensor, k: Tensor, is_causal: bool) -> list[masks.Piece]:
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    if mask is None:
        return masks.unmasked(queries, keys, is_causal and queries > 1)
    if mask.shape not in ((batch, 1, queries, keys), (1, 1, queries, keys)) or not mask.numel():
        raise Declined("the attention mask is not [batch, 1, queries, keys]")
    if mask.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Declined("a mask cannot be read while a graph is captured")
    pieces = site.once_a_step(mask, lambda: masks.pieces_of(mask))
    if isinstance(pieces, str):
        raise Declined(pieces)
    return pieces


def _attend(
    site: Site, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]
) -> Tensor:
    """From head-major inputs to `[batch, queries, heads, size]`."""
    site.admit(q, k, v)
    config, is_eager = module.config, _readable_implementation(module.config) == "eager"
    if options.get("dropout"):
        raise Declined("attention has dropout")
    if options.get("output_attentions", config.shared_config.output_attentions):
        raise Declined("the attention weights are asked for")
    if not fits(q.shape[3], v.shape[3]):
        raise Declined(f"heads have sizes {q.shape[3]} and {v.shape[3]}")
    is_additive = mask is None or mask.is_floating_point()
    if not is_additive and (is_eager or mask.dtype != torch.bool):  # eager adds it all the same
        raise Declined(f"the attention mask is {mask.dtype}")

    extras, is_causal = {}, False
    if is_eager:
        if config.eager.has_softcap and options.get("softcap") is not None:
            extras["softcap"] = options["softcap"]
        if config.eager.has_sinks:
            extras["sink"] = module.sinks.float()
    elif options.get("softcap") is not None or options.get("position_bias") is not None:
        raise Declined("sdpa attention has a soft cap or a position bias")
    else:
        stated = options.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if stated is None else stated

    pieces, scale = _pieces(site, mask, q, k, is_causal), options.get("scaling")
    q, k, v = (with_dense_rows(each).transpose(1, 2) for each in (q, k, v))
    out = q.new_empty((*q.shape[:3], v.shape[3]))
    for sequences, run in pieces:
        if run.keys.start == run.keys.stop:  # padding, which sees nothing
            out[sequences, run.queries] = 0
            continue
        arrays = out, q, k, v
        if len(pieces) > 1 or (run.keys.start or 0, run.keys.stop) != (0, k.shape[1]):
            queries, keys = (sequences, run.queries), (sequences, run.keys)
            arrays = out[queries], q[queries], k[keys], v[keys]
        shown = "causal" if run.is_causal else "none"
        site.ops.attention(*arrays, scale=scale, mask=shown, window=run.window, **extras)
    return out


def _rotation(site: Site, x: Tensor, angles: Any, repeated: bool) -> tuple[Tensor, Tensor]:
    """The model's own cosines and sines as a table, and each token's row of it. So every kind of
    scaling, and mRoPE's choice among its axes, stays the model's."""
    cos, sin = angles
    site.admit(x, cos, sin)
    if x.ndim != 3 or cos.ndim != 3 or cos.shape[:2] not in (x.shape[:2], (1, x.shape[1])):
        raise Declined("the position embeddings are not [batch, tokens, size]")
    if cos.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Declined("position embeddings cannot be read while a graph is captured")

    def derive() -> tuple[Tensor, Tensor] | None:
        table = torch.stack([cos, sin], 2)
        if repeated:
            table, again = table.chunk(2, -1)
            if not torch.equal(table, again):
                return None
        rows = torch.arange(cos.shape[0] * cos.shape[1], device=x.device).view(cos.shape[:2])
        return table.flatten(2).flatten(0, 1), rows.expand(x.shape[:2]).flatten().contiguous()

    if (rotation := site.once_a_step(cos, derive)) is None:
        raise Declined("the two halves of the position embeddings differ")
    return rotation


@dataclass(frozen=True)
class HeadNorm:
    """The norm on each head of q and k."""

    kind: type
    epsilon_name: str
    weight_offset: float

    def epsilon_in(self, module: Any) -> float:
        first, second = module.q_norm, module.k_norm
        if not all(type(each) is self.kind and is_unobserved(each) for each in (first, second)):
            raise Declined("the norm of q or k has been changed or hooked")
        epsilon: float = getattr(first, self.epsilon_name)
        if epsilon != getattr(second, self.epsilon_name):
            raise Declined("the norms of q and k differ")
        return epsilon


@dataclass(frozen=True)
class RotaryAttention:
    """Llama's attention layer, and those that add to it."""

    norm: HeadNorm | None = None
    has_gate: bool = False  # in q's projection, after each head
    has_softcap: bool = False
    repeats_angles: bool = True  # for the second element of each pair

    def __call__(
        self,
        site: Site,
        module: Any,
        hidden_states: Tensor,
        position_embeddings: Any = None,
        attention_mask: Any = None,
        cache: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        _readable_implementation(module.config)  # the others need options that are left out here
        table, rows = _rotation(site, hidden_states, position_embeddings, self.repeats_angles)
        norm, eps = self.norm, self.norm and self.norm.epsilon_in(module)
        (batch, tokens, _), size = hidden_states.shape, module.head_dim
        qkv = side_by_side(hidden_states, module.q_proj, module.k_proj, module.v_proj)
        qkv = qkv.view(batch * tokens, qkv.shape[1] // size, size)
        group = module.num_key_value_groups
        kv_heads = qkv.shape[1] // (group * (1 + self.has_gate) + 2)
        heads = [group * kv_heads, kv_heads, kv_heads]
        if self.has_gate:
            gate = qkv[:, 1 : 2 * heads[0] : 2]
            qkv = torch.cat([qkv[:, : 2 * heads[0] : 2], qkv[:, 2 * heads[0] :]], 1)

        q, k, v = qkv.view(batch, tokens, sum(heads), size).split_with_sizes(heads, 2)
        if norm and "fused_qk_norm_rope" in site.used:
            weights, offset = (module.q_norm.weight, module.k_norm.weight), norm.weight_offset
            site.ops.fused_qk_norm_rope(
                qkv.flatten(1), *heads, size, eps, *weights, table, False, rows, offset
            )
        else:
            if norm:
                q, k = module.q_norm(q), module.k_norm(k)
            site.ops.rotary_embedding(rows.view(batch, tokens), q, k, table)

        k, v = k.transpose(1, 2), v.transpose(1, 2)
        if cache is not None:
            k, v = kv_cache.update(cache, k, v, module.layer_idx, kwargs)
        if self.has_softcap:
            kwargs["softcap"] = module.attn_logit_softcapping
        options = _options(module, kwargs)
        out, attended = interface(module, q.transpose(1, 2), k, v, attention_mask, **options)
        if self.has_gate:
            plain, out = out.reshape(gate.shape), gate.new_empty(gate.shape)
            site.ops.attention_gate(out, plain, gate)
        return module.o_proj(out.reshape(batch, tokens, heads[0] * size)), attended


def _options(module: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    dropout = module.attention_dropout if module.training else 0.0
    return {"dropout": dropout, "scaling": module.scaling, **kwargs}


def latent_attention(
    site: Site,
    module: Any,
    hidden_states: Tensor,
    position_embeddings: Any,
    attention_mask: Any,
    cache: Any = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """DeepSeek's, whose cache holds one latent and one rotated key for all the heads."""
    _readable_implementation(module.config)  # the others need options that are left out here
    table, rows = _rotation(site, hidden_states, position_embeddings, True)
    batch, tokens, _ = hidden_states.shape
    if module.q_lora_rank is None:
        q = module.q_proj(hidden_states)
    else:
        q = module.q_b_proj(module.q_a_layernorm(module.q_a_proj(hidden_states)))
    q = q.view(batch, tokens, module.num_heads, module.qk_head_dim)
    q_plain, q_turned = q.split([module.qk_nope_head_dim, module.qk_rope_head_dim], -1)
    compressed = module.kv_a_proj_with_mqa(hidden_states)
    latent, k_turned = compressed.split([module.kv_lora_rank, module.qk_rope_head_dim], -1)
    latent = module.kv_a_layernorm(latent)

    # transformers caches adjacent pairs as two halves, and a cache may outlive the patch.
    turned = torch.cat([q_turned, k_turned[:, :, None]], 2)
    if module.config.rope_interleave:
        turned = torch.cat([turned[..., 0::2], turned[..., 1::2]], -1)
    q_turned, k_turned = turned.split([module.num_heads, 1], 2)
    site.ops.rotary_embedding(rows.view(batch, tokens), q_turned, k_turned, table)
    latent, k_turned = latent[:, None], k_turned.transpose(1, 2)
    if cache is not None:
        latent, k_turned = kv_cache.update(cache, latent, k_turned, module.layer_idx, kwargs)

    options = _options(module, kwargs)
    out, attended = None, None
    if tokens == 1 and _can_absorb(module):
        keys = torch.cat([latent, k_turned], -1)
        with suppress(Declined):  # the interface will say why
            out = _absorbed(site, module, q_plain, q_turned, keys, attention_mask, options)
    if out is None:
        q, (k, v) = torch.cat([q_plain, q_turned], -1), module.expand_kv(latent, k_turned)
        out, attended = interface(module, q.transpose(1, 2), k, v, attention_mask, **options)
    return module.o_proj(out.reshape(batch, tokens, module.num_heads * module.v_head_dim)), attended


def _can_absorb(module: Any) -> bool:
    rank, expansion = module.kv_lora_rank, module.kv_b_proj
    is_plain = type(expansion) is torch.nn.Linear and expansion.bias is None
    is_plain = is_plain and type(expansion.weight) is torch.nn.Parameter
    return is_plain and is_unobserved(expansion) and fits(rank, rank + module.qk_rope_head_dim)


def _absorbed(
    site: Site,
    module: Any,
    q_plain: Tensor,
    q_turned: Tensor,
    keys: Tensor,
    mask: Any,
    options: dict[str, Any],
) -> Tensor:
    """Attends among the latents, so that a step does not expand the whole cache to every head."""
    expansion = module.kv_b_proj.weight.view(module.num_heads, -1, module.kv_lora_rank)
    to_keys, to_values = expansion.split([module.qk_nope_head_dim, module.v_head_dim], 1)
    q = torch.cat([torch.einsum("bthd,hdr->bthr", q_plain, to_keys), q_turned], -1)
    latents = keys[..., : module.kv_lora_rank]
    out = _attend(site, module, q.transpose(1, 2), keys, latents, mask, options)
    return torch.einsum("bthr,hdr->bthd", out, to_values)
