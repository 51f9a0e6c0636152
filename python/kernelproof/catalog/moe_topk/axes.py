"""The axes of top-k routing."""

from kernelproof.numerics.formats import FP32
from kernelproof.specs import common_axes, faults
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import Case
from kernelproof.specs.operand import OMITTED
from kernelproof.specs.spec import Spec

_EXPERTS = {
    "": range(12, 33),
    "tens-of-experts": range(40, 129),
    "hundreds-of-experts": range(140, 513),
    "most-experts": range(520, 1025),
}
_CHOICES = {"": range(2, 9), "top-1": range(1, 2), "many-choices": range(9, 33)}
_TOKENS = {"": range(6, 17), "one-token": range(1, 2), "hundreds-of-tokens": range(513, 545)}
_SCORINGS = {
    "": (OMITTED, False),
    "softmax-bias": ("softmax", True),
    "sigmoid": ("sigmoid", False),
    "sigmoid-bias": ("sigmoid", True),
}
_DATA = {
    "": None,
    "large-logits": "wide",
    "negative-logits": "negative",
    "small-scores": "small",
    "underflow": "underflow",
    "ties": "ties",
}


def _weights_vary(topk: range, renormalize: object) -> bool:
    return topk.start > 1 or not renormalize


AXES = (
    common_axes.dtypes("gating_output", matters=_weights_vary),
    common_axes.sizes("experts", _EXPERTS, "gating_output", -1),
    Axis(
        *("topk", _CHOICES, lambda topk, experts: topk[-1] <= experts.start),
        fault={"many-choices": faults.editing("topk", lambda _: 8)},
    ),
    Axis(
        "is_power",
        {"": False, "power-of-two": True},
        lambda is_power, experts: not is_power or experts.start < 512,
    ),
    common_axes.sizes(
        *("tokens", _TOKENS, "gating_output", 0),
        lambda tokens, experts: tokens[-1] * experts[-1] < 300_000,
    ),
    Axis(
        *("scoring", _SCORINGS),
        matters=lambda scoring, topk, renormalize: scoring[1] or _weights_vary(topk, renormalize),
        fault={
            "softmax-bias": faults.ignoring("correction_bias"),
            "sigmoid": faults.ignoring("scoring_func"),
            "sigmoid-bias": faults.ignoring("correction_bias"),
        },
    ),
    Axis("renormalize", {"": OMITTED, "raw": False}, fault=faults.ignoring("renormalize")),
    Axis(
        *("narrow_bias", {"": False, "16-bit-bias": True}),
        allowed=lambda narrow_bias, scoring: not narrow_bias or scoring[1],
        fault=faults.editing("correction_bias", lambda bias: -bias),
    ),
    common_axes.layout("gating_output", lambda tokens: tokens.start > 1),
    Axis(
        *("data", _DATA),
        # Without a bias, a softmax's greatest score is chosen, and that cannot underflow.
        allowed=lambda data, scoring: data != "underflow" or scoring[0] is not OMITTED,
        hardening=("ties",),
        blunt=tuple(filter(None, _DATA)),
    ),
)


def case_at(spec: Spec, point: Point) -> Case:
    scoring, has_bias = point["scoring"]
    params = {name: point[name] for name in ("topk", "renormalize", "data")}
    params |= {} if scoring is OMITTED else {"scoring": scoring}
    params |= (
        {"bias": common_axes.in_16_bits(point) if point["narrow_bias"] else FP32}
        if has_bias
        else {}
    )
    experts = 1 << (point["experts"] - 1).bit_length() if point["is_power"] else point["experts"]
    shape, tags = (point["tokens"], experts), ["ties"] * (point["data"] == "ties")
    return spec.case(
        "", point["dtype"], shape, *tags, layouts=common_axes.layouts_at(point), **params
    )
