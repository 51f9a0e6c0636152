"""The causal convolution, and its mutants. A case's shape is [longest sequence, channels].

Its parameters are `lengths` (a name in specs/sequences.py), `taps`, `bias`, `silu`, `gap` and
`padding`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx, sigmoid
from kernelproof.numerics.expected import Exact, Expected, after_rounding
from kernelproof.numerics.formats import BF16, BOOL, FLOATS, FP16, INT32, Array
from kernelproof.specs import common_axes, faults, kinds, promises, sequences
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.faults import fp32, nearest
from kernelproof.specs.operand import OMITTED, Operand, given, read, updated, values_given
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing, flag

_BUGS = (
    *("reverses the taps", "keeps the outputs as its state", "runs on from the last sequence"),
    *("does not update the state", "takes padding for the last slot", "ignores pad_slot_id"),
)


@dataclass
class _Call:
    """Either op's arguments. `x` is [tokens, channels], and the arrays may hold bits or numbers."""

    x: Array
    taps: int
    states: Any
    starts: Any
    count: int
    slots: Any
    has_history: Any
    accepted: Any = None

    def inputs(self, way: str = "") -> Iterator[tuple[slice, Array]]:
        """Each sequence's place and its inputs, after its history. It updates the states."""
        past = self.taps - 1
        for n, run in enumerate(sequences.runs(self.starts, self.count, len(self.x))):
            slot = n if self.slots is None else self.slots[n]
            is_padding = slot < 0 and way != "takes padding for the last slot"
            first = 0 if self.accepted is None else self.accepted[n] - 1
            if is_padding or run.start >= run.stop:
                continue
            history = np.zeros((past, self.x.shape[1]), self.x.dtype)
            if self.states is not None and slot >= len(self.states):
                continue
            if self.has_history is True or (self.has_history is not None and self.has_history[n]):
                history = self.states[slot, :, first : first + past].T
            if way == "runs on from the last sequence" and run.start >= past:
                history = self.x[run.start - past : run.start]
            inputs = np.concatenate([history, self.x[run]])
            if self.states is not None and way != "does not update the state":
                kept = inputs[len(inputs) - past if self.accepted is None else 1 :]
                kept = kept[: self.states.shape[2]].T
                self.states[slot, :, : kept.shape[1]] = kept
            yield run, inputs


