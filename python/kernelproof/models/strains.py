"""What a model's sizes and options leave open: hard data, padding, far offsets and streams.

Ordinary data at the right sizes passes a softmax that subtracts no maximum. So the kinds of input
that catch such bugs in an op's own suite are repeated at each part's sizes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernelproof.numerics.formats import DType
from kernelproof.report.rows import grouped
from kernelproof.specs.case import QUICK, SETTINGS, Case

STRAINED = "strained"  # their tag
_MOST_ELEMENTS = 1_600_000  # so that a simulator takes them all. It allows six rows of logits.


@dataclass(frozen=True)
class Strain:
    label: str  # with SETTINGS, the case is repeated in each of them
    params: Mapping[str, Any]
    tokens: int = 0  # at most, in place of those of the case that it changes
    run: str = ""  # the end of that case's label, if it is not the op's first


def _data(*kinds: str, tokens: int = 19, run: str = "", **params: Any) -> list[Strain]:
    return [Strain(kind, {"data": kind, **params}, tokens, run) for kind in kinds]


_PADDING = Strain("padding", {"padding": True})
_EXPERTS = ("fused_experts", "cutlass_fused_moe")
_PRODUCTS = (*_EXPERTS, "group_gemm", "fp8_scaled_matmul")  # too large to repeat in each setting
_SCORES = ("far", "rising", "sharp", "dominant", "wide-range")
_OF_FILTERS = [
    Strain("top-2", {"data": "flat", "top_k": 2, "top_p": 0}, 6),
    Strain("top-p", {"data": "flat", "top_k": 0}, 2),
    Strain("crowded", {"data": "crowded", "top_k": 80, "top_p": 0}, 6),
    *_data("masked", tokens=2),
]
_STRAINS: dict[tuple[str, ...], list[Strain]] = {
    (
        *("rms_norm", "fused_add_rms_norm", "gemma_rms_norm", "gemma_fused_add_rms_norm"),
        *("gated_layer_norm", "attention_gate", "swigluoai_and_mul", "fused_gdn_gating"),
        *("rotary_embedding", "softcap", "moe_combine_result", "static_scaled_fp8_quant"),
        *("fp8_scaled_quantize", "dynamic_per_token_scaled_fp8_quant", "per_token_group_quant_fp8"),
    ): _data("range"),
    ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"): _data("range", "wide"),
    ("fused_qk_norm_rope",): [Strain("long-context", {"gap": 1 << 17}, 3)],
    ("attention", "paged_attention"): [
        *_data(*_SCORES, tokens=0, keys=300),
        *_data("stalling", tokens=0, keys=1000),
        *_data(*_SCORES, tokens=0, run="prompt", keys=70),
        Strain(SETTINGS, {"keys": 200}),
        Strain("idle-sequence", {"kv_lens": (33, 0, 7)}, 3),
    ],
    ("paged_attention",): [Strain("evicted", {"evicted": True, "keys": 1100})],
    ("reshape_and_cache_flash", "concat_and_cache_mla"): [
        Strain("padding", {"padding": True}, 9),
        Strain("far-blocks", {"is_far": True}, 3),
    ],
    ("causal_conv1d_fn",): [_PADDING],
    ("causal_conv1d_update",): [_PADDING, Strain("speculative", {"speculates": True}, 3)],
    ("fused_recurrent_gated_delta_rule",): [_PADDING, *_data("tiny", tokens=2)],
    ("chunk_gated_delta_rule",): [*_data("forgetful", "alike"), *_data("tiny", "huge", tokens=3)],
    ("moe_fused_topk",): _data("wide", "close", "negative", "small"),
    ("grouped_topk",): _data("faint"),
    ("moe_expand_input",): [Strain("padding", {"padding": True}, 9)],
    _EXPERTS: [replace(_PADDING, run="few-experts")],
    ("top_k_top_p_sample", "apply_top_k_top_p"): _OF_FILTERS,
    ("random_sample",): _data("masked", tokens=2),
}


def strained(
    cases: Sequence[Case],
    dtype: DType,
) -> Iterator[Case]:
    """Of each op's cases in the model's dtype."""
    for op, same in grouped(cases, lambda case: case.op).items():
        own = [case for case in same if case.dtype == dtype] or same
        if own[0].params.get("is_random"):  # it is judged by its many draws
            continue
        strains = [each for ops, some in _STRAINS.items() if op in ops for each in some]
        if op not in _PRODUCTS and all(strain.label != SETTINGS for strain in strains):
            strains.append(Strain(SETTINGS, {}))
        for strain in strains:
            base = next(case for case in own if case.name.split("/")[1].endswith(strain.run))
            tokens, *row = base.shape
            if strain.tokens:
                tokens = min(strain.tokens, max(_MOST_ELEMENTS // math.prod(row), 2))
            yield replace(
                base,
                name=f"-{strain.label}/".join(base.name.rsplit("/", 1)),
                shape=(tokens, *row),
                tags=(*base.tags, STRAINED, *[SETTINGS] * (strain.label == SETTINGS)),
                params={**base.params, **strain.params},
                suites=QUICK,
            )
