"""Qwen3.5's delta rule: 16 key heads and 32 value heads, of size 128."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Call, Goal, Workload, scaled

_SIZES: dict[str, Any] = {"group": 2, "value_size": 128}


def _transformers(q: Any, k: Any, v: Any, g: Any, beta: Any, **options: Any) -> Call:
    from transformers.models.qwen3_5_moe.modeling_qwen3_5_moe import torch_chunk_gated_delta_rule

    return partial(torch_chunk_gated_delta_rule, q, k, v, g, beta, **options)


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs, heads = all_specs(), scaled(16, scale)
    spec = specs["fused_recurrent_gated_delta_rule"]
    case = spec.case("decode", dtype, (1, heads, 128), lengths="equal", **_SIZES)
    yield Workload(case, 2 * 3 * 2 * heads * 128 * 128 * 4, "copy", Goal(0.7))

    tokens = scaled(512, scale)
    case = specs["chunk_gated_delta_rule"].case("prefill", dtype, (tokens, heads, 128), **_SIZES)
    work = 7 * tokens * 2 * heads * 128 * 128
    yield Workload(case, work, "matmul", Goal(0, 3), {"transformers": _transformers})
