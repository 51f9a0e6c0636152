"""What a model's sizes and options leave open: hard data, batches, padding, views and streams.

Ordinary data at the right sizes passes a softmax that subtracts no maximum. So the kinds of input
that catch such bugs in an op's own suite are repeated at each part's sizes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernelproof.numerics.formats import DType
from kernelproof.report.rows import grouped
from kernelproof.specs.case import HARDENING, QUICK, SETTINGS, Case

STRAINED = "strained"  # their tag
FULL_SIZE = "full-size"  # the tag of cases that a simulator would take too long for
_MOST_ELEMENTS, _MOST_AT_FULL_SIZE = 1_600_000, 9_000_000  # the first is six rows of logits


@dataclass(frozen=True)
class Strain:
    label: str
    params: Mapping[str, Any]
    leading: tuple[int, ...] = ()  # sizes, in place of those of the case that it changes
    tags: tuple[str, ...] = ()
    run: str = ""  # the end of that case's label, if it is not the op's first
    views: tuple[str, ...] = ()  # the arguments that are cut from wider arrays

    def on(self, base: Case) -> Case:
        first, *rest = (*self.leading, *base.shape[len(self.leading) :])
        most = _MOST_AT_FULL_SIZE if FULL_SIZE in self.tags else _MOST_ELEMENTS
        if base.op not in _PRODUCTS:  # whose shapes are no arrays'
            first = min(first, max(most // math.prod(rest), 2))
        return replace(
            base,
            name=f"-{self.label}/".join(base.name.rsplit("/", 1)),
            shape=(first, *rest),
            tags=tuple(dict.fromkeys((*base.tags, STRAINED, *self.tags))),
            params={**base.params, **self.params},
            layouts={**base.layouts, **dict.fromkeys(self.views, "padded")},
            suites=QUICK,
        )


def _data(*kinds: str, tokens: int = 19) -> list[Strain]:
    return [Strain(kind, {"data": kind}, (tokens,)) for kind in kinds]


def _large(label: str, *leading: int, **params: Any) -> Strain:
    return Strain(label, params, leading, (FULL_SIZE,))


def _views(*names: str, **params: Any) -> Strain:
    """Some engines pass such views, and others copy them, so a kernel may decline them."""
    return Strain("views", params, (5,), (HARDENING, "strides"), views=names)


_PADDING = Strain("padding", {"padding": True})
# No router gives the id -1, and only some engines do, so a kernel may decline it.
_NO_EXPERT = replace(_PADDING, tags=(HARDENING,))
_SCORES = ("far", "rising", "sharp", "dominant", "wide-range")
_EXPERTS = ("fused_experts", "cutlass_fused_moe")
_PRODUCTS = (*_EXPERTS, "group_gemm", "fp8_scaled_matmul")  # too large to repeat in each setting
_NORMS = ("rms_norm", "gemma_rms_norm", "gated_layer_norm")
_STRAINS: dict[tuple[str, ...], list[Strain]] = {
    (
        *(*_NORMS, "fused_add_rms_norm", "gemma_fused_add_rms_norm", "attention_gate"),
        *("swigluoai_and_mul", "fused_gdn_gating", "rotary_embedding", "softcap"),
        *("moe_combine_result", "static_scaled_fp8_quant", "fp8_scaled_quantize"),
        *("dynamic_per_token_scaled_fp8_quant", "per_token_group_quant_fp8"),
    ): _data("range"),
    _NORMS: [_large("many-rows", 65_600)],
    ("rms_norm",): [_views("input")],
    ("gemma_rms_norm",): [_views("x", rstd=True)],
    ("attention_gate",): [_views("gate")],
    ("fused_gdn_gating",): [_views("a", "b")],
    ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"): _data("range", "wide"),
    ("fused_qk_norm_rope",): [Strain("long-context", {"gap": 1 << 17}, (3,))],
    ("attention", "paged_attention"): [
        *(Strain(kind, {"data": kind, "keys": 300}) for kind in _SCORES),
        *(Strain(kind, {"data": kind, "keys": 70}, run="prompt") for kind in _SCORES),
        Strain("stalling", {"data": "stalling", "keys": 1000}),
        Strain(SETTINGS, {"keys": 200}, tags=(SETTINGS,)),
        Strain("idle-sequence", {"kv_lens": (33, 0, 7)}, (3,)),
        _large("many-sequences", 40, kv_lens=(33, 7, 20)),
        _views("q"),
    ],
    ("paged_attention",): [
        Strain("evicted", {"evicted": True, "keys": 1100}),
        Strain(
            "beside-decoding",
            {"keys": 70, "kv_lens": (70, 24, 41, 66), "q_lens": (1, 24, 1, 3)},
            (4, 24),
            run="prompt",
        ),
    ],
    ("reshape_and_cache_flash", "concat_and_cache_mla"): [
        replace(_PADDING, leading=(9,)),
        Strain("far-blocks", {"is_far": True}, (3,)),
    ],
    ("reshape_and_cache_flash",): [_views("key", "value")],
    ("concat_and_cache_mla",): [_views("kv_c", "k_pe")],
    ("causal_conv1d_fn",): [_PADDING, _large("long", 1060, lengths="one")],
    ("causal_conv1d_update",): [
        _PADDING,
        Strain("speculative", {"speculates": True}, (3,)),
        _large("many-sequences", lengths="many"),
    ],
    ("fused_recurrent_gated_delta_rule",): [
        _PADDING,
        *_data("tiny", tokens=2),
        _large("many-sequences", lengths="many"),
        replace(_views("q", "k", "v"), leading=(2,)),
    ],
    ("chunk_gated_delta_rule",): [
        *_data("forgetful"),
        *_data("alike", tokens=64),
        *_data("tiny", "huge", tokens=3),
        _large("long", 576, data="remembering"),
        _views("q", "k", "v"),
    ],
    ("moe_fused_topk",): _data("wide", "close", "negative", "small"),
    ("grouped_topk",): _data("faint"),
    ("moe_expand_input",): [replace(_NO_EXPERT, leading=(9,))],
    _EXPERTS: [
        replace(_NO_EXPERT, run="few-experts"),
        Strain("busy", {"topk": 1}, (270,), (FULL_SIZE, "bias"), "few-experts"),
    ],
    ("fp8_scaled_matmul",): [_large("prefill", 70)],
    ("top_k_top_p_sample", "apply_top_k_top_p"): [
        Strain("top-2", {"data": "flat", "top_k": 2, "top_p": 0}, (6,)),
        Strain("top-p", {"data": "flat", "top_k": 0}, (6,)),
        Strain("crowded", {"data": "crowded", "top_k": 80, "top_p": 0}, (6,)),
        Strain("cold", {"temperature": 0.1}, (3,)),
        *_data("masked", tokens=2),
        _large("top-1500", 16, data="flat", top_k=1500, top_p=0.6),
        Strain("greedy", {"data": "extreme"}, (12,), (FULL_SIZE, HARDENING)),
    ],
    ("random_sample",): _data("masked", tokens=2),
}


def strained(cases: Sequence[Case], dtype: DType) -> Iterator[Case]:
    """Of each op's cases in the model's dtype."""
    for op, same in grouped(cases, lambda case: case.op).items():
        own = [case for case in same if case.dtype == dtype] or same
        if own[0].params.get("is_random"):  # it is judged by its many draws
            continue
        strains = [each for ops, some in _STRAINS.items() if op in ops for each in some]
        if op not in _PRODUCTS and all(strain.label != SETTINGS for strain in strains):
            strains.append(Strain(SETTINGS, {}, tags=(SETTINGS,)))
        for strain in strains:
            yield strain.on(next(c for c in own if c.name.split("/")[1].endswith(strain.run)))
