"""The scripts that come with kernels of this kind: one shape, normal data, a fixed tolerance.

`kernelproof mutants` shows what they would have caught. No verdict depends on them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.numerics.formats import FP16, FP32, INT32, Array, DType
from kernelproof.specs.case import Case
from kernelproof.specs.operand import operands_of
from kernelproof.specs.spec import Arguments, Spec

Outputs = dict[str, tuple[Array, Array]]  # what the kernel gave, and the reference
Rule = Callable[[Outputs, Arguments], bool]


@dataclass(frozen=True)
class SmokeTest:
    shape: tuple[int, ...]
    passes: Rule
    normal: tuple[str, ...] = ()  # the arguments that hold normal data, times `scale`
    params: Mapping[str, Any] = field(default_factory=dict)
    scale: float = 1
    dtype: DType = FP16

    def call(self, spec: Spec, seed: int) -> tuple[Case, Arguments]:
        case, rng = (
            spec.case("smoke", self.dtype, self.shape, **self.params),
            np.random.default_rng(seed),
        )
        arguments = spec.arguments(case, seed)
        for name, operand in operands_of(arguments).items():
            if name in self.normal:
                operand.bits = operand.dtype.encode(rng.standard_normal(operand.shape) * self.scale)
            elif name == "weight":
                operand.bits = operand.dtype.encode(np.ones(operand.shape))
        return case, arguments


def _within(tolerance: float, output: str) -> Rule:
    return lambda outputs, _: bool(np.abs(np.subtract(*outputs[output])).max() < tolerance)


def _changed(outputs: Outputs, arguments: Arguments) -> bool:
    return all(np.abs(got - arguments[name].values).sum() > 1 for name, (got, _) in outputs.items())


def _holds_slot_0(outputs: Outputs, _: Arguments) -> bool:
    return np.array_equal(*(cache[0, 0] for cache in outputs["key_cache"]))


def _sum_to_1(outputs: Outputs, _: Arguments) -> bool:
    return bool(np.abs(outputs["weights"][0].sum(-1) - 1).max() < 0.01)


def _counts_all(outputs: Outputs, arguments: Arguments) -> bool:
    return bool(outputs["expert_sizes"][0].sum() == arguments["expert_id"].bits.size)


def _gated(tolerance: float) -> SmokeTest:
    return SmokeTest((4, 128), _within(tolerance, "out"), ("input",))


def _attention(*arrays: str) -> SmokeTest:
    return SmokeTest(
        (1, 64, 4, 64), _within(0.02, "out"), arrays, {"keys": 64, "mask": "causal"}, 0.3
    )


_EPS = {"eps": 1e-6}

SMOKE_TESTS = {
    "rms_norm": SmokeTest((4, 2048), _within(0.01, "output"), ("input",), _EPS),
    "fused_add_rms_norm": SmokeTest((4, 2048), _within(0.01, "input"), ("input", "residual"), _EPS),
    "silu_and_mul": _gated(0.01),
    "gelu_and_mul": _gated(0.05),
    "gelu_tanh_and_mul": _gated(0.05),
    "act_and_mul": _gated(0.01),
    "rotary_embedding": SmokeTest((8, 12, 64), _changed, ("query", "key"), {"flat": True}),
    "reshape_paged_cache": SmokeTest((4, 2, 64), _holds_slot_0),
    "block_copy": SmokeTest((1, 0, 64), lambda outputs, arguments: True),  # it only has to load
    "moe_fused_topk": SmokeTest((8, 64), _sum_to_1, ("gating_output",), dtype=FP32),
    "moe_compute_index": SmokeTest((64,), _counts_all, params={"experts": 64}, dtype=INT32),
    "moe_combine_result": SmokeTest((8, 256), _within(0.1, "result"), ("gemm2",), {"topk": 8}),
    "attention": _attention("q", "k", "v"),
    "paged_attention": _attention("q", "key_cache", "value_cache"),
}
