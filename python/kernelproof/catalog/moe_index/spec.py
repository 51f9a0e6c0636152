"""moe_compute_index, and its mutants. A case's shape is that of the ids."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.formats import INT32, INT64, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import read
from kernelproof.specs.spec import Arguments, Kernel, Mutants, Results, Spec


class MoeComputeIndex(Spec):
    op = "moe_compute_index"
    returns = ("src_dst", "dst_src", "expert_sizes")
    sizes = ("experts",)

    def cases(self) -> Iterator[Case]:
        stable = ("stable-order", HARDENING)
        for dtype in (INT32, INT64):
            yield self.case("plain", dtype, (296,), SETTINGS, experts=60)
            yield self.case("stable", dtype, (296,), *stable, experts=60)
            yield self.case("padding", dtype, (999,), "padding", *stable, experts=60, padding=0.2)
            yield self.case("some-padding", dtype, (296,), "padding", experts=60, padding=0.2)
            yield self.case("two-axes", dtype, (37, 8), "forms", *stable, experts=60)
            for layout in ("shifted", "padded"):
                layouts, tags = {"expert_id": layout}, ("strides", *stable)
                yield self.case(layout, dtype, (9, 8), *tags, layouts=layouts, experts=16)
        sizes = itertools.cycle(kinds.edges(1024)[::3])
        for entries in kinds.edges(16_384):
            yield self.case(
                f"entries-{entries}", INT32, (entries,), "edges", *stable, experts=next(sizes)
            )
        for entries in kinds.edges(16_384)[::2]:  # what is left of them under --skip hardening
            label = f"entries-{entries}-any-order"
            yield self.case(label, INT32, (entries,), "edges", experts=next(sizes))
        for experts in (*kinds.edges(1024), 5000, kinds.GRID_LIMIT + 1):
            yield self.case(f"experts-{experts}", INT32, (700,), "edges", experts=experts)
        yield from self.model_cases()
        yield self.case("one-busy-expert", INT32, (70_000,), "grid", experts=8, busy=5)
        yield self.case("one-busy-stable", INT32, (33_000,), "edges", *stable, experts=8, busy=0)
        yield self.case("all-padding", INT32, (70,), "padding", HARDENING, experts=8, padding=1)
        yield self.case("no-entries", INT32, (0,), "empty", experts=256)
        yield self.case("large", INT32, (1 << 20,), "large", *stable, suites=FULL, experts=256)
        for label, bad in (("past-the-last", 8), ("beyond-int32", 2**32)):
            hostile = ("indices", HARDENING)
            yield self.case(
                f"id-{label}", INT64, (70,), *hostile, refusal=IndexError, experts=8, bad=bad
            )

    def axes(self) -> list[Axis]:
        entries = {
            "": range(40, 257),
            "few-entries": range(16, 33),
            "thousands-of-entries": range(1025, 4097),
            "many-entries": range(32_769, 34_000),
        }
        experts = {
            "": range(4, 33),
            "many-experts": range(33, 257),
            "most-experts": range(300, 1025),
        }
        as_if_32_bits = faults.editing("expert_id", _low_and_high_halves)
        return [
            Axis("dtype", {"int32": INT32, "int64": INT64}, fault={"int64": as_if_32_bits}),
            common_axes.sizes("entries", entries, "expert_id", 0, matters=lambda topk: not topk),
            Axis(
                *("experts", experts),
                fault={
                    word: faults.editing("expert_id", partial(np.minimum, band.start - 2))
                    for word, band in experts.items()
                    if word
                },
            ),
            Axis(
                *("padding", {"": 0, "padding": 0.2}),
                fault=faults.editing("expert_id", partial(np.maximum, 0)),
            ),
            Axis("busy", {"": False, "one-busy-expert": True}),
            Axis(
                *("topk", {"": 0, "two-axes": range(2, 9)}),
                fault=faults.editing("expert_id", np.transpose),
                hardening=("two-axes",),
            ),
            Axis(
                "stable", {"": False, "stable": True}, tags=("stable-order",), hardening=("stable",)
            ),
        ]

    def case_at(self, point: Point) -> Case:
        entries, topk = point["entries"], point["topk"]
        params = {"experts": point["experts"], "padding": point["padding"]}
        params |= {"busy": point["experts"] // 2} if point["busy"] else {}
        return self.case(
            "", point["dtype"], (entries // topk, topk) if topk else (entries,), **params
        )

    def cases_for(self, model: Model) -> Iterator[Case]:
        if routing := model.routing:
            for tokens in (1, 19, 512):
                label, shape = f"{model.name}-{tokens}", (tokens * routing.topk,)
                case = partial(self.case, experts=routing.experts)
                yield case(label, INT32, shape, "model")
                yield case(f"{label}-padded", INT32, shape, "model", "padding", padding=0.2)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        params = case.params
        ids = (rng.random(case.shape) ** 2 * params["experts"]).astype(int)  # some are far busier
        ids.flat[:1] = params["experts"] - 1
        if "busy" in params:
            ids.flat[min(100, ids.size // 2) :] = params["busy"]
        is_padding = rng.random(case.shape) < params.get("padding", 0)
        is_padding.flat[:1], is_padding.flat[1:2] = (
            params.get("padding") == 1,
            bool(params.get("padding")),
        )
        ids[is_padding] = rng.choice([-1, -1, -5], is_padding.sum())
        if "bad" in params:
            ids[33] = params["bad"]
        return {"expert_id": read(case.dtype, ids), "num_experts": params["experts"]}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        ids, experts = arguments["expert_id"].values.ravel(), arguments["num_experts"]
        counted = np.flatnonzero((ids >= 0) & (ids < experts))
        order = counted[np.argsort(ids[counted], kind="stable")]

        # A stable order is a promise of ours. Elsewhere, any sort by expert is right.
        given = results["dst_src"].values.ravel()[: len(order)]
        is_permutation = np.array_equal(np.sort(given), counted)
        is_stable = case.is_strict and "stable-order" in case.tags
        if not is_stable and is_permutation and (np.diff(ids[given]) >= 0).all():
            order = given
        src_dst, dst_src = np.full((2, len(ids)), -1)
        src_dst[order], dst_src[: len(order)] = np.arange(len(order)), order
        arrays = (src_dst, dst_src, np.bincount(ids[counted], minlength=experts))
        return {n: Exact(INT32, INT32.encode(a)) for n, a in zip(self.returns, arrays, strict=True)}

    def mutants(self) -> Mutants:
        unstable = _Sort(order=lambda ids: len(ids) - 1 - _stable(ids[::-1]))
        bugs: dict[str, Kernel] = {
            "sorts by 8 bits of an id": _Sort(order=lambda ids: _stable(ids & 0xFF)),
            "counts padding as expert 0": _Sort(clean=lambda ids: np.maximum(ids, 0)),
            "16-bit counters": _Sort(sizes=lambda counts: counts & 0xFFFF),
            "returns offsets for sizes": _Sort(sizes=np.cumsum),
            "leaves the tail at 0": _Sort(unused=0),
            "swaps the two maps": _Sort(swaps=True),
            "reuses the arrays that it returned": faults.reusing_results(_Sort()),
            "keeps the last call's ids": faults.caching(_Sort(), 0),
        }
        by_key = _Sort(order=lambda ids: np.lexsort((np.arange(len(ids)), ids)), refuses=False)
        orders = itertools.cycle((_Sort(), unstable))
        lapses: dict[str, Kernel] = {
            "is not stable": unstable,
            "is not stable past 4096 entries": faults.in_band(_Sort(), unstable, 0, 4097, 8191),
            "sorts in another order each time": lambda *args: next(orders)(*args),
            "keeps 32 bits of an id": _Sort(clean=lambda ids: ids.astype(np.int32)),
        }
        variants = {"stable sort": _Sort(), "sort by two keys, skips a bad id": by_key}
        return Mutants(bugs, variants, lapses)


def _low_and_high_halves(ids: Array) -> Array:
    return ids.ravel().view(np.int32)[: ids.size]


def _stable(ids: Array) -> Array:
    return np.argsort(ids, kind="stable")


@dataclass(frozen=True)
class _Sort:
    """The right algorithm, with each step open to replacement."""

    clean: Callable[[Array], Array] = lambda ids: ids
    order: Callable[[Array], Array] = _stable
    sizes: Callable[[Array], Array] = lambda counts: counts
    unused: int = -1
    swaps: bool = False
    refuses: bool = True

    def __call__(self, expert_id: Array, num_experts: int) -> tuple[Array, ...]:
        ids = self.clean(expert_id.ravel())
        if self.refuses and (ids >= num_experts).any():
            raise IndexError("an id is out of range")
        order = self.order(ids)
        order = order[(ids[order] >= 0) & (ids[order] < num_experts)]
        src_dst, dst_src = np.full(len(ids), -1, np.int32), np.full(len(ids), self.unused, np.int32)
        src_dst[order], dst_src[: len(order)] = np.arange(len(order)), order
        sizes = self.sizes(np.bincount(ids[order], minlength=num_experts)).astype(np.int32)
        return (dst_src, src_dst, sizes) if self.swaps else (src_dst, dst_src, sizes)
