"""What the benchmark's calls of the model ops move on a GPU, by the simulator's counters."""

from collections import namedtuple

import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.catalog import all_specs, all_workloads
from kernelproof.numerics.formats import BF16, DType
from kernelproof.specs.operand import OMITTED, Operand

SECTOR = 32
COUNTERS = "distinct_sectors_read", "sectors_read", "sectors_written", "distinct_sectors_written"
Traffic = namedtuple("Traffic", "fetched asked written left spilled")

# These read each array once, beside small tables that the cache serves.
STREAMING = (
    *("reshape_and_cache_flash", "concat_and_cache_mla", "attention_gate", "swigluoai_and_mul"),
    *("fused_qk_norm_rope", "mrope", "lse_combine", "moe_expand_input", "gemma_rms_norm"),
    *("gemma_fused_add_rms_norm", "gated_layer_norm", "rms_norm_static_fp8_quant"),
    *("fused_add_rms_norm_static_fp8_quant", "static_scaled_fp8_quant"),
    *("dynamic_per_token_scaled_fp8_quant", "per_token_group_quant_fp8", "fp8_scaled_quantize"),
)
AT_THE_LEAST = [
    *(f"{op}/prefill" for op in STREAMING),
    *(f"fused_experts/decode{form}" for form in ("", "-fp8", "-mxfp4")),
    "fused_recurrent_gated_delta_rule/decode",
]
CONVOLUTIONS = "causal_conv1d_update/decode", "causal_conv1d_fn/prefill"
CHUNKED = "chunk_gated_delta_rule/prefill"
SAMPLER, FILTER = "top_k_top_p_sample/decode", "apply_top_k_top_p/decode"
OTHERS = [
    *("fused_gdn_gating/prefill", "grouped_topk/prefill", "group_gemm/prefill"),
    *("fp8_scaled_matmul/prefill", "top_k_top_p_sample/decode-top-p", "random_sample/decode"),
]
NAMES = [*AT_THE_LEAST, *CONVOLUTIONS, CHUNKED, SAMPLER, FILTER, *OTHERS]


def workloads_at(scale):
    return {it.case.name.removesuffix("/bf16"): it for it in all_workloads([BF16], scale)}


WORKLOADS = workloads_at(0.01)
WORKLOADS |= {name: workloads_at(1)[name] for name in (SAMPLER, FILTER)}
WORKLOADS[CHUNKED] = workloads_at(0.15)[CHUNKED]


def on_device(k, value):
    if isinstance(value, Operand):
        return k.array(value.dtype, value.values)
    return k.gpu.dtype_argument(value) if isinstance(value, DType) else value


def measure(k):
    found = {}
    for name in NAMES:
        case = WORKLOADS[name].case
        arguments = all_specs()[case.op].arguments(case, 0).items()
        ran = k.launches(case.op, **{n: on_device(k, v) for n, v in arguments if v is not OMITTED})
        counts = [[getattr(it, counter) for counter in COUNTERS] for it in ran]
        spilled = sum(it.resources().spill_stores + it.resources().stack_bytes for it in ran)
        found[name] = Traffic(*(SECTOR * sum(each) for each in zip(*counts, strict=True)), spilled)
    return found


@pytest.fixture(scope="module", params=gpu_targets())
def measured(request):
    return simulate(request.param, measure)


def test_they_move_no_more_than_they_must(measured):
    moved = {
        n: (measured[n].fetched + measured[n].written) / WORKLOADS[n].work for n in AT_THE_LEAST
    }
    assert {name: ratio for name, ratio in moved.items() if ratio > 1.05} == {}


def test_the_convolution_moves_its_weights_and_states_by_whole_vectors(measured):
    """A thread's 16 bytes are half a sector, whose other half its next instruction takes."""
    traffic, least = measured[CONVOLUTIONS[0]], WORKLOADS[CONVOLUTIONS[0]].work
    assert traffic.fetched <= least
    assert traffic.asked + traffic.written <= 2 * least


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_past_the_cache_the_convolution_moves_the_least(measured, name):
    assert measured[name].fetched + measured[name].left <= 1.05 * WORKLOADS[name].work


def test_the_chunked_rule_keeps_nothing_between_its_chunks_in_memory(measured):
    tokens, key_heads, size = WORKLOADS[CHUNKED].case.shape
    of_tokens, states = tokens * (2 + 2 + 2) * key_heads * size * 2, 2 * 2 * key_heads * size**2 * 4
    assert measured[CHUNKED].fetched + measured[CHUNKED].written <= 1.05 * (of_tokens + states)


def test_top_k_reads_its_row_once(measured):
    row = WORKLOADS[SAMPLER].work
    assert measured[SAMPLER].fetched <= 1.05 * row
    assert measured[FILTER].fetched + measured[FILTER].left <= 1.05 * 2 * row


def test_nothing_spills(measured):
    assert [name for name, traffic in measured.items() if traffic.spilled] == []
