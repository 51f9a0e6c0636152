"""The cases that verify each kind of part, at its sizes and with its options."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.models import parts, quantised
from kernelproof.models.parts import Anatomy, Part
from kernelproof.models.strains import FULL_SIZE, strained
from kernelproof.numerics.formats import FP8, FP32, DType
from kernelproof.specs import kinds
from kernelproof.specs.case import HARDENING, QUICK, Case
from kernelproof.specs.models import Model, Routing
from kernelproof.specs.operand import OMITTED

ON_SIMULATORS = "On a simulator, cases have fewer tokens, and two of a layer's experts."
SMALLER = "small-vocabulary"  # than the model's, so that its part is verified only in part

_MOST_SIMULATED_TOKENS, _MOST_SIMULATED_ELEMENTS = 19, 200_000  # of a case of rows
_MOST_SIMULATED_KEYS, _MOST_SIMULATED_PRODUCTS = 8192, 30_000_000  # of attention's scores
_MOST_WEIGHTS = 100_000_000  # of the experts that have data, in a prefill
_FORMS = {
    "": "plain",
    quantised.MXFP4: "mxfp4",
    quantised.BLOCK_FP8: "block",
    quantised.ROW_FP8: "row",
    quantised.TENSOR_FP8: "tensor",
}


@dataclass
class Proof:
    """Kernels serve a part in one of several ways, and one way that passes verifies it."""

    ways: Sequence[Sequence[Case]]
    also: Sequence[Case] = ()  # of ops that an engine may use there, and can do without
    views: Mapping[str, Model] = field(default_factory=dict)  # for each op's `axes_for`

    @property
    def cases(self) -> list[Case]:
        return [case for cases in (*self.ways, self.also) for case in cases]

    def with_strains(self, dtype: DType) -> "Proof":
        """Those that a kernel may decline are no part of a way."""
        ways = [[*way, *strained(way, dtype)] for way in self.ways]
        optional = [case for way in ways for case in way if HARDENING in case.tags]
        also = [*self.also, *strained(self.also, dtype), *optional]
        return Proof([[c for c in way if c not in optional] for way in ways], also, self.views)


def summary(anatomy: Anatomy) -> Model:
    """As `Spec.cases_for` takes a model: its first attention and router, and all its widths."""

    def every(kind: Any) -> list[Any]:
        return [part for part in anatomy.parts if isinstance(part, kind)]

    norms, attentions = every(parts.Norm), every(parts.Attention)
    widths = [part.width for part in (*every(parts.Experts), *every(parts.Activation))] or [0]
    eps = next((norm.eps for norm in norms if norm.width == anatomy.hidden), 1e-6)
    model = replace(
        Model(anatomy.name, anatomy.hidden, widths[0], 1, 1, anatomy.hidden, eps),
        other_mlp_widths=tuple(sorted(set(widths) - {widths[0]})),
        other_norm_widths=tuple(sorted({norm.width for norm in norms} - {anatomy.hidden})),
        dtype=anatomy.dtype,
    )
    for part in (*every(parts.Rope)[:1], *attentions[:1], *every(parts.Router)[:1]):
        model = _seen_as(model, part)
    windows = [part.window for part in attentions] or [0]
    return replace(model, window=max(windows), has_full_layers=0 in windows)


def _seen_as(model: Model, part: Part) -> Model:
    match part:
        case parts.Rope():
            return replace(
                model,
                heads=part.heads,
                kv_heads=part.kv_heads,
                head_size=part.head_size,
                rotated=part.rotated * part.at_the_end,
                partial=part.rotated * (part.rotated < part.head_size and not part.at_the_end),
                is_neox=not part.adjacent_pairs,
            )
        case parts.Attention():
            is_usual = part.scale == replace(part, scale=part.head_size**-0.5).scale
            return replace(
                model,
                heads=part.heads,
                kv_heads=part.kv_heads,
                head_size=part.head_size,
                latent=part.latent,
                rotated=part.rotated or model.rotated,
                window=part.window,
                has_full_layers=not part.window,
                has_sinks=part.sinks,
                softcap=part.softcap,
                value_size=part.value_size,
                scale=None if is_usual and not part.latent else part.scale,
            )
        case parts.Router():
            options = (part.scoring, part.bias, part.renormalized)
            return replace(model, routing=Routing(part.experts, part.topk, *options))
    return model


def proofs_of(anatomy: Anatomy) -> dict[Part, Proof]:
    """For each part that our ops cover. The names do not depend on the order of a layer's parts."""
    whole, proofs, named = summary(anatomy), {}, dict[str, Case]()
    for part in sorted(anatomy.parts, key=repr):
        for twin in range(1, len(anatomy.parts) + 1):  # of parts that differ, but not in a label
            name = anatomy.name + f"-kind{twin}" * (twin > 1)
            proof = _Maker(anatomy, replace(whole, name=name), part).proof()
            proof = proof and proof.with_strains(anatomy.dtype)
            if not proof or all(named.get(case.name, case) == case for case in proof.cases):
                break
        if proof:
            proofs[part] = proof
            named |= {case.name: case for case in proof.cases}
    return {part: proofs[part] for part in anatomy.parts if part in proofs}


