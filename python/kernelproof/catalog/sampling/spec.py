"""The samplers, and their mutants. A case's shape is [rows, vocabulary].

Its parameters are `temperature`, `top_k` and `top_p`, each of which the rows vary around, and
`is_random`, for a call without uniforms, which is judged by its distribution.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelproof.catalog.sampling import reference
from kernelproof.catalog.sampling.reference import Kept
from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Exact, Expected, accumulated
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, INT64, Array
from kernelproof.specs import common_axes, kinds, promises
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.faults import fp32
from kernelproof.specs.operand import OMITTED, given, read, updated
from kernelproof.specs.signature import takes
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing

_OF_FILTERS = (
    *("multiplies by the temperature", "keeps k + 1", "drops the token that crosses p"),
    *("does not renormalise after top-k", "takes the temperature last"),
    *("does not broadcast an option", "seeks top-p among 1024 tokens"),
    *(
        "has room for 1024 candidates",
        "takes 32 candidates from a span",
        "lists 1024 of a long row",
    ),
)
_OF_RACES = ("a race of uniforms", "a race with noise of 8 bits", "the same noise in each block")
_OF_DRAWS = (
    *("takes the likeliest", "one uniform for all rows", "the same uniforms again"),
    *("uniforms of 8 bits", "stops at a sum that equals the uniform", *_OF_RACES),
)
_SPAN = 128
_OFF = {"temperatures": 1.0, "top_k": 0, "top_p": 1.0}


def _options(arguments: Mapping[str, Any], rows: int) -> list[Array]:
    found = (getattr(it := given(dict(arguments), n, off), "values", it) for n, off in _OFF.items())
    return [np.broadcast_to(np.reshape(each, (-1, 1)), (rows, 1)) for each in found]


def _shortlisted(x: Array, k: Array, way: str) -> Array:
    """A kernel may pick candidates from a long row by the peaks of its spans."""
    spans = np.pad(x, ((0, 0), (0, -x.shape[1] % _SPAN)), constant_values=-np.inf)
    spans = spans.reshape(len(x), spans.shape[1] // _SPAN, _SPAN)
    if way == "has room for 1024 candidates":
        peaks = -np.sort(-spans.max(2), 1)
        reaches = x >= np.take_along_axis(peaks, np.minimum(k, peaks.shape[1]) - 1, 1)
        return np.where(reaches & (reaches.cumsum(1) > 1024) & (k <= peaks.shape[1]), -np.inf, x)
    if way == "takes 32 candidates from a span":
        least = np.sort(spans, 2)[..., -32].repeat(_SPAN, 1)[:, : x.shape[1]]
        return np.where((x < least) & (k <= 256), -np.inf, x)
    if way == "lists 1024 of a long row":
        return np.where((x < np.sort(x, 1)[:, -1024, None]) & (k < x.shape[1]), -np.inf, x)
    return x


def _crowded(rng: np.random.Generator, x: Array) -> Array:
    """The best lie together, or at one stride, or among many that are nearly as good."""
    x = x / 16
    x[0::6].sort(1)
    x[1::6] = -np.sort(-x[1::6], 1)
    x[2::6, rng.integers(256) :: 256] += 2
    x[3::6] = 9.99 + x[3::6] / 1000  # which 16 bits round up
    x[4::6] = np.where(rng.random(x[4::6].shape) < 0.4, 0, x[4::6] - 5)
    x[5::6, 77] += 30
    return x


def _filter(logits: Array, temperatures: Any, top_k: Any, top_p: Any, way: str) -> Array:
    x = kinds.as_rows(np.where(np.isnan(fp32(logits)), -np.inf, fp32(logits)))
    if way == "does not broadcast an option" and top_p is not None:
        top_p = as_strided(top_p, (len(x),), (top_p.itemsize,))
    t, k, p = _options(dict(zip(_OFF, (temperatures, top_k, top_p), strict=True)), len(x))
    k = np.where((t <= 0) | (p <= 0), 1, np.where(k > 0, k + (way == "keeps k + 1"), x.shape[1]))
    t, p = fp32(np.where(t > 0, t, 1)), np.where((p > 0) & (p < 1), p, 2)
    t = 1 / t if way == "multiplies by the temperature" else t
    x = _shortlisted(x, k, way) if x.shape[1] >= 4096 else x
    ordered = -np.sort(-x, 1)
    is_kept = ordered >= np.take_along_axis(ordered, np.minimum(k, x.shape[1]) - 1, 1)
    gaps = np.where(ordered == ordered[:, :1], 0, ordered - ordered[:, :1])
    weights = np.exp(gaps / (1 if way == "takes the temperature last" else t))
    weights = weights.astype(float) if way == "in float64" else weights
    total = (weights * (is_kept | (way == "does not renormalise after top-k"))).sum(
        1, keepdims=True
    )
    ahead = np.cumsum(weights, 1) - weights * (way != "drops the token that crosses p")
    count = np.maximum((is_kept & (ahead < p * total)).sum(1, keepdims=True), 1)
    if way == "seeks top-p among 1024 tokens" and top_p is not None:
        count = np.minimum(count, 1024)
    return np.where(x >= np.take_along_axis(ordered, count - 1, 1), x / t, -np.inf).reshape(
        logits.shape
    )


def _race(rows: Array, way: str) -> Array:
    """The token whose exponential noise over its weight is least, as vLLM draws."""
    uniforms = np.random.default_rng().random(rows.shape)
    if way == "a race with noise of 8 bits":
        uniforms = np.floor(uniforms * 256) / 256
    elif way == "the same noise in each block":
        uniforms = uniforms[:, np.arange(rows.shape[1]) % 1024]
    noise = uniforms if way == "a race of uniforms" else -np.log(np.maximum(uniforms, 1e-30))
    return np.asarray(np.argmax(rows / noise, 1))


def _draw(weights: Array, uniforms: Array | None, way: str) -> Array:
    rows = kinds.as_rows(np.where(weights > 0, weights, 0))
    if uniforms is None and way in ("by a race", *_OF_RACES):
        return _race(rows, way).reshape(weights.shape[:-1])
    if uniforms is None:
        rng = np.random.default_rng(1 if way == "the same uniforms again" else None)
        uniforms = rng.random(1 if way == "one uniform for all rows" else len(rows), np.float32)
        uniforms = np.floor(uniforms * 256) / 256 if way == "uniforms of 8 bits" else uniforms
    rows = rows + (way == "gives each token a chance") * np.float32(0.02)
    rows = np.sqrt(rows) if way == "flattens the distribution" else rows
    sums = np.cumsum(rows, 1, float if way == "in float64" else np.float32)
    passes = np.greater_equal if way == "stops at a sum that equals the uniform" else np.greater
    is_past = passes(sums, uniforms.reshape(-1, 1) * sums[:, -1:].astype(float))
    ids = np.argmax(rows if way == "takes the likeliest" else is_past, 1)
    return np.asarray(ids.reshape(weights.shape[:-1]))


def _long_tail(width: int) -> Array:
    """Chances. One token has 3/4, and coarse noise starves the others in a race against it. The
    rarest straddle each multiple of 1/512, where a coarse uniform always falls."""
    tail = np.resize([1, 5, 5, 5], width - 1) / (16 * 512)
    return np.append(3 / 4 - 1 / (32 * 512), tail)


class _Sampler(Tabled):
    variants: tuple[str, ...] = ("in fp32", "in float64")
    first: str

    def axes(self) -> list[Axis]:
        widths = {
            "": range(40, 257, 8),
            "thousands": range(2056, 5121, 8),
            "widest": range(33_000, 34_000, 8),
        }
        rows = {"": range(12, 17), "one-row": range(1, 2), "tens-of-rows": range(33, 70)}
        return [
            common_axes.dtypes(self.first, matters=lambda rows: rows.start > 1),
            Axis(
                "width",
                widths,
                lambda width, rows: width[-1] * rows[-1] < 560_000,
                costly=("widest",),
            ),
            Axis("tail", {"": 0, "tail": range(1, 8)}),
            common_axes.sizes("rows", rows, self.first, 0, matters=lambda rows: rows.start > 1),
            common_axes.layout(self.first, lambda rows: rows.start > 1),
        ]

    def filters(self) -> list[Axis]:
        def several(rows: range) -> bool:
            return rows.start > 1

        def alone(rows: range, top_p: float) -> bool:
            return several(rows) and not top_p

        return [
            Axis(
                "temperature",
                {"": 0, "temperature": 1.7},
                None,
                several,
                fixing("temperatures", None),
            ),
            Axis("top_k", {"": 0, "top-k": range(3, 9)}, None, alone, fixing("top_k", None)),
            Axis("top_p", {"": 0, "top-p": 0.6}, None, several, fixing("top_p", None)),
        ]

    def cases(self) -> Iterator[Case]:
        every: dict[str, Any] = {"temperature": 0.8, "top_k": 20, "top_p": 0.8}
        for dtype in FLOATS:
            yield self.case("plain", dtype, (40, 300), *[SETTINGS] * (dtype == BF16), **every)
            yield self.case("ties", dtype, (9, 72), "ties", HARDENING, data="ties", **every)
            yield self.case(
                "non-finite", dtype, (21, 72), "nan", HARDENING, data="non-finite", top_k=9
            )
        yield self.case("cold", FP32, (12, 90), "range", temperature=0.1, top_k=20, top_p=0.8)
        yield self.case("masked", FP32, (40, 90), "range", data="masked", **every)
        yield self.case(
            "extreme-options", FP32, (12, 90), "range", HARDENING, data="extreme", **every
        )
        for k, p in ((100, 0), (1500, 0.95)):
            yield self.case(f"top-{k}", FP32, (16, 2600), "edges", data="flat", top_k=k, top_p=p)
        # Rows that are long enough for a kernel to pick candidates first, and to find too many.
        for data, dtype, tag in (
            ("ties", BF16, "ties"),
            ("masked", FP32, "range"),
            ("non-finite", FP16, "nan"),
            ("extreme", BF16, "range"),
        ):
            yield self.case(f"long-{data}", dtype, (12, 4500), tag, HARDENING, data=data, **every)
        yield self.case("long-top-250", BF16, (8, 33_000), "edges", top_k=250, top_p=0.9)
        for k, dtype in ((24, FP32), (80, FP32), (1500, BF16)):
            yield self.case(f"crowded-top-{k}", dtype, (18, 4500), "edges", data="crowded", top_k=k)
        yield self.case("many-long-rows", FP16, (520, 4100), "large", suites=FULL, **every)
        yield self.case(
            "shared-options", FP32, (16, 90), "edges", HARDENING, data="shared", **every
        )
        yield self.case("one-token", BF16, (3, 1), "edges", **every)
        yield self.case("no-rows", BF16, (0, 64), "empty")
        yield self.case("vocabulary", BF16, (2, 262_144), "large", suites=FULL, top_p=0.9)
        yield self.case("many-rows", FP16, (kinds.GRID_LIMIT + 1, 2), "grid", suites=FULL)

    def logits(self, case: Case, rng: np.random.Generator) -> Array:
        x, data = 2 * kinds.normal(rng, case.shape), case.params.get("data")
        peaks = rng.integers(0, x.shape[1], (len(x), 6 * (x.shape[1] > 999)))  # as a model has
        np.put_along_axis(x, peaks, np.log(x.shape[1]) + kinds.normal(rng, peaks.shape) / 2 + 1, 1)
        x[::4, -1] = x[::4].max(-1)  # the last token is among the best
        x = x + (7 if case.dtype == BF16 else 40) * rng.choice([-1, 0, 1], (len(x), 1))
        if data == "ties":
            x = np.round(x / 3)
        elif data == "masked":
            x[:, 1::2], x[::2, 5:] = -np.inf, -np.inf
            x[1::8, 0] = -np.inf  # in the rows whose uniform is 0
        elif data == "non-finite":
            kinds.plant_non_finite(rng, x)
            x[2], x[4] = np.nan, -np.inf
        elif data == "flat":
            x = x / 8
        elif data == "crowded":
            x = _crowded(rng, 2 * kinds.normal(rng, case.shape))
        elif data == "far-apart":  # noise that repeats along the row would tie them
            x = np.where(np.arange(x.shape[1]) % (2048 if len(x) < 999 else 512), -np.inf, 0 * x)
        elif data == "alike":  # by Zipf's law. Noise of another shape changes the best's share.
            x[...] = -2.5 * np.log1p(rng.permutation(x.shape[1]))
        elif data == "long-tail":
            x[...] = np.log(_long_tail(x.shape[1]))
        return np.asarray(x)

    def settings(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, rows = self.options(case), case.shape[0]
        spread = rng.uniform(0.8, 1.2, (3, rows)) if o.data != "alike" else np.ones((3, rows))
        t, k, p = spread * [[o.temperature], [o.top_k], [o.top_p]]
        if o.data == "shared":
            t, k, p = t[:1], k[:1], p[:1]
        if o.data == "extreme":
            t[:2], k[2:6], p[6:10] = (0, 1e-3), (0, -1, 1, 10**6), (0, 1, 1e-9, 2)
            t[10:] = 0  # one row might draw its best token anyway
        return {
            "temperatures": read(FP32, t) if o.temperature else None,
            "top_k": read(INT32, k) if o.top_k else None,
            "top_p": read(FP32, p) if o.top_p else None,
        }

    def kept(self, case: Case, arguments: Arguments) -> Kept:
        x = kinds.as_rows(arguments["logits"].values)
        t, k, p = _options(arguments, len(x))
        return reference.filtered(x, t, k, p, case.is_strict)

    def promise_of(self, case: Case) -> promises.Promise | None:
        return super().promise_of(case) or promises.TIES


class ApplyTopKTopP(_Sampler):
    op, first, bugs = "apply_top_k_top_p", "logits", _OF_FILTERS

    def axes(self) -> list[Axis]:
        def has_work(temperature: float, top_k: object, top_p: float) -> bool:
            """With no option, a kernel that does nothing is right."""
            return bool(temperature or top_k or top_p)

        *others, last = self.filters()
        return [*super().axes(), *others, replace(last, allowed=has_work)]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case("no-options", BF16, (5, 72), "edges")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return {"logits": updated(case.dtype, self.logits(case, rng)), **self.settings(case, rng)}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        logits, kept = arguments["logits"], self.kept(case, arguments)
        x, got = kinds.as_rows(logits.values), kinds.as_rows(results["logits"].values)
        stays = (kept.surely | (kept.perhaps & (got > -np.inf))) & ~np.isnan(x)
        best = np.argmax(np.nan_to_num(x, nan=-np.inf), 1)
        stays[np.arange(len(x)), best] |= ~stays.any(1) & ~np.isnan(x).all(1)
        t = _options(arguments, len(x))[0]
        scaled: Any = Approx(np.where(stays, x, -np.inf)) / Approx(np.where(t > 0, t, 1))
        return {"logits": scaled.reshape(logits.shape).stored(logits.dtype)}

    def kernel(self, way: str) -> Kernel:
        def call(logits: Array, temperatures: Any, top_k: Any, top_p: Any) -> None:
            logits[...] = _filter(logits, temperatures, top_k, top_p, way)

        return call


class _Drawing(_Sampler):
    returns, variants = ("ids",), (*_Sampler.variants, "by a race")
    other_defaults = {"is_random": False}  # noqa: RUF012
    draws: int  # of a case that is judged by its distribution

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        options: dict[str, Any] = {"is_random": True, "temperature": 1.7, "top_p": 0.9}
        for data in ("alike", "masked"):
            few: dict[str, Any] = {"top_k": 6, "top_p": 0} if data == "alike" else {}
            shape = (self.draws, 24)
            yield self.case(f"random-{data}", BF16, shape, "random", data=data, **options | few)
            shape = (1 << 17, 24)
            yield self.case(
                f"many-random-{data}",
                FP32,
                shape,
                "random",
                suites=FULL,
                data=data,
                top_k=9,
                **options,
            )

        for label, data, dtype, shape, suites in (
            ("random", "long-tail", FP32, (512, 513), QUICK),
            ("random", "far-apart", BF16, (140, 2056), QUICK),
            ("many-random", "far-apart", BF16, (1024, 2100), FULL),
        ):
            yield self.case(
                f"{label}-{data}", dtype, shape, "random", suites=suites, data=data, is_random=True
            )

    def is_random(self, case: Case) -> bool:
        return bool(self.options(case).is_random and case.shape[0] > 99 and case.shape[1] > 9)

    def as_taken_by(self, kernel: Kernel, case: Case) -> Case | None:
        return case if self.options(case).is_random or takes(kernel, "uniforms") else None

    def with_uniforms(self, case: Case, rng: np.random.Generator, others: Arguments) -> Arguments:
        """Most lie just beside the end of a token's share, where a small fault shows."""
        if self.options(case).is_random:
            return {**others, "uniforms": OMITTED}
        kept, rows = self.kept(case, others), np.arange(case.shape[0])
        uniforms = rng.random(len(rows), np.float32)
        with np.errstate(all="ignore"):
            sums = np.cumsum(kept.weights * kept.surely, 1)
            ends = sums / sums[:, -1:]
        step = rng.choice([-1, 1], len(rows)) * (2 * kept.share_error[:, 0] + 2**-20)
        near = ends[rows, np.argmax(ends > uniforms[:, None], 1)] + step
        uniforms = np.where((rows % 8 > 2) & (near > 0) & (near < 0.999), near, uniforms)
        uniforms[1::8], uniforms[2::8] = 0, 1 - 2**-24
        return {**others, "uniforms": read(FP32, uniforms)}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        kept, shape = self.kept(case, arguments), arguments[self.first].shape[:-1]
        ids, complaint = np.zeros(len(kept.weights), int), ""
        if (results["ids"].dtype, results["ids"].shape) == (INT64, shape) and len(ids):
            ids = results["ids"].values.reshape(-1)
            if uniforms := given(arguments, "uniforms"):
                each = np.broadcast_to(uniforms.values.reshape(-1, 1), (len(ids), 1))
                ids = reference.at_uniforms(kept, each, ids)
            elif complaint := reference.misfit(kept, ids):
                ids = ids ^ 1
        return {"ids": Exact(INT64, ids.reshape(shape), complaint=complaint)}


