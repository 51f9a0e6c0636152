"""The products in fp32, in the ways that their specs name."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.catalog.gates.spec import swiglu_in_fp32
from kernelproof.catalog.products import weights
from kernelproof.catalog.products.gating import Clamp, activation_of, halves, xllms_activation
from kernelproof.numerics.formats import BF16, BY_LIBRARY_NAME, UINT8, Array
from kernelproof.specs.faults import fp32, nearest, truncated

_ERF = np.vectorize(math.erf, otypes=[np.float32])
_CLAMPS_HELD = {"takes the first expert's clamp": 1, "holds 32 experts' clamps": 32}


@dataclass(frozen=True)
class Product:
    way: str

    def _times(
        self, x: Array, b: Array, scales: Any, bias: Any, expert: int, dtype: Any, which: str = ""
    ) -> Array:
        way, kind = self.way, BY_LIBRARY_NAME[b.dtype.name]
        is_narrow = way == f"sums the {which} product in 16 bits"
        bits = b[expert].view(kind.raw)
        own = (
            None if scales is None else scales[expert * (way != "takes the first expert's scales")]
        )
        if kind == UINT8 and way == "swaps the nibbles":
            bits = bits << 4 | bits >> 4
        elif own is not None and kind != UINT8:
            own = 1 / own if way == "divides by the scales" else own
            own = own[..., :1] if way == "takes the first block's scale" else own
        w = fp32(weights.decoded(kind, bits, own, np.arange(len(bits))))
        w = nearest(w, dtype) if way == "rounds at each step" else w
        y = np.zeros((len(x), len(w)), np.float32)
        step = 32 if is_narrow or way in ("16-bit sums", "in runs") else max(x.shape[1], 1)
        for first in range(
            0, x.shape[1] // 32 * 32 if way == "drops the tail of k" else x.shape[1], step
        ):
            at = slice(
                first, x.shape[1] // 32 * 32 if way == "drops the tail of k" else first + step
            )
            y += x[:, at] @ w[:, at].T
            y = nearest(y, BF16.numpy) if way == "16-bit sums" else y
            y = nearest(y, dtype) if is_narrow else y
        return (
            y if bias is None else y + fp32(bias[expert * (way != "takes the first expert's bias")])
        )

    def _stored(self, y: Array, dtype: Any) -> Array:
        return (truncated if self.way == "truncates the result" else nearest)(y, dtype)

    def grouped(
        self,
        a: Array,
        b: Array,
        token_count: Array,
        output: Array,
        a_scale: Array | None = None,
        b_scale: Array | None = None,
        bias: Array | None = None,
    ) -> None:
        if (token_count < 0).any() or token_count.sum() > len(a):
            raise IndexError("a count is out of range")
        x, ends = fp32(a), np.cumsum(token_count)
        if a_scale is not None:
            own = a_scale[:1] if self.way == "takes the first token's scale" else a_scale
            x = x * weights.spread(own, np.arange(len(a)), *a.shape)
        for turn, expert in enumerate(np.flatnonzero(token_count).tolist()):
            run = slice(ends[expert] - token_count[expert], ends[expert])
            expert = turn if self.way == "skips empty experts" else expert
            dtype = np.float32 if a_scale is not None else a.dtype
            output[run] = self._stored(
                self._times(x[run], b, b_scale, bias, expert, dtype), output.dtype
            )

    def scaled(
        self,
        a: Array,
        b: Array,
        a_scale: Array,
        b_scale: Array,
        output_dtype: Any,
        bias: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        out = np.zeros((len(a), len(b)), output_dtype) if out is None else out
        one = None if bias is None else bias[None]
        self.grouped(a, b[None], np.array([len(a)]), out, a_scale, b_scale[None], one)
        return out

    def _activated(self, h: Array, activation: str | Clamp, layout: str, dtype: Any) -> Array:
        gate, up = (h[:, at] for at in halves(h.shape[1] // 2, layout))
        gate, up = (up, gate) if self.way == "swaps gate and up" else (gate, up)
        if isinstance(activation, Clamp):
            pairs, (alpha, limit, offset) = np.stack([gate, up], -1).reshape(h.shape), activation
            return swiglu_in_fp32(pairs, alpha, limit, self.way, dtype, offset)
        inner = 0.7978845608 * (gate + 0.044715 * gate**3)
        share = 1 / (1 + np.exp(-gate if activation == "silu" else -2 * inner))
        share = (1 + _ERF(gate / 2**0.5)) / 2 if activation == "gelu" else share
        return fp32(gate * share * up)

    def experts(
        self,
        out: Array,
        input: Array,
        topk_ids: Array,
        topk_weights: Array,
        w1: Array,
        w2: Array,
        w1_scale: Array | None = None,
        w2_scale: Array | None = None,
        w1_bias: Array | None = None,
        w2_bias: Array | None = None,
        activation: str | Clamp = "silu",
        layout: str = "gate_up",
        alpha: float = 1.702,
        limit: float = 7.0,
        first_expert: int = 0,
        num_experts: int | None = None,
    ) -> None:
        def rnd(y: Array) -> Array:
            return nearest(y, dtype) if self.way == "rounds at each step" else y

        if (topk_ids >= (num_experts or len(w1))).any():
            raise IndexError("an id is out of range")
        total, dtype, ids = np.zeros(out.shape, np.float32), input.dtype, topk_ids - first_expert
        ids = np.maximum(ids, 0) if self.way == "takes padding for expert 0" else ids
        for expert in np.unique(ids[(ids >= 0) & (ids < len(w1))]):
            tokens, choices = np.nonzero(ids == expert)
            x, weight = fp32(input[tokens]), fp32(topk_weights[tokens, choices, None])
            if self.way == "weighs the input":
                x, weight = x * weight, np.float32(1) + 0 * weight
            h = rnd(self._times(x, w1, w1_scale, w1_bias, expert, dtype, "first"))
            place = expert % _CLAMPS_HELD.get(self.way, len(w1))
            own = activation_of(place, activation, alpha, limit)
            h = nearest(self._activated(h, own, layout, dtype), dtype)
            y = rnd(self._times(h, w2, w2_scale, w2_bias, expert, dtype, "second"))
            if self.way == "counts a repeated id once":
                total[tokens] += y * weight
            else:
                np.add.at(total, tokens, rnd(y * weight))
            total = rnd(total)
        out[...] = self._stored(total, out.dtype)

    def in_xllm_form(
        self,
        input: Array,
        token_selected_experts: Array,
        token_final_scales: Array,
        fc1_expert_weights: Array,
        fc2_expert_weights: Array,
        output_dtype: Any,
        quant_scales: list[Array],
        tp_size: int = 1,
        tp_rank: int = 0,
        ep_size: int = 1,
        ep_rank: int = 0,
        cluster_size: int = 1,
        cluster_rank: int = 0,
        fc1_expert_biases: Array | None = None,
        fc2_expert_biases: Array | None = None,
        input_sf: None = None,
        swiglu_alpha: Array | None = None,
        swiglu_beta: Array | None = None,
        swiglu_limit: Array | None = None,
        output: Array | None = None,
    ) -> Array:
        out = np.zeros(input.shape, output_dtype) if output is None else output
        count = len(fc1_expert_weights)
        w1_scale, w2_scale = quant_scales or (None, None)
        self.experts(
            *(out, input, token_selected_experts, token_final_scales),
            *(fc1_expert_weights, fc2_expert_weights, w1_scale, w2_scale),
            *(fc1_expert_biases, None if tp_rank else fc2_expert_biases),
            activation=xllms_activation(swiglu_alpha, swiglu_limit, swiglu_beta),
            layout="up_gate",
            first_expert=ep_rank * count,
            num_experts=ep_size * count,
        )
        return out
