"""Norms in fp32, right and wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.faults import Rounding, fp32, nearest, truncated, unrounded
from kernelproof.specs.spec import Kernel, Mutants


@dataclass(frozen=True)
class Norm:
    """The right algorithm, with each step open to replacement."""

    total: Callable[[Array, Any], Array] = lambda x, dtype: faults.pairwise_sum(x * x)
    count: Callable[[int], int] = lambda width: width
    root: Callable[[Array, float], Array] = lambda mean, eps: np.sqrt(mean + np.float32(eps))
    weight: Callable[[Array], Array] = fp32
    round_normal: Rounding = nearest
    round_result: Rounding = nearest
    round_sum: Rounding = nearest
    normalises_unrounded_sum: bool = False
    rounds_factor: bool = False
    stores_residual: bool = True

    def _normalise(self, x: Array, weight: Array, eps: float) -> Array:
        mean = self.total(x, weight.dtype) / np.float32(self.count(x.shape[-1]))
        factor = 1 / self.root(mean, eps)
        if self.rounds_factor and weight.dtype.name == "bfloat16":  # fp16 lacks the range
            factor = nearest(factor, weight.dtype)
        normal = self.round_normal(x * factor, weight.dtype)
        return self.round_result(normal * self.weight(weight), weight.dtype)

    def plain(self, output: Array, input: Array, weight: Array, eps: float = 1e-6) -> None:
        output[...] = self._normalise(fp32(input), weight, eps)

    def fused(self, input: Array, residual: Array, weight: Array, epsilon: float = 1e-6) -> None:
        exact = fp32(input) + fp32(residual)
        rounded = self.round_sum(exact, input.dtype)
        if self.stores_residual:
            residual[...] = rounded
        source = exact if self.normalises_unrounded_sum else rounded
        input[...] = self._normalise(source, weight, epsilon)


def _shortened(x: Array) -> Array:
    """As an estimate of the root is, without its Newton step."""
    return (x.view(np.uint32) & np.uint32(0xFFFFF000)).view(np.float32)


def _truncating_bf16(values: Array, dtype: Any) -> Array:
    return (truncated if dtype.name == "bfloat16" else nearest)(values, dtype)


_RIGHT = Norm()
_BUGS = {
    "ignores the weight": Norm(weight=lambda w: np.ones(w.shape, np.float32)),
    "ignores eps": Norm(root=lambda mean, eps: np.sqrt(mean)),
    "eps outside the root": Norm(root=lambda mean, eps: np.sqrt(mean) + np.float32(eps)),
    "eps fixed at 1e-6": Norm(root=lambda mean, eps: np.sqrt(mean + np.float32(1e-6))),
    "divides by width - 1": Norm(count=lambda width: max(width - 1, 1)),
    "divides wide rows by width + 1": Norm(count=lambda width: width + (width >= 4096)),
    "counts the padding to 8": Norm(count=lambda width: -(-width // 8) * 8),
    "drops the last square": Norm(total=lambda x, _: faults.pairwise_sum(np.square(x[..., :-1]))),
    "subtracts the mean": Norm(total=lambda x, _: x.var(-1, keepdims=True) * x.shape[-1]),
    "16-bit accumulators": Norm(total=lambda x, dtype: faults.sum_in(dtype, x * x, lanes=32)),
    "16-bit squares": Norm(total=lambda x, dtype: faults.pairwise_sum(nearest(x * x, dtype))),
    "truncates the result": Norm(round_result=truncated),
    "truncates the normalised row": Norm(round_normal=truncated),
    "passes through fp16": Norm(round_normal=faults.through_fp16),
    "eps as a floor": Norm(root=lambda mean, eps: np.sqrt(np.maximum(mean, np.float32(eps)))),
    "eps of at least 1e-8": Norm(
        root=lambda mean, eps: np.sqrt(mean + np.float32(eps and max(eps, 1e-8)))
    ),
    "16-bit sum of squares": Norm(
        total=lambda x, dtype: nearest(faults.pairwise_sum(x * x), dtype)
    ),
    "a root of 12 bits": Norm(root=lambda mean, eps: _shortened(np.sqrt(mean + np.float32(eps)))),
    "adds 1 to the weight": Norm(weight=lambda w: fp32(w) + 1),
    "flushes subnormal results": Norm(round_result=faults.flushed),
    "saturates": Norm(round_result=faults.saturated),
    "truncates in tails": Norm(round_result=faults.truncated_in_tails),
}
_VARIANTS = {
    "two roundings": _RIGHT,
    "one rounding, serial sum": Norm(
        total=lambda x, _: faults.serial_sum(x * x), round_normal=unrounded
    ),
    "rounds its factor in place of the row": Norm(rounds_factor=True, round_normal=unrounded),
    "float64 sum": Norm(total=lambda x, _: fp32(faults.pairwise_sum(np.square(x, dtype=float)))),
}


def _mutants(form: Callable[[Norm], Kernel], bugs: dict[str, Kernel], **variants: Norm) -> Mutants:
    right, wrong_count = form(_RIGHT), form(_BUGS["counts the padding to 8"])
    truncating = form(Norm(round_normal=unrounded, round_result=_truncating_bf16))
    return Mutants(
        {
            **{name: form(norm) for name, norm in _BUGS.items()},
            **faults.of_rows(right),
            "wrong for widths 129 to 255": faults.in_band(right, wrong_count, -1, 129, 255),
            "wrong for 9 to 16 rows": faults.in_band(
                right, form(_BUGS["divides by width - 1"]), 0, 9, 16
            ),
            "truncates in wide rows": faults.in_band(right, truncating, -1, 2048, 8192),
            "truncates when decoding": faults.in_band(right, truncating, 0, 1, 4),
            "keeps the last call's weight": faults.caching(right, 2),
            **bugs,
        },
        {name: form(norm) for name, norm in {**_VARIANTS, **variants}.items()},
    )


def of_rms_norm() -> Mutants:
    return _mutants(
        lambda norm: norm.plain, {"overwrites its input": faults.clobbering(_RIGHT.plain, 1)}
    )


def of_fused_add_rms_norm() -> Mutants:
    bugs: dict[str, Kernel] = {
        "does not store the residual": replace(_RIGHT, stores_residual=False).fused,
        "truncates the residual": replace(_RIGHT, round_sum=truncated).fused,
        "rounds the residual's ties away": replace(_RIGHT, round_sum=faults.ties_away).fused,
    }
    unrounded_sum = {"normalises the unrounded sum": Norm(normalises_unrounded_sum=True)}
    return _mutants(lambda norm: norm.fused, bugs, **unrounded_sum)