class RandomSample(_Drawing):
    op, first, draws = "random_sample", "probs", 8192
    bugs = (*_OF_DRAWS, "gives each token a chance", "flattens the distribution")

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            Axis("is_normalised", {"": True, "any-total": False}, hardening=("any-total",)),
        ]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        x = np.minimum(self.logits(case, rng), 50)
        x = np.exp(x - np.nan_to_num(x, nan=-99, neginf=-99).max(-1, keepdims=True))
        total = (
            np.maximum(np.nansum(x, -1, keepdims=True), 1)
            if self.options(case).is_normalised
            else 0.3
        )
        return self.with_uniforms(case, rng, {"probs": read(case.dtype, x / total)})

    def kept(self, case: Case, arguments: Arguments) -> Kept:
        p = kinds.as_rows(arguments["probs"].values)
        error = np.full((len(p), 1), accumulated(p.shape[1] + 16))
        if case.params.get("is_normalised", True) and not case.is_strict:  # it need not divide
            error += np.abs(np.nansum(p, 1, keepdims=True) - 1)
        return Kept(np.where(p > 0, p, 0), p > 0, p > 0, error)

    def kernel(self, way: str) -> Kernel:
        def call(probs: Array, uniforms: Array | None = None) -> Array:
            return _draw(fp32(probs), uniforms, way)

        return call


class TopKTopPSample(_Drawing):
    op, first, draws = "top_k_top_p_sample", "logits", 4096
    bugs = (*_OF_FILTERS, *_OF_DRAWS)

    def axes(self) -> list[Axis]:
        return [*super().axes(), *self.filters()]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        logits = read(case.dtype, self.logits(case, rng))
        return self.with_uniforms(case, rng, {"logits": logits, **self.settings(case, rng)})

    def kernel(self, way: str) -> Kernel:
        def call(
            logits: Array,
            temperatures: Any = None,
            top_k: Any = None,
            top_p: Any = None,
            uniforms: Array | None = None,
        ) -> Array:
            x = _filter(logits, temperatures, top_k, top_p, way)
            top = x.max(-1, keepdims=True)
            return _draw(np.exp(np.where(x == top, 0, x - top)) * (x > -np.inf), uniforms, way)

        return call
