"""Ops that choose among kernels by a call's alignment or size."""

from dataclasses import replace

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import BF16, FP32, INT32
from kernelproof.row import Status
from kernelproof.specs.operand import Operand
from kernelproof.verify.trial import run_trial
from kernelproof.verify.trial.rig import NAN_POISON, Rig, fetched
from soak import sample_and_whole, sample_of

pytestmark = pytest.mark.parametrize("target", gpu_targets())

WITH_PACKED_ACCESS = (
    *("gemma_rms_norm", "gemma_fused_add_rms_norm", "gated_layer_norm", "fused_qk_norm_rope"),
    *("rms_norm_static_fp8_quant", "fused_add_rms_norm_static_fp8_quant", "mrope"),
    *("fp8_scaled_quantize", "dynamic_per_token_scaled_fp8_quant", "per_token_group_quant_fp8"),
    *("reshape_and_cache_flash", "concat_and_cache_mla", "causal_conv1d_fn"),
    "causal_conv1d_update",
)


def results_of(k, spec, arguments):
    with Rig(k.gpu, arguments) as rig:
        attempt = rig.attempt(k.functions[spec.op], NAN_POISON)
        faults = attempt.error, attempt.findings, attempt.damage
        assert faults == (None, [], []), (spec.op, faults)
        found = attempt.outputs | fetched(spec.returns_of(arguments), attempt.returned, k.gpu.fetch)
    return {name: result.bits.tobytes() for name, result in found.items()}


def packed_cases(spec):
    """The suite prefers odd widths, which take the kernel for any call."""
    for case in spec.cases():
        is_small = 0 < np.prod(case.shape) < 50_000 and not {"offsets", "grid"} & set(case.tags)
        if is_small and not case.setting and "hardening" not in case.tags:
            *others, width = case.shape
            if spec.op == "concat_and_cache_mla":  # it has two widths
                others[1] *= 16
            dtype = BF16 if case.dtype == FP32 else case.dtype
            step = 32 * case.params.get("groups", 1) if spec.op == "gated_layer_norm" else 32
            yield replace(case, dtype=dtype, shape=(*others, -(-width // step) * step))


def faults_of_packed_calls(k, count):
    faults = []
    for spec in (all_specs()[op] for op in WITH_PACKED_ACCESS):
        cases, left = list(packed_cases(spec)), count
        for case in sample_of(cases, len(cases)):
            arguments = spec.arguments(case, 0)
            k.gpu.take_launches()
            results = results_of(k, spec, arguments)
            if not any("PackedAccess" in it.kernel for it in k.gpu.take_launches()):
                continue
            operands = [it for it in arguments.values() if isinstance(it, Operand)]
            moved = {it: replace(it, offset=it.offset + 1) for it in operands}
            shifted = {n: moved[v] if isinstance(v, Operand) else v for n, v in arguments.items()}
            if results != results_of(k, spec, shifted):
                faults.append((case.name, "other bits at another address"))
            if (verdict := run_trial(spec, case, k.impl)).status is not Status.GREEN:
                faults.append((case.name, verdict.detail))
            if not (left := left - 1):
                break
        if left == count:
            faults.append((spec.op, "no call was packed"))
    return faults


@sample_and_whole("count", 6, 1000)
def test_packed_rows_are_right_and_give_the_bits_of_any_others(target, count):
    assert simulate(target, faults_of_packed_calls, count) == []


def sample_alone_and_among_many(k, dtype):
    """A few rows are cut into parts, and 512 are not. The rest of those have nothing to draw."""
    rng, rows, width = np.random.default_rng(0), 5, 9001
    logits = np.full((512, width), -np.inf)
    logits[: rows - 1] = 3 * rng.standard_normal((rows - 1, width))
    options = [
        (FP32, [0.7, 1, 0, 2, 1]),
        (INT32, [50, 0, 9, 3000, 5]),
        (FP32, [0.9, 0.5, 1, 0.99, 0.9]),
    ]
    uniforms, found = rng.random(512), []
    for count in (rows, 512):
        given = [
            k.array(kind, np.pad(values, (0, count - rows), constant_values=1))
            for kind, values in options
        ]
        values = k.array(dtype, logits[:count])
        ids = k.call("top_k_top_p_sample", values, *given, k.array(FP32, uniforms[:count]))
        k.call("apply_top_k_top_p", values, *given)
        found.append((k.bits(ids)[:rows], k.bits(values)[:rows]))
    return found


@pytest.mark.parametrize("dtype", [BF16, pytest.param(FP32, marks=pytest.mark.soak)])
def test_a_row_is_sampled_alike_in_any_batch(target, dtype):
    alone, among_many = simulate(target, sample_alone_and_among_many, dtype)
    for found, due in zip(alone, among_many, strict=True):
        np.testing.assert_array_equal(found, due)
    kept = np.isfinite(dtype.decode(alone[1]))
    assert kept[np.arange(4), alone[0][:4]].all() and 1 < kept[0].sum() < 50


def failed_products(k):
    experts, grouped = all_specs()["fused_experts"], all_specs()["group_gemm"]
    cases = [
        experts.case(f"sliced-{form}", BF16, (3, 640, 128), form=form, topk=2, experts=4)
        for form in ("plain", "block", "mxfp4")
    ]
    cases.append(grouped.case("more-groups-than-threads", BF16, (40, 8, 32), experts=700))
    verdicts = {case.name: run_trial(all_specs()[case.op], case, k.impl) for case in cases}
    return [(name, v.detail) for name, v in verdicts.items() if v.status is not Status.GREEN]


def test_products_in_slices_of_k_and_of_many_groups(target):
    assert simulate(target, failed_products) == []
