"""The two forms of the gated delta rule. A case's shape is [longest sequence, key heads, key size].

Its parameters are `group` (value heads to a key head), `value_size`, `lengths` (a name in
specs/sequences.py), `normalises`, `scale` and `state`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernelproof.catalog.delta_rule import reference
from kernelproof.catalog.delta_rule.mutants import Rule
from kernelproof.numerics.expected import Bounded, Expected, after_rounding
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, Array
from kernelproof.specs import common_axes, faults, kinds, promises, sequences
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.operand import OMITTED, Operand, Role, given, read, values_given
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, flag

_BUGS = (
    *("recalls before the decay", "forgets nothing", "reads before it writes"),
    *("takes key heads in turn", "normalises by the mean", "scales by the values' size"),
    "truncates the result",
)
_KEY_SIZES = {"": range(16, 41, 8), "keys-of-128": range(128, 129), "odd-keys": range(65, 200, 2)}
_SIZES_OF_VALUES = {"huge": 1e6, "subnormal": 1e-5}
_MOST_UPDATES = 5_000_000  # of elements of the state, that suit a simulator


class _DeltaRule(Tabled):
    returns = ("o", "final_state")
    shape_axes = ("longest", "heads", "key_size")
    longest: Mapping[str, range]
    is_chunked: bool

    def axes(self) -> list[Axis]:
        def is_small(
            longest: range, heads: int, group: int, key_size: range, value_size: range, lengths: str
        ) -> bool:
            tokens = sum(sequences.LENGTHS[lengths](longest[-1]))
            return tokens * heads * group * key_size[-1] * value_size[-1] < _MOST_UPDATES

        values = {
            "": range(8, 33, 8),
            "values-of-128": range(128, 129),
            "odd-values": range(33, 72, 2),
        }
        lengths = {"": "one", "batch": "equal", "packed": "ragged", "empty-sequences": "with-empty"}
        return [
            common_axes.dtypes("v"),
            Axis("longest", self.longest, is_small),
            Axis("heads", {"": 1, "key-heads": 2}),
            Axis("group", {"": 1, "groups": 2}, fault=faults.stopping("v", 2, lambda h: h - 1)),
            Axis("key_size", _KEY_SIZES, hardening=("odd-keys",)),
            Axis(
                "value_size",
                values,
                fault=faults.stopping_short("v", 3, values),
                hardening=("odd-values",),
            ),
            Axis("lengths", lengths),
            Axis("normalises", {"": True, "unit-keys": False}),
            Axis("scale", {"": OMITTED, "scale": 0.7}, fault=faults.ignoring("scale")),
            Axis("wide_beta", {"": False, "fp32-beta": True}),
            common_axes.layout("v", lambda longest, heads: longest.start > 1 or heads > 1),
            Axis("data", {"": None, "remembering": "remembering", "forgetful": "forgetful"}),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            tags = [SETTINGS] * (dtype == BF16)
            yield self.case(
                "plain", dtype, (9, 2, 24), *tags, value_size=40, group=2, lengths="ragged"
            )
            yield self.case("alike-keys", dtype, (140, 1, 32), "range", data="alike", value_size=16)
        batch: dict[str, Any] = {"lengths": "equal", "value_size": 16}
        slices = dict.fromkeys(("q", "k", "v", "g", "beta", "initial_state"), "padded")
        yield self.case("slices", BF16, (3, 2, 16), "strides", layouts=slices, **batch)
        yield self.case("groups-of-3", BF16, (3, 2, 16), "edges", group=3, **batch)
        yield self.case("huge-values", BF16, (3, 1, 16), "range", data="huge", **batch)
        yield self.case("tiny-keys", FP32, (5, 2, 16), "range", data="tiny", **batch)
        yield self.case("beta-above-1", FP32, (5, 2, 16), "range", HARDENING, data="strong")
        yield self.case("beta-above-1", BF16, (40, 1, 16), "range", HARDENING, data="strong")
        yield self.case("forgets-all", BF16, (40, 1, 16), "nan", HARDENING, data="forgets-all")
        yield self.case(
            "non-finite", BF16, (70, 2, 16), "nan", HARDENING, data="non-finite", value_size=40
        )
        yield self.case("five-chunks", FP32, (270, 1, 16), "edges", data="remembering")
        for dtype in (BF16, FP16):  # the test of bias needs hundreds of rows
            yield self.case("bias", dtype, (70, 12, 16), "bias", value_size=16)
        yield self.case("keys-of-256", BF16, (3, 1, 256), "edges", value_size=136)
        yield self.case("many-sequences", FP16, (3, 1, 16), "edges", lengths="many")
        yield self.case("long", FP32, (2100, 1, 64), "large", suites=FULL, data="remembering")
        yield self.case(
            "many-heads", FP16, (1, kinds.GRID_LIMIT + 1, 2), "grid", suites=FULL, value_size=1
        )

    def memory(self, case: Case) -> int:
        o = self.options(case)
        return int(super().memory(case) * o.group * (2 + 2 * o.value_size // max(case.shape[0], 1)))

    def tokens(self, case: Case, rng: np.random.Generator) -> tuple[Arguments, list[int]]:
        """The arguments that both forms start with, and the sequences' lengths."""
        o, (longest, key_heads, key_size) = self.options(case), case.shape
        lengths = sequences.LENGTHS[o.lengths](longest)
        lead = (len(lengths), longest) if len(set(lengths)) == 1 else (1, sum(lengths))
        heads = (*lead, key_heads * o.group)
        q, k = kinds.scaled_rows(rng, (2, *lead, key_heads, key_size), 1)
        k = k + 2 * (o.data == "alike")
        q = q + k  # so that a token's own value counts in its output
        if o.data == "tiny":  # where the norm's eps counts
            q, k = (3e-4 * reference.l2_normalised(x) for x in (q, k))
            k[:, 1] = 0
        if not o.normalises:
            q, k = (
                q * key_size**-0.5,
                reference.l2_normalised(k) * rng.uniform(0.7, 1, (*k.shape[:-1], 1)),
            )
        g = -rng.exponential(0.002 if o.data in ("remembering", "alike") else 0.3, heads)
        if o.data == "forgetful":  # a chunk's sum passes the range of exp
            g[:, 1::3] *= 90
        if o.data == "forgets-all":  # differences of running sums are then NaN
            g[:, 5::16] = -np.inf
        beta = rng.uniform(0.2, 1.9 if o.data == "strong" else 1, heads)
        if o.data == "slow":  # a chunk changes the state by less than 16 bits can tell
            finer = case.dtype.unit_roundoff / BF16.unit_roundoff
            g, beta = np.full(heads, -2.9e-5 * finer), beta / 1e5 * finer
        v = kinds.normal(rng, (*heads, o.value_size)) * _SIZES_OF_VALUES.get(o.data, 1)
        v = v / 1e4 if o.data == "huge" and case.dtype == FP16 else v
        if o.data == "non-finite":  # earlier tokens and other columns stay right
            v[:, 21, 0, 35], k[:, 45, -1, 2] = np.nan, np.nan
        if o.data == "faint":  # q · k and beta are subnormal in fp16, and the results are not
            q, k, v = q * 1e-6, k * 1e-6, v * 3e3
            beta[..., 1] /= 1e6
        if o.data == "long-queries":  # q · k overflows fp16, and the results do not
            q, k, v, beta = 3e3 * reference.l2_normalised(q), 40 * k, v / 1e3, beta / 1600
        if o.data == "one-long-query":  # its q · k overflows fp32, and later tokens show nothing
            q[:, -3], k, beta = 1e30 * q[:, -3], 1e10 * k, beta / 1e20
        return {
            "q": read(case.dtype, q),
            "k": read(case.dtype, k),
            "v": read(case.dtype, v),
            "g": read(FP32, g),
            "beta": read(FP32 if o.wide_beta else case.dtype, beta),
            "scale": o.scale,
        }, lengths

    def state(self, case: Case, rng: np.random.Generator, count: int) -> Operand:
        o, (_, heads, size) = self.options(case), case.shape
        state = kinds.normal(rng, (count, heads * o.group, size, o.value_size)) / 3
        if o.data == "large-state":  # it overflows fp16, and the results do not
            state[:, 0, 3, 1] = 1e5
        return read(FP32, state)

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        v, initial = arguments["v"], given(arguments, "initial_state")
        (batch, tokens, heads, size), key_size = v.shape, arguments["q"].shape[-1]
        q, k, values, g, beta = (
            (x := arguments[name].values).reshape(batch * tokens, *x.shape[2:])
            for name in ("q", "k", "v", "g", "beta")
        )
        if normalises := given(arguments, "use_qk_l2norm_in_kernel", False):
            q, k = reference.l2_normalised(q), reference.l2_normalised(k)
        q = q * (scale := given(arguments, "scale", key_size**-0.5))
        parts = [*(x.repeat(heads // x.shape[1], 1) for x in (q, k)), values, g, beta]

        runs = list(sequences.runs(values_given(arguments, "cu_seqlens"), batch, batch * tokens))
        states = initial.values if initial else np.zeros((len(runs), heads, key_size, size))
        slots, accepted = (
            values_given(arguments, n) for n in ("ssm_state_indices", "num_accepted_tokens")
        )
        slots = np.arange(len(runs)) if slots is None else initial.in_bits(slots)
        out, out_error, state_error = *np.zeros((2, *values.shape)), np.zeros(states.shape)
        for n, run in enumerate(runs):
            own = np.atleast_1d(slots[n])
            slot = own[0 if accepted is None else accepted[n] - 1]
            if not 0 <= slot < len(states):
                if not case.is_strict and results["o"].shape == v.shape:
                    out[run] = results["o"].values.reshape(out.shape)[run]
                continue
            q, k, values, g, beta = (part[run] for part in parts)
            unit = v.dtype.unit_roundoff * self.is_chunked
            narrowed = case.rounded["k"].unit_roundoff if "k" in case.rounded else 0
            least = 2.0**v.dtype.min_exponent
            how = normalises, unit, narrowed, least, scale
            steps = reference.follow(q, k, values, g, beta, states[slot].copy(), *how)
            for t, step in enumerate(steps):
                out[run][t], out_error[run][t] = step.out, step.out_error
                if slots.ndim == 2 or t == len(q) - 1:
                    place = own[t if slots.ndim == 2 else 0]
                    states[place], state_error[place] = step.state, step.state_error

        def bounded(dtype: Any, value: Array, error: Array, *axes: str) -> Bounded:
            return Bounded(
                dtype, value, after_rounding(value, error, dtype) * (error != 0), axes=axes
            )

        due = dict.fromkeys(
            results, bounded(FP32, states, state_error, "slot", "head", "row", "column")
        )
        of_out = out.reshape(v.shape), out_error.reshape(v.shape)
        o = bounded(v.dtype, *of_out, "sequence", "token", "head", "column")
        o.bias_scale = kinds.bias_scale_of_sums(o.value) if "bias" in case.tags else None
        return due | {"o": o}


def _starts(lengths: Sequence[int]) -> Any:
    return OMITTED if len(set(lengths)) == 1 else read(INT32, np.r_[0, np.cumsum(lengths)])


class FusedRecurrentGatedDeltaRule(_DeltaRule):
    op, is_chunked = "fused_recurrent_gated_delta_rule", False
    longest = {"": range(1, 2), "several-tokens": range(2, 6), "tens-of-tokens": range(33, 41)}  # noqa: RUF012
    variants = ("token by token", "likewise")
    bugs = (*_BUGS, "a 16-bit state", "takes padding for the last slot")

    def axes(self) -> list[Axis]:
        states = {"": "in-place", "anew": "anew", "no-state": "", "slots": "slots"}
        return [
            *super().axes(),
            Axis(
                *("state", states | {"speculative": "speculative"}),
                allowed=lambda state, longest: state != "speculative" or longest.start == 2,
                fault={
                    "anew": faults.ignoring("initial_state"),
                    "speculative": faults.ignoring("num_accepted_tokens"),
                },
            ),
            flag(
                *("padding", "padding", self.planting("takes padding for the last slot")),
                allowed=lambda padding, state, lengths: (
                    not padding or (state == "slots" and lengths != "one")
                ),
            ),
        ]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case(
            *("sliced-slots", BF16, (3, 1, 16), "strides"),
            layouts=dict.fromkeys(("initial_state", "ssm_state_indices"), "padded"),
            state="speculative",
            lengths="equal",
        )
        yield self.case(
            "large-pool",
            BF16,
            (1, 1, 128),
            "offsets",
            state="slots",
            value_size=128,
            gap=1 << 17,
            suites=FULL,
        )
        yield self.case(
            "past-the-pool",
            BF16,
            (1, 1, 16),
            "indices",
            HARDENING,
            refusal=IndexError,
            state="slots",
            lengths="equal",
        )

    def promise_of(self, case: Case) -> promises.Promise | None:
        return promises.ZEROED_PADDING if self.options(case).padding else super().promise_of(case)

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        """A pool is judged where it lies, however large it is."""
        return ("o", "") if given(arguments, "ssm_state_indices") else self.returns

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (arguments, lengths) = self.options(case), self.tokens(case, rng)
        count, longest, slots, accepted = len(lengths), case.shape[0], OMITTED, OMITTED
        shape = {"slots": (count,), "speculative": (count, longest)}.get(o.state)
        state = self.state(case, rng, int(np.prod(shape)) + 2 if shape else count)
        state.role, state.gap = (
            Role.READ if o.state == "anew" else Role.UPDATED,
            case.params.get("gap", 0),
        )
        if shape:
            places = sequences.slots_in(state, rng, shape)
            places[1:2] = -1 if o.padding else state.shape[0] if case.refusal else places[1:2]
            slots = read(INT32, places)
        if o.state == "speculative":
            accepted = read(INT32, (longest - 1 - np.arange(count) // 2) % longest + 1)
        return arguments | {
            "initial_state": state if o.state else None,
            "inplace_final_state": o.state != "anew",
            "cu_seqlens": _starts(lengths),
            "ssm_state_indices": slots,
            "num_accepted_tokens": accepted,
            "use_qk_l2norm_in_kernel": o.normalises,
        }

    def kernel(self, way: str) -> Kernel:
        return Rule(way).recurrent


class ChunkGatedDeltaRule(_DeltaRule):
    op, is_chunked = "chunk_gated_delta_rule", True
    longest = {"": range(9, 64), "one-token": range(1, 2), "chunks": range(65, 140)}  # noqa: RUF012
    variants = ("token by token", "in chunks", "rounds its factors", "in long chunks")
    bugs = (
        *_BUGS,
        *("factors the decay", "forgets between chunks", "holds its factors in fp16"),
        *("clamps a 16-bit beta", "a 16-bit state between chunks"),
        *("an fp16 state between chunks", "flushes a subnormal state"),
    )
    lapses = ("sums infinite logs", "spreads what is not finite")

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            Axis("state", {"": True, "no-state": False}),
            Axis("keeps_state", {"": True, "no-final-state": False}),
        ]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case("tiny-values", FP16, (140, 1, 16), "range", data="subnormal", state=False)
        yield self.case("faint-factors", FP16, (70, 2, 16), "range", data="faint")
        for data, normalises in (("large-state", True), ("long-queries", False)):
            yield self.case(
                data, FP16, (40, 1, 16), "overflow", HARDENING, data=data, normalises=normalises
            )
        one: dict[str, Any] = {"data": "one-long-query", "normalises": False, "keeps_state": False}
        yield self.case("one-long-query", BF16, (40, 2, 16), "overflow", HARDENING, **one)
        for dtype in (BF16, FP16):
            yield self.case("slow-decay", dtype, (1100, 1, 16), "range", data="slow")

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        return self.returns if given(arguments, "output_final_state") else ("o", "")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (arguments, lengths) = self.options(case), self.tokens(case, rng)
        return arguments | {
            "initial_state": self.state(case, rng, len(lengths)) if o.state else None,
            "output_final_state": o.keeps_state,
            "chunk_size": OMITTED,
            "cu_seqlens": _starts(lengths),
            "head_first": OMITTED,
            "use_qk_l2norm_in_kernel": o.normalises,
        }

    def kernel(self, way: str) -> Kernel:
        return Rule(way).chunked
