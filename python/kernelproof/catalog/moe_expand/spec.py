"""moe_expand_input, and its mutants. A case's shape is its input's, with the parameter `topk`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP8, FP16, INT32, INT64, Array
from kernelproof.specs import common_axes, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.operand import OMITTED, Role, given, read
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, flag


def _gathered(rows: Array, sources: Array, first: int, end: int) -> Array:
    out, sources = np.zeros((len(sources), rows.shape[1]), rows.dtype), sources[first:end]
    exists = (sources >= 0) & (sources < len(rows))
    out[: len(sources)][exists] = rows[sources[exists]]
    return out


class MoeExpandInput(Tabled):
    op, returns = "moe_expand_input", ("result",)
    variants = ("at once", "row by row")
    bugs = (
        *(
            "repeats each token",
            "takes the last token for padding",
            "gathers from the first expert",
        ),
        *("gathers past its experts", "passes through fp16"),
    )

    def axes(self) -> list[Axis]:
        width, tail, rows, layout = common_axes.of_rows("input", "input")
        return [
            common_axes.dtypes("input", (*FLOATS, FP8)),
            *(width, tail, layout),
            replace(
                rows,
                allowed=lambda rows, width: (
                    rows[-1] * width[-1] < 200_000 + 4e6 * (rows.start > 2048)
                ),
            ),
            Axis("topk", {"": range(2, 5), "top-1": 1}),
            Axis("index_dtype", {"": INT32, "int64": INT64}),
            flag("padding", "padding", self.planting("takes the last token for padding")),
            Axis("some_experts", {"": False, "some-experts": True}, blunt=("some-experts",)),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (7, 77), *[SETTINGS] * (dtype == BF16))
            yield self.case("any-bits", dtype, (9, 72), "nan", HARDENING, data="any-bits")
        yield self.case("no-tokens", BF16, (0, 64), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 8), "grid", suites=FULL)
        yield self.case("past-the-end", BF16, (3, 64), "indices", HARDENING, refusal=IndexError)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, tokens = self.options(case), case.shape[0]
        sources = rng.permutation(tokens * o.topk) // o.topk
        sources = np.r_[sources, [-1, -1] * o.padding, [tokens] * bool(case.refusal)]
        starts = np.r_[0, np.sort(rng.integers(len(sources) + 1, size=4)), len(sources)]
        return {
            "input": kinds.contents(case, rng, case.shape, Role.READ),
            "gather_index": read(o.index_dtype, sources),
            "cusum_token_count": read(o.index_dtype, starts) if o.some_experts else OMITTED,
            "start_expert_id": 2 if o.some_experts else OMITTED,
            "expert_size": 2 if o.some_experts else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        rows, sources = arguments["input"], arguments["gather_index"].values
        first, end = 0, len(sources)
        if starts := given(arguments, "cusum_token_count"):
            expert = given(arguments, "start_expert_id", 0)
            first, end = starts.values[[expert, expert + given(arguments, "expert_size", 0)]]
        return {"result": Exact(rows.dtype, _gathered(rows.bits, sources, first, end))}

    def kernel(self, way: str) -> Kernel:
        def call(
            input: Array,
            gather_index: Array,
            cusum_token_count: Array | None = None,
            start_expert_id: int = 0,
            expert_size: int = 0,
        ) -> Array:
            sources, first, end = gather_index, 0, len(gather_index)
            if cusum_token_count is not None:
                first, end = cusum_token_count[[start_expert_id, start_expert_id + expert_size]]
            first *= way != "gathers from the first expert"
            end = len(sources) if way == "gathers past its experts" else end
            sources = np.sort(sources) if way == "repeats each token" else sources
            if way == "takes the last token for padding":
                sources = np.where(sources < 0, len(input) - 1, sources)
            rows = (
                input.astype(np.float16).astype(input.dtype)
                if way == "passes through fp16"
                else input
            )
            out = _gathered(rows, sources, first, end)
            return np.array([*out], out.dtype).reshape(out.shape) if way == "row by row" else out

        return call
