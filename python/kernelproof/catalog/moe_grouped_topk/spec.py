"""grouped_topk, and its mutants. A case's shape is [tokens, groups, experts of a group].

Its parameters are `kept` (groups), `topk`, `bias` (a name in _BIASES), `factor`, `renormalize` and
`is_sigmoid`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.catalog.moe_topk.reference import GUARD, best_first
from kernelproof.numerics.approx import Approx, sigmoid
from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, Array
from kernelproof.specs import common_axes, faults, kinds, promises
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.faults import fp32
from kernelproof.specs.operand import given, read
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing

# A model's are all above 2, where 16 bits are too few. Only negative ones show a mask of zeros.
_BIASES = {"small": 0.0, "large": 5.0, "negative": -3.0}


def _sigmoid(x: Any, is_strict: bool) -> Any:
    """vLLM's is by tanh, which has an absolute error. That may not be most of a score, or their
    sum could be 0."""
    relative = 1 / (1 + np.exp(-x))
    if is_strict:
        return relative
    absolute = np.minimum(sigmoid(x).error, relative.value / 2)
    return Approx(relative.value, np.maximum(relative.error, absolute))


def _group_merits(merits: Array, groups: int, counted: int) -> Array:
    runs = merits.reshape(len(merits), groups, merits.shape[1] // groups)
    best: Array = np.sort(np.where(np.isnan(runs), -np.inf, runs), -1)[..., -counted:].sum(-1)
    return best


def _choose(merits: Array, of_groups: Array, kept: int, topk: int) -> Array:
    """NaN ranks after every number, and before the experts of other groups."""
    is_out = np.ones(of_groups.shape, bool)
    np.put_along_axis(is_out, best_first(of_groups)[:, :kept], False, -1)
    is_out = is_out.repeat(merits.shape[1] // of_groups.shape[1], -1)
    return np.lexsort((-merits, is_out), -1)[:, :topk]


def _admits(
    ids: Array, merits: Approx, groups: int, kept: int, counted: int, is_sorted: bool
) -> Array:
    """For each token, whether merits within their bounds could have given these ids."""
    low, high = merits.value - merits.error, merits.value + merits.error
    experts, size = low.shape[1], low.shape[1] // groups
    valid = ((ids >= 0) & (ids < experts)).all(-1) & (np.diff(np.sort(ids, -1)) != 0).all(-1)
    ids = ids.clip(0, experts - 1)
    least, most = (_group_merits(each, groups, counted) for each in (low, high))
    least, most = least - np.abs(least) * 2**-23, most + np.abs(most) * 2**-23
    may_stay = (least[:, None] > most[..., None]).sum(-1) < kept
    stays = (most[:, None] >= least[..., None]).sum(-1) <= kept
    np.put_along_axis(stays, ids // size, True, -1)
    valid &= (stays <= may_stay).all(-1) & (stays.sum(-1) <= kept)

    rivals = np.where(stays.repeat(size, -1), low, -np.inf)
    np.put_along_axis(rivals, ids, -np.inf, -1)
    reach = np.take_along_axis(high, ids, -1)
    valid &= (reach >= rivals.max(-1, keepdims=True)).all(-1)
    in_order = (reach[:, :-1] >= np.take_along_axis(low, ids, -1)[:, 1:]).all(-1)
    admitted: Array = valid & (in_order | (not is_sorted))
    return admitted


class GroupedTopk(Tabled):
    op, returns = "grouped_topk", ("weights", "ids")
    shape_axes = ("tokens", "groups", "size")
    variants = ("by the sigmoid", "by a fast exponential")
    lapses = ("by tanh", "has no guard")
    bugs = (
        *("puts the bias in the weights", "scores a group by its best", "masks with 0"),
        *("a 16-bit bias", "ignores the groups", "scales before it renormalises"),
        *("a guard of 1e-6", "clamps the logits at 8"),
    )

    def axes(self) -> list[Axis]:
        tokens = {"": range(9, 17), "one-token": range(1, 2), "tens-of-tokens": range(33, 70)}
        groups = {"": range(8, 9), "few-groups": range(3, 6), "many-groups": range(33, 41)}
        sizes = {"": range(5, 17), "groups-of-32": range(32, 33), "wide-groups": range(65, 129)}
        biases = {"": "small", "large-bias": "large", "negative-bias": "negative", "no-bias": ""}
        return [
            common_axes.dtypes("scores"),
            common_axes.sizes("tokens", tokens, "scores", 0),
            Axis("groups", groups, lambda groups, size: groups[-1] * size[-1] <= 1024),
            Axis("size", sizes),
            Axis("kept", {"": 2, "one-kept": 1, "more-kept": 3}),
            Axis("topk", {"": range(3, 6), "top-8": 8}, lambda topk, kept: topk != 8 or kept > 1),
            Axis("bias", biases),
            Axis("factor", {"": 1.0, "factor": 2.5}, fault=fixing("routed_scaling_factor", 1)),
            Axis("renormalize", {"": True, "raw": False}, fault=fixing("renormalize", True)),
            Axis("is_sigmoid", {"": True, "given-scores": False}, fault=fixing("scoring_func", 1)),
            common_axes.layout("scores", lambda tokens: tokens.start > 1),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            tags = [SETTINGS] * (dtype == BF16)
            yield self.case("plain", dtype, (37, 8, 32), *tags, kept=4, topk=8, bias="large")
            yield self.case("ties", dtype, (9, 8, 12), "ties", HARDENING, data="ties")
            yield self.case("nan", dtype, (9, 4, 12), "nan", HARDENING, data="nan", topk=20)
        faint: dict[str, Any] = {"data": "faint", "bias": ""}
        yield self.case("faint-logits", FP32, (9, 4, 12), "range", **faint)
        yield self.case("faint-scores", FP32, (9, 4, 12), "range", is_sigmoid=False, **faint)
        yield self.case("top-1", BF16, (9, 8, 12), "edges", topk=1, factor=2.5)
        yield self.case("one-group", BF16, (9, 1, 384), "edges", kept=1, topk=8)
        yield self.case("groups-of-1", BF16, (9, 1024, 1), "edges", kept=40, topk=40)
        yield self.case("no-tokens", BF16, (0, 8, 32), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 2, 2), "grid", suites=FULL)

    def allows(self, case: Case) -> bool:
        o = self.options(case)
        return bool(o.kept <= case.shape[1] and o.topk <= o.kept * case.shape[2])

    def promise_of(self, case: Case) -> promises.Promise | None:
        """transformers leaves its choices unsorted."""
        is_faint = case.params.get("data") == "faint"
        return super().promise_of(case) or (promises.UNDERFLOW if is_faint else promises.TIES)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (tokens, groups, size) = self.options(case), case.shape
        shape = (tokens, groups * size)
        logits, bias = kinds.normal(rng, shape), rng.uniform(-0.1, 0.1, shape[1])
        if o.data == "faint":
            logits -= 11 if o.is_sigmoid else 16
            if case.is_strict and not o.is_sigmoid:  # where the guard counts
                logits[1:2], logits[2:3] = -np.inf, logits[2:3] - 32
        elif o.data:
            logits, bias = rng.integers(-1, 2, shape) * 1.0, rng.integers(0, 2, shape[1]) / 64
        if o.data == "nan":
            logits[::2, ::3], logits[1, size:], logits[3] = np.nan, np.nan, np.nan
        return {
            "scores": read(case.dtype, logits if o.is_sigmoid else 1 / (1 + np.exp(-logits))),
            "n_group": groups,
            "topk_group": o.kept,
            "topk": o.topk,
            "renormalize": o.renormalize,
            "routed_scaling_factor": o.factor,
            "bias": read(FP32, bias + _BIASES[o.bias]) if o.bias else None,
            "scoring_func": int(o.is_sigmoid),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x: Any = Approx(kinds.as_rows(arguments["scores"].values))
        scores = _sigmoid(x, case.is_strict) if given(arguments, "scoring_func", 1) else x
        bias, groups, kept = given(arguments, "bias"), arguments["n_group"], arguments["topk_group"]
        merits, counted = (scores + Approx(bias.values), 2) if bias else (scores, 1)
        of_groups = _group_merits(merits.value, groups, counted)
        ids = _choose(merits.value, of_groups, kept, arguments["topk"])
        shape, got = (*arguments["scores"].shape[:-1], ids.shape[1]), results["ids"]
        is_exact = case.is_strict and case.params.get("data") == "nan"
        if got.shape == shape and got.dtype == INT32 and not is_exact:
            theirs = got.values.reshape(ids.shape)
            admitted = _admits(theirs, merits, groups, kept, counted, case.is_strict)
            ids = np.where(admitted[:, None], theirs, ids)
        chosen = scores[np.arange(len(ids))[:, None], ids]
        if given(arguments, "renormalize", True):
            chosen = chosen / (chosen.sum(-1, keepdims=True) + GUARD)
        weights = (chosen * given(arguments, "routed_scaling_factor", 1.0)).reshape(shape)
        return {
            "weights": weights.stored(FP32),
            "ids": Exact(INT32, INT32.encode(ids).reshape(shape)),
        }

    def kernel(self, way: str) -> Kernel:
        def call(
            scores: Array,
            n_group: int,
            topk_group: int,
            topk: int,
            renormalize: bool = True,
            routed_scaling_factor: float = 1.0,
            bias: Array | None = None,
            scoring_func: int = 1,
        ) -> Any:
            s = fp32(scores)
            if scoring_func:
                s = s.clip(-8, 8) if way == "clamps the logits at 8" else s
                exp: Any = faults.fast_exp if way == "by a fast exponential" else np.exp
                s = (1 + np.tanh(s / 2)) / 2 if way == "by tanh" else 1 / (1 + exp(-s))
            if bias is not None and way == "a 16-bit bias":
                bias = faults.nearest(bias, BF16.numpy)
            merits = s if bias is None else s + bias
            counted = 1 if bias is None or way == "scores a group by its best" else 2
            of_groups = _group_merits(merits, n_group, counted)
            kept = n_group if way == "ignores the groups" else topk_group
            ids = _choose(merits, of_groups, kept, topk)
            if way == "masks with 0":
                ids = np.where(np.take_along_axis(merits, ids, -1) < 0, np.arange(topk), ids)
            weights = np.take_along_axis(
                merits if way == "puts the bias in the weights" else s, ids, -1
            )
            if renormalize:
                guard = {"has no guard": 0, "a guard of 1e-6": 1e-6}.get(way, GUARD)
                weights = weights / (weights.sum(-1, keepdims=True) + np.float32(guard))
            is_lost = renormalize and way == "scales before it renormalises"
            return fp32(weights * (1 if is_lost else routed_scaling_factor)), ids.astype(np.int32)

        return call
