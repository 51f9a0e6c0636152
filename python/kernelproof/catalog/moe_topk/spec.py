"""moe_fused_topk. A case's shape is [tokens..., experts]."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernelproof.catalog.moe_topk import axes, mutants
from kernelproof.catalog.moe_topk.reference import Routing
from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, Array
from kernelproof.specs import kinds, promises
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import OMITTED, read
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec

_MODES: dict[str, dict[str, Any]] = {
    "softmax": {},
    "softmax-raw": {"renormalize": False},
    "sigmoid": {"scoring": "sigmoid"},
    "sigmoid-raw": {"scoring": "sigmoid", "renormalize": False},
    "sigmoid-bias": {"scoring": "sigmoid", "bias": FP32},
    "sigmoid-bias-raw": {"scoring": "sigmoid", "bias": FP32, "renormalize": False},
}

# With these the order is exact: scores are either far apart, or come from equal inputs.
_EXACT_DATA = ("ties", "non-finite", "saturated")
_AXES = ("token", "choice")


def _logits_and_bias(case: Case, rng: np.random.Generator) -> tuple[Array, Array]:
    data, experts = case.params.get("data"), case.shape[-1]
    logits, bias = kinds.scaled_rows(rng, case.shape, 1.5), rng.uniform(-0.3, 0.3, experts)
    rows, is_softmax = kinds.as_rows(logits), _is_softmax(case)
    if data in ("ties", "non-finite"):
        rows[...] = rng.integers(-1, 2, rows.shape) * rng.choice([-1.0, 1.0], rows.shape)  # -0 too
        bias = rng.integers(0, 2, experts) / 8
        rows[0] *= 0
        rows[-1] *= rng.random(experts) < 9 / experts  # the last choices are among the zeros
    if data == "non-finite":
        kinds.plant_non_finite(rng, rows)
        rows[2], rows[4], rows[6, 3:], rows[8, 3:] = np.nan, -np.inf, np.nan, -np.inf
        bias[1] = np.nan
    elif data == "saturated":
        rows[...] = rng.uniform(20, 40, rows.shape)
    elif data == "wide":
        rows[...] = rng.uniform(-30, 30, rows.shape)
        if is_softmax:  # it must subtract the maximum, of either sign
            rows += rng.choice([-300, 300], (len(rows), 1))
    elif data == "close":  # yet far enough apart for fp32 to tell
        steps = rng.permuted(np.broadcast_to(np.arange(experts), rows.shape), axis=-1)
        rows[...] = rng.uniform(-1, 1, (len(rows), 1)) + steps * 8e-6
        bias[...] = rng.permutation(experts) * 2e-6
    elif data == "negative":  # below any finite stand-in for -inf that fp16 holds
        rows[...] = rows * 64 - 60_000 if is_softmax else rows
        bias -= 12
    elif data == "small":  # a sigmoid's scores then add up to less than fp32's epsilon
        rows[...] = rng.uniform(-23, -20, rows.shape)
    elif data == "underflow":  # in fp32, each score that is chosen
        rows[...] = rng.uniform(-210, -190, rows.shape)
        if is_softmax:  # the bias outweighs the one score that is left
            rows[:, 0], bias[0] = 0, -2
    elif data is None and rows.size:
        _plant_rivals(rows, bias)
    return logits, bias


def _plant_rivals(rows: Array, bias: Array) -> None:
    """In the last row the last expert comes first, or with the bias the one before it."""
    if len(rows) > 2:
        rows[1, -1] = rows[2, 0] = 9  # the experts at either end are chosen
        rows[0] -= 12  # all negative, so a padding of zeros would win
    rows[-1] = np.minimum(rows[-1], 2)
    rows[-1, 0], bias[0] = 2, 0.3  # so that the bias alone does not decide
    rows[-1, len(bias) - 2], rows[-1, -1] = 2.7, 2.96
    bias[len(bias) - 2], bias[-1] = 0.3, 0.1


def _is_softmax(case: Case) -> bool:
    return bool(case.params.get("scoring", "softmax") == "softmax")


class MoeFusedTopk(Spec):
    op = "moe_fused_topk"
    returns = ("weights", "ids")
    sizes = ("topk",)

    def cases(self) -> Iterator[Case]:
        for (mode, params), dtype in itertools.product(_MODES.items(), FLOATS):
            for label, shape, tags, data in (
                ("plain", (37, 60), [SETTINGS] * (dtype == BF16), None),
                ("wide", (33, 64), ["overflow"], "wide"),
                ("ties", (9, 384), ["ties", HARDENING], "ties"),
                ("non-finite", (21, 72), ["nan", HARDENING], "non-finite"),
            ):
                yield self.case(f"{mode}-{label}", dtype, shape, *tags, data=data, **params)
        ways = itertools.cycle(itertools.product(FLOATS, _MODES.values()))
        for experts in (size for size in kinds.edges(1024) if size <= 1024):
            for topk in sorted({1, min(8, experts), min(experts, 67)}):
                dtype, params = next(ways)
                yield self.case(
                    f"{topk}-of-{experts}", dtype, (9, experts), "edges", topk=topk, **params
                )
        for mode, params in _MODES.items():
            for data in ("close", "negative", "small"):
                yield self.case(f"{mode}-{data}", FP32, (9, 64), "range", data=data, **params)
        for topk in (2, 3, 4, 5, 6, 7, 9, 10, 12, 16, 17, 32, 33):
            dtype, params = next(ways)
            yield self.case(f"{topk}-of-160", dtype, (9, 160), "edges", topk=topk, **params)
        for experts in kinds.between_edges(1024):
            dtype, params = next(ways)
            yield self.case(f"6-of-{experts}", dtype, (9, experts), "edges", topk=6, **params)
        for tokens, _ in kinds.counts(256):
            dtype, params = next(ways)
            yield self.case(f"tokens-{tokens}", dtype, (tokens, 8), "edges", topk=2, **params)
        yield from self.model_cases()
        sigmoid: dict[str, Any] = {"scoring": "sigmoid"}
        yield self.case("1024-of-1024", FP32, (3, 1024), "edges", topk=1024)
        yield self.case("saturated", FP32, (9, 64), "ties", HARDENING, data="saturated", **sigmoid)
        yield self.case("16-bit-bias", BF16, (9, 64), "forms", bias=BF16, **sigmoid)
        for data, tags in (("close", ["range"]), ("non-finite", ["nan", HARDENING])):
            yield self.case(f"softmax-bias-{data}", FP32, (21, 72), *tags, data=data, bias=FP32)
        yield self.case("batched", BF16, (2, 5, 64), "forms", HARDENING)
        yield self.case("no-tokens", BF16, (0, 256), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 4), "grid", topk=1)
        yield self.case("large", BF16, (4096, 256), "large", suites=FULL)
        yield from kinds.layout_cases(self, (5, 72), [], ["gating_output"])

    def axes(self) -> Sequence[Axis]:
        return axes.AXES

    def case_at(self, point: Point) -> Case:
        return axes.case_at(self, point)

    def promise_of(self, case: Case) -> promises.Promise | None:
        underflows = case.params.get("data") == "underflow"
        return promises.UNDERFLOW if underflows else super().promise_of(case)

    def cases_for(self, model: Model) -> Iterator[Case]:
        if routing := model.routing:
            yield from kinds.model_row_cases(
                *(self, model.name, [routing.experts]),
                topk=routing.topk,
                scoring=routing.scoring,
                bias=FP32 if routing.has_bias else None,
                renormalize=routing.renormalize,
            )

    def allows(self, case: Case) -> bool:
        return bool(case.params.get("topk", 8) <= case.shape[-1])

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        logits, bias = _logits_and_bias(case, rng)
        bias_dtype, scoring = case.params.get("bias"), case.params.get("scoring", OMITTED)
        return {
            "gating_output": read(case.dtype, logits),
            "topk": case.params.get("topk", 8),
            "renormalize": case.params.get("renormalize", OMITTED),
            "correction_bias": read(bias_dtype, bias) if bias_dtype else OMITTED,
            "scoring_func": scoring,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        bias = arguments["correction_bias"]
        routing = Routing(
            kinds.as_rows(arguments["gating_output"].values),
            arguments["topk"],
            _is_softmax(case),
            None if bias is OMITTED else bias.values,
        )
        ids, shape = routing.best_ids(), (*case.shape[:-1], routing.topk)
        given = {
            name: kinds.as_rows(results[name].values)
            for name, dtype in (("ids", INT32), ("weights", FP32))
            if (results[name].dtype, results[name].shape) == (dtype, shape)
        }

        # Near a tie there is more than one right order, and the weights follow the one given.
        if "ids" in given and not (case.is_strict and case.params.get("data") in _EXACT_DATA):
            ids = np.where(routing.admits(given["ids"])[:, None], given["ids"], ids)
        renormalize = arguments["renormalize"] is not False
        weights = routing.weights(
            ids, renormalize, None if case.is_strict else given.get("weights")
        )
        value, bound = weights.value.reshape(shape), weights.bound.reshape(shape)
        return {
            "ids": Exact(INT32, INT32.encode(ids).reshape(shape), _AXES),
            "weights": Bounded(FP32, value, bound, axes=_AXES),
        }

    def mutants(self) -> Mutants:
        return mutants.of_moe_fused_topk()
