"""These norms in fp32, in the ways that their specs name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.catalog.quantise.reference import to_fp8
from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.faults import fp32, nearest


@dataclass(frozen=True)
class Form:
    way: str

    def _inverse_root(self, x: Array, eps: float, dtype: Any) -> Array:
        total = (faults.serial_sum if self.way == "serial sum" else faults.pairwise_sum)(x * x)
        if self.way == "16-bit accumulators":
            total = faults.sum_in(dtype, x * x, lanes=32)
        count = max(x.shape[-1] - (self.way == "divides by width - 1"), 1)
        return fp32(1 / np.sqrt(total / count + np.float32(eps * (self.way != "ignores eps"))))

    def _step(self, x: Array, dtype: Any) -> Array:
        return nearest(x, dtype) if self.way == "rounds at each step" else x

    def _stored(self, x: Array, dtype: Any) -> Array:
        return (faults.truncated if self.way == "truncates the result" else nearest)(x, dtype)

    def _added(self, input: Array, residual: Array) -> Array:
        exact = fp32(input) + fp32(residual)
        if self.way != "does not store the residual":
            residual[...] = exact
        return exact if self.way == "normalises the unrounded sum" else nearest(exact, input.dtype)

    def gemma(
        self, x: Array, gamma: Array, epsilon: float, rstd_out: Array | None, norm_out: Array
    ) -> None:
        root = self._inverse_root(fp32(x), epsilon, norm_out.dtype)
        weight = fp32(gamma) + (self.way != "forgets the 1")
        if self.way == "forms 1 + weight in 16 bits":
            weight = nearest(weight, norm_out.dtype)
        norm_out[...] = self._stored(fp32(x) * root * weight, norm_out.dtype)
        if rstd_out is not None:
            rstd_out[...] = root

    def gemma_fused(
        self, input: Array, residual: Array, weight: Array, epsilon: float = 1e-6
    ) -> None:
        self.gemma(self._added(input, residual), weight, epsilon, None, input)

    def gated(
        self,
        x: Array,
        weight: Array,
        bias: Array | None,
        eps: float,
        z: Array | None,
        group_size: int = -1,
        norm_before_gate: bool = True,
        is_rms_norm: bool = True,
    ) -> Array:
        gate: Any = 1
        if z is not None:
            gate = (1 if self.way == "gates by the sigmoid" else fp32(z)) / (1 + np.exp(-fp32(z)))
            if self.way == "divides infinities":
                gate = fp32(z) * (np.exp(fp32(z)) / (1 + np.exp(fp32(z))))
        if self.way == "takes any groups for four" and group_size > 0:
            group_size = x.shape[-1] // 4
        is_after = norm_before_gate and self.way != "gates before the norm"
        y = fp32(x) * (1 if is_after else gate)
        y = y.reshape(-1, group_size if group_size > 0 else x.shape[-1])
        y = y if is_rms_norm else y - y.mean(-1, keepdims=True)
        y = self._step(y * self._inverse_root(y, eps, x.dtype), x.dtype).reshape(x.shape)
        y = y * (fp32(weight) + (self.way == "adds 1 to the weight"))
        y = y if bias is None else self._step(y, x.dtype) + fp32(bias)
        if z is not None and is_after:
            y = self._step(y, x.dtype) * self._step(gate, x.dtype)
        return np.asarray(self._stored(y, x.dtype), x.dtype)

    def _quantise(self, out: Array, x: Array, weight: Array, scale: Array, eps: float) -> None:
        dtype = weight.dtype
        y = self._step(x * self._inverse_root(x, eps, dtype), dtype) * fp32(weight)
        out[...] = to_fp8(self._step(y, dtype), scale[0], self.way)

    def quantised(
        self, out: Array, input: Array, weight: Array, scale: Array, epsilon: float = 1e-6
    ) -> None:
        self._quantise(out, fp32(input), weight, scale, epsilon)

    def fused_quantised(
        self,
        out: Array,
        input: Array,
        residual: Array,
        weight: Array,
        scale: Array,
        epsilon: float = 1e-6,
    ) -> None:
        self._quantise(out, self._added(input, residual), weight, scale, epsilon)