@dataclass
class _Maker:
    anatomy: Anatomy
    whole: Model
    part: Part

    def proof(self) -> Proof | None:
        match part := self.part:
            case parts.Norm():
                return self.norm(part)
            case parts.Rope():
                return self.rope(part)
            case parts.Mrope():
                options = _heads(part.kv_heads, 2 * sum(part.sections), part.head_size)
                options |= {"sections": part.sections, "interleaved": part.interleaved}
                return Proof([self.rows("mrope", (part.heads, part.head_size), **options)])
            case parts.Attention():
                return Proof([self.attention(op, part) for op in ("paged_attention", "attention")])
            case parts.Cache() | parts.LatentCache():
                return self.cache(part)
            case parts.OutputGate():
                return Proof([self.rows("attention_gate", (part.width,))])
            case parts.Convolution():
                return self.convolution(part)
            case parts.DecayGates():
                return Proof([self.rows("fused_gdn_gating", (part.heads,))])
            case parts.DeltaRule():
                return self.delta_rule(part)
            case parts.Activation():
                return Proof([self.activation(part)])
            case parts.Router():
                return self.router(part)
            case parts.Experts():
                return self.experts(part)
            case parts.Fp8Projection():
                return self.projection(part)
            case parts.Softcap():
                return Proof([self.rows("softcap", (part.width,), most=19, cap=part.cap)])
            case parts.Sampling():
                return self.sampling(part)
        return None

    def case(
        self,
        op: str,
        label: str,
        shape: Sequence[int],
        *tags: str,
        dtype: DType | None = None,
        **more: Any,
    ) -> Case:
        label, dtype = f"{self.whole.name}-{label}", dtype or self.whole.dtype
        return all_specs()[op].case(
            label, dtype, tuple(shape), "model", self.part.kind, *tags, **more
        )

    def rows(
        self, op: str, row: Sequence[int], label: str = "", most: int = 512, **params: Any
    ) -> list[Case]:
        """Decoding in every dtype, and up to `most` tokens in the model's own."""
        cases = (
            self.case(op, f"{label}{run}", (tokens, *row), dtype=dtype, suites=suites, **params)
            for run, tokens, dtype, suites in kinds.model_runs()
            if tokens <= most
        )
        return self.adopted(cases)

    def adopted(self, cases: Iterable[Case], **params: Any) -> list[Case]:
        """Tagged for this part. All in the model's own dtype are quick."""
        adopted = []
        for case in cases:
            tags = dict.fromkeys([*case.tags, self.part.kind, *[FULL_SIZE] * _is_large(case)])
            suites = QUICK if case.dtype == self.whole.dtype else case.suites
            adopted.append(
                replace(case, tags=tuple(tags), suites=suites, params={**case.params, **params})
            )
        return adopted

    def listed(self, op: str, view: Model, **params: Any) -> list[Case]:
        return self.adopted(all_specs()[op].cases_for(view), **params)

    def norm(self, part: parts.Norm) -> Proof:
        is_hidden = part.width == self.whole.hidden
        label = "" if is_hidden else f"{part.width}-"
        if part.form in ("", "1+w"):
            ops = [f"{'gemma_' * bool(part.form)}{fused}rms_norm" for fused in ("", "fused_add_")]
            alone, fused = (self.rows(op, (part.width,), label, eps=part.eps) for op in ops)
            return Proof([alone], fused if is_hidden else self.norm_of_heads(part))
        gate = {"gated": "after", "gated first": "before"}.get(part.form, "")
        options: dict[str, Any] = {"gate": gate, "bias": part.bias}
        options["centres"] = part.form == "centred"
        return Proof([self.rows("gated_layer_norm", (part.width,), label, eps=part.eps, **options)])

    def norm_of_heads(self, part: parts.Norm) -> list[Case]:
        """Where the projection left them."""
        model = self.whole
        if part.form or model.latent or part.width != model.head_size:
            return []
        strides = ((model.heads + 2 * model.kv_heads) * part.width, part.width, 1)
        shape = (19, model.heads, part.width)
        return [self.case("rms_norm", "heads-of-qkv", shape, eps=part.eps, strides=strides)]

    def rope(self, part: parts.Rope) -> Proof:
        view, fused = _seen_as(self.whole, part), []
        for norm in self.beside(parts.Norm):
            is_of_heads = norm.width == part.head_size != self.whole.hidden and not part.at_the_end
            if is_of_heads and norm.form in ("", "1+w"):
                fused = self.rows(
                    *("fused_qk_norm_rope", (part.heads, part.head_size)),
                    **_heads(part.kv_heads, part.rotated, part.head_size),
                    eps=norm.eps,
                    interleaved=part.adjacent_pairs,
                    offset=1.0 if norm.form else OMITTED,
                )
        return Proof([self.listed("rotary_embedding", view)], fused, {"rotary_embedding": view})

    def beside(self, kind: Any) -> list[Any]:
        """The parts of that kind in its first layer."""
        layer = next(own for own in self.anatomy.layers.values() if self.part in own)
        return [part for part in layer if isinstance(part, kind)]

    def attention(self, op: str, part: parts.Attention) -> list[Case]:
        view = _seen_as(self.whole, part)
        caches = self.beside(parts.Cache | parts.LatentCache)
        is_fp8 = op == "paged_attention" and any(cache.fp8 for cache in caches)
        return self.listed(op, replace(view, has_fp8_cache=is_fp8))

    def cache(self, part: parts.Cache | parts.LatentCache) -> Proof:
        if isinstance(part, parts.LatentCache):
            view = replace(self.whole, kv_heads=1, latent=part.latent, rotated=part.rotated)
            op, row, sizes = "concat_and_cache_mla", (part.latent, part.rotated), {}
        else:
            view = replace(self.whole, kv_heads=part.kv_heads, head_size=part.key_size, latent=0)
            op, row = "reshape_and_cache_flash", (part.kv_heads, part.key_size)
            sizes = {"value_size": part.value_size} if part.value_size else {}
        scaled = self.rows(op, row, cache=FP8 if part.fp8 else None)
        copied = self.listed("reshape_paged_cache", view, **sizes)
        ways = [scaled] if part.fp8 else [copied] if sizes else [copied, scaled]
        views = {} if part.fp8 else {"reshape_paged_cache": view}
        return Proof(ways, self.listed("block_copy", view), views)

    def convolution(self, part: parts.Convolution) -> Proof:
        options: dict[str, Any] = {"taps": part.taps, "bias": part.bias, "silu": part.silu}
        runs = (
            ("causal_conv1d_update", "decode", 1, "equal", ()),
            ("causal_conv1d_fn", "prompts", 9, "ragged", ()),
            ("causal_conv1d_fn", "prefill", 300, "ragged", (FULL_SIZE,)),
        )
        cases = [
            self.case(op, run, (tokens, part.channels), *tags, lengths=lengths, **options)
            for op, run, tokens, lengths, tags in runs
        ]
        return Proof([cases])

    def delta_rule(self, part: parts.DeltaRule) -> Proof:
        options: dict[str, Any] = {"value_size": part.value_size}
        options["group"] = part.value_heads // part.key_heads
        runs = (
            ("fused_recurrent", "decode", 1, "equal", "slots", ()),
            ("fused_recurrent", "speculative", 3, "equal", "speculative", (FULL_SIZE,)),
            ("chunk", "prompt", 9, "one", True, ()),
            ("chunk", "prefill", 140, "ragged", True, (FULL_SIZE,)),
        )
        cases = [
            self.case(
                *(f"{form}_gated_delta_rule", run, (tokens, part.key_heads, part.key_size)),
                *tags,
                **{"lengths": lengths, "state": state, **options},
            )
            for form, run, tokens, lengths, state, tags in runs
        ]
        return Proof([cases])

    def activation(self, part: parts.Activation | parts.Experts) -> list[Case]:
        is_main = part.width == self.whole.mlp_width and not self.whole.routing
        label = "" if is_main or isinstance(part, parts.Experts) else f"{part.width}-"
        options: dict[str, Any] = {"alpha": part.alpha, "limit": part.limit} if part.limit else {}
        return self.rows(f"{part.function}_and_mul", (part.width,), label, **options)

    def router(self, part: parts.Router) -> Proof:
        ways = []
        if part.groups == 1:  # its factor is then the framework's
            ways.append(self.listed("moe_fused_topk", _seen_as(self.whole, part)))
        if part.scoring == "sigmoid":
            grouped = self.rows(
                *("grouped_topk", (part.groups, part.experts // part.groups)),
                kept=part.kept_groups,
                topk=part.topk,
                bias="large" * part.bias,
                factor=part.factor,
                renormalize=part.renormalized,
            )
            ways.append(grouped)
        return Proof(ways)

    def experts(self, part: parts.Experts) -> Proof:
        """Only some experts have data. The others lie between them, and no token reaches them."""
        each, form = 3 * part.hidden * part.width, _FORMS[part.weights]
        used = min(max(_MOST_WEIGHTS // each, 2), part.experts)
        runs = (
            ("decode", 1, part.topk, (FULL_SIZE,)),
            ("prefill", 64, used, (FULL_SIZE,)),
            ("few-experts", 2, min(2, part.experts), ()),
        )
        options: dict[str, Any] = {"activation": part.function} if part.function != "silu" else {}
        clamp: dict[str, Any] = {}
        if part.limit:
            options |= {"layout": "interleaved", "alpha": part.alpha, "limit": part.limit}
            clamp = {"alpha": part.alpha, "beta": 1, "limit": part.limit}
        of_tokens = "block" * (part.weights == quantised.BLOCK_FP8)
        products = {"up": (2 * part.width, part.hidden), "down": (part.hidden, part.width)}

        fused, xllms, pieces = [], [], []
        for run, tokens, count, tags in runs:
            stack: dict[str, Any] = {"form": form, "bias": part.bias, "experts": count}
            stack["gap"] = part.experts - count if tags else 0
            shape, topk = (tokens, part.hidden, part.width), min(part.topk, count)
            fused.append(
                self.case("fused_experts", run, shape, *tags, topk=topk, **stack, **options)
            )
            if run == "decode" and count > used:  # once is enough for so many weights
                continue
            own = {"topk": topk, "swiglu": tuple(clamp), **clamp, **stack}
            xllms.append(self.case("cutlass_fused_moe", run, shape, *tags, **own))
            for name, sizes in products.items():
                label, shape = f"{name}-{run}", (tokens * topk, *sizes)
                pieces.append(
                    self.case("group_gemm", label, shape, *tags, a_form=of_tokens, **stack)
                )
        view = replace(self.whole, routing=Routing(part.experts, part.topk))
        pieces = [
            *self.listed("moe_compute_index", view),
            *self.rows("moe_expand_input", (part.hidden,), topk=part.topk),
            *pieces,
            *self.activation(part),
            *self.listed("moe_combine_result", view),
        ]
        return Proof([fused, *[xllms] * (part.function in ("silu", "swigluoai")), pieces])

    def projection(self, part: parts.Fp8Projection) -> Proof:
        form, columns, block = _FORMS[part.weights], part.columns, quantised.FP8_BLOCK
        if part.static_input_scale:
            inputs, op, row = "tensor", "static_scaled_fp8_quant", columns
        elif part.weights == quantised.BLOCK_FP8:
            inputs, op, row = "block", "per_token_group_quant_fp8", -(-columns // block)
        elif part.weights == quantised.ROW_FP8:
            inputs, op, row = "row", "dynamic_per_token_scaled_fp8_quant", columns
        else:
            inputs, op, row = "tensor", "fp8_scaled_quantize", columns
        options: dict[str, Any] = {"ue8m0": True} if part.ue8m0 else {}
        cases = self.rows(op, (row,), f"{columns}-", most=19, **options)
        for run, tokens, tags in (("decode", 1, ()), ("batch", 19, (FULL_SIZE,))):
            label, shape = f"{part.rows}x{columns}-{run}", (tokens, part.rows, columns)
            cases.append(
                self.case("fp8_scaled_matmul", label, shape, *tags, form=form, a_form=inputs)
            )
        return Proof([cases])

    def sampling(self, part: parts.Sampling) -> Proof:
        usual: dict[str, Any] = {"temperature": 0.8, "top_k": 20, "top_p": 0.9}

        def cases(op: str) -> list[Case]:
            runs = (("decode", 1, usual, ()), ("batch", 5, usual | {"top_k": 0}, (FULL_SIZE,)))
            return [
                self.case(op, run, (rows, part.vocabulary), *tags, dtype=FP32, **options)
                for run, rows, options, tags in runs
            ]

        # A sampler that takes no uniforms is judged by thousands of draws, among a few tokens.
        options: dict[str, Any] = {"is_random": True, "data": "alike", "dtype": FP32}
        drawn = self.case("random_sample", "draws", (8192, 24), SMALLER, **options)
        filtered = cases("apply_top_k_top_p")
        ways = [filtered + cases("random_sample"), [*filtered, drawn]]
        return Proof([cases("top_k_top_p_sample"), *ways])


def _heads(kv_heads: int, rotated: int, size: int) -> dict[str, Any]:
    return {"kv_heads": kv_heads, "share": (rotated + 0.5) / size}


def _is_large(case: Case) -> bool:
    """For a simulator, if its op has smaller cases too."""
    tokens, elements = case.shape[0], math.prod(case.shape)
    if keys := case.params.get("keys"):
        is_one_query = case.shape[:2] == (1, 1)
        return bool(
            keys > _MOST_SIMULATED_KEYS
            if is_one_query
            else elements * keys > _MOST_SIMULATED_PRODUCTS
        )
    if len(case.shape) == 1:  # ids
        return False
    return tokens > _MOST_SIMULATED_TOKENS or (tokens > 1 and elements > _MOST_SIMULATED_ELEMENTS)
