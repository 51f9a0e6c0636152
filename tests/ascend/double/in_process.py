"""Tests that import the double, which changes torch for good. test_torch_npu.py runs them."""

from dataclasses import replace

import pytest
import torch
import torch_npu  # noqa: F401

from kernelproof import ops, testing
from kernelproof.bench.contest import Contest
from kernelproof.bench.npu import NpuTimer
from kernelproof.bench.results import OURS
from kernelproof.catalog import all_workloads
from kernelproof.device.npu import CANN, Npu, started
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import BF16
from kernelproof.row import Status


def random(*shape, device="npu:1", dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.manual_seed(len(shape))).to(device, dtype)


def reference(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def kernel(x, weight, eps=1e-6):
    ops.rms_norm(out := x.new_empty(x.shape), x, weight, eps)
    return out


def on_another_stream(x, weight):
    with torch.npu.stream(torch.npu.Stream(x.device)):
        return kernel(x, weight)


def past_the_end(x, weight):
    out = kernel(x, weight)
    out.as_strided([1], [1], out.numel()).zero_()
    return out


def test_an_op_runs_on_its_tensors_device_whichever_is_current():
    x, weight = random(4, 80)[:, 1:65], random(64)
    expected = reference(x.cpu(), weight.cpu())
    torch.testing.assert_close(kernel(x, weight).cpu(), expected)
    assert started(CANN).current_device() == torch.npu.current_device() == 0


def test_assert_matches_runs_where_its_arguments_are_and_leaves_the_current_device():
    row = testing.assert_matches(kernel, reference, random(16, 300)[:, 3:259], random(256))
    assert (row.status, row.device.split()[0]) == (Status.GREEN, "npu:1")
    assert torch.npu.current_device() == 0


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (lambda x, weight: kernel(x, weight, 0.1), "DRIFT"),
        (lambda x, weight: torch.empty_like(x), "all NaN"),
        (lambda x, weight: kernel(x, weight).cpu(), "on cpu, expected npu:1"),
        (on_another_stream, "left work on another stream"),
        (past_the_end, "past the end of output"),
    ],
)
def test_assert_matches_fails(wrong, said):
    with pytest.raises(AssertionError, match=said):
        testing.assert_matches(wrong, reference, random(16, 256), random(256))


def test_assert_matches_judges_gradients():
    """On device 0, as autograd knows of no other in a back end that is written in Python."""
    given = [random(*shape, device="npu:0", dtype=torch.float32) for shape in ((4, 64), (64,))]
    testing.assert_matches(reference, reference, *given, grad=True)
    with pytest.raises(AssertionError, match=r"weight\.grad"):
        testing.assert_matches(lambda x, w: reference(x, w.detach()), reference, *given, grad=True)


def test_checks_allow_canns_roundings_and_take_its_limits_as_declining():
    op = "fused_recurrent_gated_delta_rule"
    checks = testing.checks(op, only="/plain/", skip="declined,@")
    rows = testing.assert_passes(getattr(ops, op), checks, device="npu")
    assert {(row.dtype == "bf16", row.status) for row in rows} == {
        *((True, Status.GREEN), (False, Status.REJECTED))
    }


@pytest.mark.parametrize("name", ["fused_gdn_gating/decode/bf16", "rms_norm/decode/bf16"])
def test_bench_skips_whoever_lacks_a_workload(name, monkeypatch):
    def declining(*args, **kwargs):
        del args, kwargs  # so they may be freed while the error is under way
        raise NotImplementedError("not here")

    monkeypatch.setattr(started(CANN), "is_stand_in", False)  # or torch is kept away
    [workload] = [each for each in all_workloads([BF16], 0.01) if each.case.name == name]
    workload = replace(workload, peers={"other": declining})
    device = Npu(started(CANN), 0)
    contest = Contest(workload, NpuTimer(device), {OURS: Impl(device, "hardware", {})}, ["other"])
    [result] = contest.time(0.01)
    assert [entry.status for entry in result.entries.values()] == ["SKIPPED", "SKIPPED"]