def _windows(inputs: Array, taps: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(inputs, taps, 0)


class _Convolution(Tabled):
    returns = ("result",)
    shape_axes = ("longest", "width")
    variants = ("one rounding", "rounds before the silu", "rounds each product")
    other_defaults = {"spare": 0, "has_slots": True, "margin": 0}  # noqa: RUF012
    bugs: tuple[str, ...] = _BUGS
    state_name: str
    longest: Mapping[str, range]

    def axes(self) -> list[Axis]:
        widths = {"": range(16, 129, 8), "wide": range(520, 700, 8)}
        lengths = {"": "equal", "one-sequence": "one", "ragged": "ragged", "many-sequences": "many"}
        return [
            common_axes.dtypes("x"),
            Axis("longest", self.longest, lambda longest, width: longest[-1] * width[-1] < 90_000),
            common_axes.sizes("width", widths, "weight", 0),
            Axis(
                "tail",
                {"": 0, "tail": range(1, 8)},
                fault=faults.stopping("weight", 0, lambda c: c // 8 * 8),
            ),
            Axis("lengths", lengths | {"empty-sequences": "with-empty"}),
            Axis("taps", {"": 4, "width-2": 2, "width-3": 3}),
            flag("bias", "bias", fixing("bias", None)),
            Axis("silu", {"": True, "no-activation": False}, fault=faults.ignoring("activation")),
            Axis("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
            flag(
                *("padding", "padding", self.planting("takes padding for the last slot")),
                allowed=lambda padding, lengths: not padding or lengths != "one",
            ),
            Axis("is_channel_last", {"": False, "channel-last-state": True}),
            common_axes.layout("weight"),
        ]

    def cases(self) -> Iterator[Case]:
        most = max(band[-1] for band in self.longest.values())
        for dtype in FLOATS:
            yield self.case("plain", dtype, (min(most, 9), 77), *[SETTINGS] * (dtype == BF16))
            yield self.case("non-finite", dtype, (min(most, 19), 40), "nan", HARDENING, data="nan")
        some = (min(most, 9), 40)
        yield self.case("slices", BF16, some, "strides", margin=24)
        yield self.case("own-pad-slot", BF16, some, "indices", padding="own")
        yield self.case("no-slots", BF16, some, "indices", has_slots=False)
        yield self.case("swish", BF16, some, "range", silu="swish", bias=True, data="large")
        yield self.case("width-1", BF16, (1, 40), "edges", HARDENING, taps=1)
        yield self.case("no-tokens", BF16, (0, 64), "empty")
        yield self.case("past-the-pool", BF16, (1, 64), "indices", HARDENING, refusal=IndexError)

    def promise_of(self, case: Case) -> promises.Promise | None:
        return promises.ZEROED_PADDING if self.options(case).padding else super().promise_of(case)

    def arrays(self, case: Case, rng: np.random.Generator, spare: int = 0) -> Arguments:
        o, (longest, channels) = self.options(case), case.shape
        lengths = sequences.LENGTHS[o.lengths](longest) if longest else [0]
        x = kinds.normal(rng, (sum(lengths), channels))
        if o.data == "nan":
            kinds.plant_non_finite(rng, x)
        pool = (len(lengths) + 2, channels, o.taps - 1 + spare + o.spare)
        states = updated(case.dtype, kinds.normal(rng, pool))
        states.gap = o.gap
        if o.is_channel_last:
            states.strides = (states.steps[0], 1, channels)
        elif o.margin:  # as where layers share a page
            states.strides = (states.steps[0] + o.margin, *states.steps[1:])
        slots = sequences.slots_in(states, rng, (len(lengths),))
        slots[1:2] = -1 if o.padding is True else states.shape[0] if case.refusal else slots[1:2]
        states.bits = states.bits if o.has_slots else states.bits[: len(lengths)]
        bias = kinds.factors(rng, (channels,)) * (100 if o.data == "large" else 1) if o.bias else 0
        return {
            "x": read(case.dtype, x),
            "weight": read(case.dtype, kinds.factors(rng, (channels, o.taps)) / 2),
            "bias": read(case.dtype, bias) if o.bias else None,
            "states": states,
            "starts": read(INT32, np.r_[0, np.cumsum(lengths)]),
            "slots": read(INT32, slots) if o.has_slots else OMITTED,
            "activation": OMITTED if o.silu is True else o.silu or None,
            "pad_slot_id": int(slots[1]) if o.padding == "own" else OMITTED,
        }

    def due(self, case: Case, arguments: Arguments, call: _Call, got: Array) -> dict[str, Any]:
        """The result is [tokens, channels]."""
        dtype, states = arguments["x"].dtype, given(arguments, self.state_name)
        if states and call.slots is not None:
            is_padding = call.slots == given(arguments, "pad_slot_id", -1)
            call.slots = states.in_bits(np.where(is_padding, -1, call.slots))
        weight, bias = Approx(arguments["weight"].values), given(arguments, "bias")
        value, error, is_padding = *np.zeros((2, *call.x.shape)), np.ones(len(call.x), bool)
        for run, inputs in call.inputs():
            terms: Any = Approx(_windows(dtype.decode(inputs), call.taps)) * weight
            y = terms.rounded(dtype).sum(-1)  # vLLM's kernel multiplies in the dtype
            y = y + Approx(bias.values) if bias else y
            if arguments.get("activation", OMITTED) is not None:
                y = y.rounded(dtype) * sigmoid(y.rounded(dtype))
            value[run], error[run], is_padding[run] = y.value, y.error, False
        if not case.is_strict and got.shape == value.shape:
            value[is_padding] = got[is_padding]
        result = Approx(value).stored(dtype, rows_round_alike=False)
        result.bound, result.bias_scale = after_rounding(value, error, dtype), None
        return {"result": result} | ({self.state_name: Exact(dtype, call.states)} if states else {})


def _convolve(call: _Call, weight: Array, bias: Any, activation: Any, pad: int, way: str) -> Array:
    if call.slots is not None and way != "ignores pad_slot_id":
        call.slots = np.where(call.slots == pad, -1, call.slots)
    out, weight = np.zeros(call.x.shape, call.x.dtype), fp32(weight)
    if call.slots is not None and (call.slots >= len(call.states)).any():
        raise IndexError("a slot is out of range")
    for run, inputs in call.inputs(way):
        terms = _windows(fp32(inputs), call.taps) * (
            weight[:, ::-1] if way == "reverses the taps" else weight
        )
        y = (nearest(terms, out.dtype) if way == "rounds each product" else terms).sum(-1)
        y = y if bias is None else y + fp32(bias)
        y = nearest(y, out.dtype) if way == "rounds before the silu" else y
        out[run] = y / (1 + np.exp(-y)) if activation else y
    if way == "keeps the outputs as its state":
        call.x = out
        list(call.inputs())
    return out


class CausalConv1dFn(_Convolution):
    op, state_name = "causal_conv1d_fn", "conv_states"
    bugs = (*_BUGS, "always reads the state")
    longest = {"": range(5, 40), "short": range(1, 3), "long": range(65, 125)}  # noqa: RUF012

    def axes(self) -> list[Axis]:
        histories = {"": "some", "no-history": "none", "no-states": ""}
        return [
            *super().axes(),
            Axis(
                *("history", histories),
                allowed=lambda history, padding, gap: history or not (padding or gap),
                fault={"no-history": self.planting("always reads the state")},
            ),
            Axis("is_token_last", {"": False, "token-last": True}, hardening=("token-last",)),
        ]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        for length in (1025, 1026, 2060):
            yield self.case(f"length-{length}", BF16, (length, 16), "edges", lengths="one")
        yield self.case(
            "many-tokens", FP16, (kinds.GRID_LIMIT * 65, 1), "grid", suites=FULL, lengths="one"
        )

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, arrays = self.options(case), self.arrays(case, rng)
        x: Operand = arrays["x"]
        x.bits = x.bits.T
        x.strides = None if o.is_token_last else (1, max(x.shape[0], 1) + o.margin)
        has_history = read(BOOL, np.arange(len(arrays["starts"].bits) - 1) % 3 != 2)
        return {
            **{name: arrays[name] for name in ("x", "weight", "bias")},
            "conv_states": arrays["states"] if o.history else None,
            "query_start_loc": arrays["starts"],
            "cache_indices": arrays["slots"] if o.history else OMITTED,
            "has_initial_state": has_history if o.history == "some" else OMITTED,
            **{name: arrays[name] for name in ("activation", "pad_slot_id")},
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        states = given(arguments, "conv_states")
        call = _Call(
            *(arguments["x"].bits.T, arguments["weight"].shape[1], states and states.bits.copy()),
            *(
                values_given(arguments, "query_start_loc"),
                1,
                values_given(arguments, "cache_indices"),
            ),
            values_given(arguments, "has_initial_state"),
        )
        due = self.due(case, arguments, call, results["result"].values.T)
        due["result"].value, due["result"].bound = due["result"].value.T, due["result"].bound.T
        return due

    def kernel(self, way: str) -> Kernel:
        def call(
            x: Array,
            weight: Array,
            bias: Array | None,
            conv_states: Array | None,
            query_start_loc: Array | None,
            cache_indices: Array | None = None,
            has_initial_state: Any = None,
            activation: str | None = "silu",
            pad_slot_id: int = -1,
        ) -> Array:
            if way == "always reads the state" and conv_states is not None:
                has_initial_state = True
            given = conv_states, query_start_loc, 1, cache_indices, has_initial_state
            call = _Call(x.T, weight.shape[1], *given)
            return _convolve(call, weight, bias, activation, pad_slot_id, way).T

        return call


class CausalConv1dUpdate(_Convolution):
    op, state_name = "causal_conv1d_update", "conv_state"
    bugs = (*_BUGS, "resumes one token late")
    longest = {"": range(1, 2), "several-tokens": range(2, 6)}  # noqa: RUF012

    def axes(self) -> list[Axis]:
        speculating = flag(
            *("speculates", "speculative", faults.ignoring("num_accepted_tokens")),
            allowed=lambda speculates, longest: not speculates or longest.start > 1,
        )
        return [*super().axes(), speculating]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case("longer-state", BF16, (1, 40), "edges", spare=2)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, longest = self.options(case), case.shape[0]
        arrays = self.arrays(case, rng, spare=max(longest - 1, 0) * o.speculates)
        is_third = np.arange(len(arrays["starts"].bits) - 1) % 4 == 2
        accepted = np.where(is_third, (longest + 1) // 2, longest)
        is_packed = longest != 1 or o.lengths == "with-empty"
        arrays["x"].strides = (case.shape[1] + o.margin, 1) if o.margin else None
        return {
            "x": arrays["x"],
            "conv_state": arrays["states"],
            **{name: arrays[name] for name in ("weight", "activation", "bias")},
            "conv_state_indices": arrays["slots"],
            "num_accepted_tokens": read(INT32, accepted) if o.speculates else OMITTED,
            "query_start_loc": arrays["starts"] if is_packed else OMITTED,
            "max_query_len": longest if is_packed else OMITTED,
            "pad_slot_id": arrays["pad_slot_id"],
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x = arguments["x"].bits
        call = _Call(
            *(x, arguments["weight"].shape[1], arguments["conv_state"].bits.copy()),
            *(values_given(arguments, "query_start_loc"), len(x)),
            *(values_given(arguments, "conv_state_indices"), True),
            values_given(arguments, "num_accepted_tokens"),
        )
        return self.due(case, arguments, call, results["result"].values)

    def kernel(self, way: str) -> Kernel:
        def call(
            x: Array,
            conv_state: Array,
            weight: Array,
            activation: str | None = "silu",
            bias: Array | None = None,
            conv_state_indices: Array | None = None,
            num_accepted_tokens: Array | None = None,
            query_start_loc: Array | None = None,
            max_query_len: int = -1,
            pad_slot_id: int = -1,
        ) -> Array:
            accepted = num_accepted_tokens
            if accepted is not None and way == "resumes one token late":
                accepted = np.minimum(accepted + 1, accepted.max())
            given = conv_state, query_start_loc, len(x), conv_state_indices, True, accepted
            call = _Call(x, weight.shape[1], *given)
            return _convolve(call, weight, bias, activation, pad_slot_id, way)

        return call
