"""Gated activations in fp32, right and wrong."""

from collections.abc import Callable, Mapping

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.numerics.rules import erfc
from kernelproof.specs import faults
from kernelproof.specs.faults import Rounding, fast_exp, fp32, nearest, truncated, unrounded
from kernelproof.specs.spec import Kernel, Mutants

Function = Callable[[Array], Array]


def _cubic(x: Array, coefficient: float = 0.044715) -> Array:
    z: Array = np.float32(0.7978845608028654) * (x + np.float32(coefficient) * x * x * x)
    return z


def _erf(x: Array) -> Array:
    return fp32(erfc(-x) - 1)


def _polynomial_erf(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.26, which many kernels use."""
    t = 1 / (1 + np.float32(0.3275911) * np.abs(x))
    series = np.zeros_like(x)
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + np.float32(coefficient)) * t
    erf: Array = np.sign(x) * (1 - series * fast_exp(-x * x))
    return erf


_RIGHT: dict[str, Function] = {
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + _erf(x * np.float32(0.5**0.5))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(_cubic(x))),
}
_ALSO_RIGHT: dict[str, Function] = {
    "silu": lambda x: x * (1 / (1 + fast_exp(-x))),
    "gelu": lambda x: x / 2 * (1 + _polynomial_erf(x * np.float32(0.5**0.5))),
    "gelu_tanh": lambda x: x / (1 + fast_exp(-2 * _cubic(x))),
}
_WRONG: dict[str, dict[str, Function]] = {
    "silu": {
        "overflows as exp(x) / (1 + exp(x))": lambda x: x * (np.exp(x) / (1 + np.exp(x))),
        "clamps the exponent at 10": lambda x: x / (1 + np.exp(np.minimum(-x, 10))),
        "log2(e) to four digits": lambda x: x / (1 + np.exp2(x * np.float32(-1.443))),
    },
    "gelu": {
        "tanh for erf": _RIGHT["gelu_tanh"],
        "the sigmoid approximation": lambda x: x / (1 + np.exp(np.float32(-1.702) * x)),
        "is 0 below -4": lambda x: np.where(x < -4, 0 * x, _RIGHT["gelu"](x)),
    },
    "gelu_tanh": {
        "erf for tanh": _RIGHT["gelu"],
        "divides infinities": lambda x: x * (np.exp(2 * _cubic(x)) / (1 + np.exp(2 * _cubic(x)))),
        "0.0447 for 0.044715": lambda x: x / 2 * (1 + np.tanh(_cubic(x, 0.0447))),
    },
}


def _kernel(
    activate: Function,
    round_active: Rounding = nearest,
    round_result: Rounding = nearest,
    halves: Callable[[Array], list[Array]] = lambda x: np.split(x, 2, -1),
) -> Kernel:
    def call(out: Array, input: Array) -> None:
        gate, up = halves(fp32(input))
        out[...] = round_result(round_active(activate(gate), out.dtype) * up, out.dtype)

    return call


def _with_up_clamped(x: Array) -> list[Array]:
    gate, up = np.split(x, 2, -1)
    return [gate, np.where(np.isinf(up), up, up.clip(-7, 7))]


def of_gated(mode: str) -> Mutants:
    activate = _RIGHT[mode]
    right = _kernel(activate)
    skipping = faults.skipping_last_column(right)
    bugs = {
        **{name: _kernel(wrong) for name, wrong in _WRONG[mode].items()},
        "swaps gate and up": _kernel(activate, halves=lambda x: np.split(x, 2, -1)[::-1]),
        "truncates the result": _kernel(activate, round_result=truncated),
        "truncates the activation": _kernel(activate, round_active=truncated),
        "passes through fp16": _kernel(activate, round_active=faults.through_fp16),
        "clamps up at 7": _kernel(activate, halves=_with_up_clamped),
        "flushes subnormal results": _kernel(activate, round_result=faults.flushed),
        "truncates in tails": _kernel(activate, round_result=faults.truncated_in_tails),
        **faults.of_rows(right),
        "skips it for widths above 1024": faults.in_band(right, skipping, -1, 1025, 10**9),
        "overwrites its input": faults.clobbering(right, 1),
        "keeps the last call's input": faults.caching(right, 1),
    }
    other_form = _kernel(_ALSO_RIGHT[mode], round_active=unrounded)
    return Mutants(bugs, {"two roundings": right, "one rounding, another form": other_form})


def _by_mode(functions: Mapping[str, Function], **roundings: Rounding) -> Kernel:
    def call(out: Array, input: Array, act_mode: str) -> None:
        activate = functions.get(act_mode) or functions["gelu_tanh"]
        _kernel(activate, **roundings)(out, input)  # type: ignore[arg-type]

    return call


def of_act_and_mul() -> Mutants:
    right = _by_mode(_RIGHT)
    bugs = {
        "is always silu": _by_mode(dict.fromkeys(_RIGHT, _RIGHT["silu"])),
        "takes gelu for gelu_tanh": _by_mode({**_RIGHT, "gelu": _RIGHT["gelu_tanh"]}),
        "takes gelu_pytorch_tanh for gelu": _by_mode(
            {**_RIGHT, "gelu_pytorch_tanh": _RIGHT["gelu"]}
        ),
        "truncates the result": _by_mode(_RIGHT, round_result=truncated),
        "skips the tail's last element": faults.skipping_last_column(right),
        "ignores strides": faults.reading_contiguously(1)(right),
    }
    other_form = _by_mode(_ALSO_RIGHT, round_active=unrounded)
    return Mutants(bugs, {"two roundings": right, "one rounding, another form": other_form})
