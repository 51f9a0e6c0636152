"""The reference is torch's attention, and the inputs show what random data would hide."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from attention.oracle import attend
from kernelproof.catalog import all_specs
from kernelproof.catalog.attention import outcome, reference
from kernelproof.catalog.attention.mutants.bugs import BUGS
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import BF16, FP16
from kernelproof.row import Status
from kernelproof.specs.operand import OMITTED
from kernelproof.verify.trial import run_trial

SPEC = all_specs()["attention"]
CASES = {case.name: case for case in SPEC.cases()}
MASKED = [case for case in CASES.values() if "masks" in case.tags and "quick" in case.suites]


@pytest.mark.parametrize("case", MASKED, ids=lambda case: case.name)
def test_the_reference_agrees_with_torch(case):
    arguments = SPEC.arguments(case, 0)
    given = {name: value for name, value in arguments.items() if value is not OMITTED}
    expected = SPEC.expect(case, arguments, {})
    q, k, v = (torch.from_numpy(given[name].values) for name in "qkv")
    options = {name: given[name] for name in ("scale", "mask", "window", "prefix") if name in given}
    if "sink" in given:
        options["sink"] = torch.from_numpy(given["sink"].values)
    for b in range(len(q)):
        keys = int(given["kv_lens"].bits[b]) if "kv_lens" in given else k.shape[1]
        out, lse = attend(q[b], k[b, :keys], v[b, :keys], **options)
        np.testing.assert_allclose(expected["out"].value[b], out, rtol=1e-10, atol=1e-12)
        if "lse" in given:
            np.testing.assert_allclose(expected["lse"].value[b], lse, rtol=1e-10)


def test_dropping_any_one_of_16385_keys_leaves_the_bound():
    case = CASES["attention/keys-16385/fp16"]
    arguments = SPEC.arguments(case, 0)
    due = SPEC.expect(case, arguments, {})["out"]
    q, k, v = arguments["q"].values[0, 0], *(arguments[name].values[0, :, 0] for name in "kv")
    weights = torch.from_numpy(q @ k.T / 8).softmax(-1).numpy()[..., None]
    worst = np.zeros(len(k))
    for p, out, bound in zip(weights, due.value[0, 0], due.bound[0, 0], strict=True):
        worst = np.maximum(worst, (np.abs(p * (out - v) / (1 - p)) / bound).max(-1))
    assert worst.min() > 1


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
@pytest.mark.parametrize(
    ("bug", "label"),
    [
        ("16-bit scores", "sharp-decode"),
        ("16-bit scores", "sharp-prefill"),
        ("16-bit scaled q", "sharp-decode"),
        ("16-bit scaled q", "sharp-prefill"),
        ("16-bit sums", "stalling-decode"),
        ("16-bit sums", "stalling-prefill"),
        ("16-bit sums, rounded every 64 keys", "stalling-decode"),
        ("16-bit total", "stalling-decode"),
        ("truncates the weights", "bias-decode"),
        ("truncates the result", "bias"),
        ("truncates the result", "bias-decode"),
    ],
)
def test_lost_precision_shows_in_each_dtype_without_lse(bug, label, dtype):
    case = CASES[f"attention/{label}/{dtype}"]
    impl = Impl(Host(), "hardware", {"attention": BUGS[bug].contiguous})
    verdict = run_trial(SPEC, replace(case, params={**case.params, "lse": False}), impl)
    assert verdict.status is Status.DRIFT


def test_the_reference_holds_a_piece_at_a_time():
    case = SPEC.case("large", FP16, (1, 1500, 1, 8), keys=4000, data="normal")
    _, sequence = next(outcome.contiguous_sequences(SPEC.arguments(case, 0)))
    tracemalloc.start()
    reference.attend(sequence)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * 4000 * 8  # less than the scores alone would take
