"""The xllm modules for Ascend, on the stand-in."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from ascend.modules import attempt, cases_of, impl, row_of, subject
from ascend.tools import ROOT, only, stand_in, verify
from kernelproof.bench.npu import NpuTimer
from kernelproof.catalog import all_specs
from kernelproof.cli import main
from kernelproof.errors import DeclinedError
from kernelproof.numerics.formats import INT64
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import Status
from kernelproof.specs.operand import read
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.trial.rig import NAN_POISON, Rig
from models.configs import saved, without_transformers
from models.test_runs import SMALL


def staged(folder=None):
    return "--backend", "npu", "--prebuilt", folder or stand_in().parent, "--on", "sim"


def first_green(op, *words):
    """One that does some work."""
    cases = (
        case for case in cases_of(op, *words) if math.prod(case.shape) > 8 and not case.refusal
    )
    return next((case for case in cases if row_of(case).status is Status.GREEN), None)


def test_the_manual_lists_the_ops_that_it_has_and_those_that_it_lacks():
    has, _, lacks = (ROOT / "docs/ascend.md").read_text().partition("It lacks")
    for op in all_specs():
        listed = has if op in impl().functions else lacks.partition("\n\n")[0]
        assert f"`{op}`" in listed


def test_each_op_that_it_has_is_green_on_some_case():
    assert [op for op in impl().functions if not first_green(op)] == []


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend950"])
def test_each_form_of_paged_attention_is_green_on_either_chip(chip, monkeypatch):
    monkeypatch.setenv("ACL_STANDIN_CHIP", chip)
    for words in (["latent", "decode"], ["latent", "speculative"], ["sink"], ["window"]):
        assert first_green("paged_attention", *words), words


def test_a_call_past_a_limit_names_it_and_writes_nothing():
    case = cases_of("attention", "/fp32")[-1]
    made, is_untouched = attempt(case)
    assert isinstance(made.error, DeclinedError)
    assert str(made.error.__cause__) == "attention: CANN's attention takes fp16 or bf16"
    assert is_untouched
    row = row_of(case)
    assert (row.status, row.extra["left_out"]) == (Status.SKIPPED, True)


def test_declining_after_a_write_is_a_fault():
    def writes_first(*arguments):
        impl().functions["rms_norm"](*arguments)
        raise NotImplementedError("rms_norm: too late")

    broken = type(impl())(impl().device, "stand-in", {"rms_norm": writes_first})
    row = row_of(first_green("rms_norm"), broken)
    assert (row.status, "it wrote to output" in row.detail) == (Status.FAULT, True)


def test_an_index_out_of_range_never_reaches_cann():
    case = first_green("rotary_embedding")
    shape = spec_of(case).arguments(case, 0)["positions"].shape
    made, is_untouched = attempt(case, positions=read(INT64, np.full(shape, 1 << 40)))
    assert isinstance(made.error, IndexError)
    assert (f"positions[0] is {1 << 40}" in str(made.error), is_untouched) == (True, True)


def test_a_beta_above_one_goes_to_the_recurrent_operator(monkeypatch):
    op = "chunk_gated_delta_rule"
    given = spec_of(case := first_green(op, "/bf16")).arguments(case, 0)
    monkeypatch.setenv("ACL_STANDIN_FAIL", "aclnnChunkGatedDeltaRule=507011")

    def error_with(beta):
        values = {"g": -0.5, "beta": beta}
        gates = {n: read(given[n].dtype, np.full(given[n].shape, x)) for n, x in values.items()}
        return attempt(case, use_qk_l2norm_in_kernel=True, **gates)[0].error

    assert "aclnnChunkGatedDeltaRule failed" in str(error_with(1))
    assert error_with(1.5) is None


@pytest.mark.parametrize(
    "function", ["aclnnInplaceCopyGetWorkspaceSize", "aclnnAddRmsNorm", "aclCreateTensor"]
)
def test_an_error_of_canns_is_passed_on_with_nothing_written_or_leaked(function, monkeypatch):
    case = first_green("fused_add_rms_norm")
    monkeypatch.setenv("ACL_STANDIN_FAIL", f"{function}=161002")
    made, is_untouched = attempt(case)
    assert f"fused_add_rms_norm: {function} failed" in str(made.error)
    assert "injected" in str(made.error)
    assert (is_untouched, made.findings) == (True, [])


def test_a_launch_that_fails_after_others_is_reported_by_its_error(monkeypatch):
    case = first_green("mrope")
    monkeypatch.setenv("ACL_STANDIN_FAIL", "aclnnRopeWithSinCosCache=507011")
    row = row_of(case)
    assert row.status is Status.LAUNCH_FAIL
    assert "aclnnRopeWithSinCosCache failed" in row.detail


def test_an_operator_that_an_older_cann_lacks_is_skipped_with_its_release(capsys):
    older = Path(shutil.copytree(stand_in().parent, "ascend-standin"))
    library, manifest = older / "libacl_standin.so", older / "manifest.json"
    library.write_bytes(library.read_bytes().replace(b"ScatterPaKvCache", b"XcatterPaKvCache"))
    fields = json.loads(manifest.read_text())
    fields["files"][library.name] = sha256_of(library)
    manifest.write_text(json.dumps(fields))
    names = ",".join(first_green(op).name for op in ("reshape_paged_cache", "rms_norm"))
    run = verify(capsys, *staged(older), "--devices", "0", "--only", names, "--skip", "@")
    assert (run.status, run.statuses) == (0, {"GREEN", "SKIPPED"})
    assert "this CANN lacks aclnnScatterPaKvCache, which CANN 8.3.RC1 has" in run.out


def test_the_program_and_the_modules_both_run_plain_attention(capsys):
    run = verify(capsys, *staged(), "--devices", "0", *only([64])[:2])
    files = subject().target.manifest.files
    by_name = {row["name"].partition("@")[2]: row["artifact_sha256"] for row in run.rows}
    assert run.statuses == {"GREEN"}
    assert (by_name[""], by_name["modules"]) == (files["test_aclnn"], files["xllm_attention.so"])


def test_a_model_fails_on_just_the_parts_that_have_no_operator(capsys):
    flags = ("--devices", "0", "--model", saved(SMALL["qwen3.5"]), "--skip", "full-size")
    with without_transformers():
        run = verify(capsys, *staged(), *flags)
    gaps = [row["detail"] for row in run.rows if row["extra"].get("unverified")]
    assert [re.search(r"it has no (\w+)", gap)[1] for gap in gaps] == [
        *("causal_conv1d_update", "fused_gdn_gating", "gated_layer_norm"),
        *("attention_gate", "top_k_top_p_sample"),
    ]
    assert (run.status, run.statuses) == (1, {"GREEN", "SKIPPED"})


def test_bench_verifies_on_the_stand_in_and_gives_no_times():
    flags = [*map(str, staged()), "--only", "rms_norm/decode,delta_rule", "--json", "bench.json"]
    assert main(["bench", *flags]) == 0
    report = json.loads(Path("bench.json").read_text())
    assert report["machine"]["ran_on"] == "stand-in"
    assert '"GREEN"' in json.dumps(report["results"])


def test_the_timer_waits_for_the_work_and_allocates_only_once(monkeypatch):
    case = first_green("rms_norm")
    with Rig(impl().device, spec_of(case).arguments(case, 0)) as rig:
        rig.fill(NAN_POISON)
        call = lambda: rig.call(impl().functions["rms_norm"])  # noqa: E731
        seconds = NpuTimer(impl().device).stopwatch([call], is_peer=False)
        monkeypatch.setenv("ACL_STANDIN_FAIL", "aclrtMalloc=207001")
        assert seconds(0, 3) > 0
        assert impl().device.take_findings() == []
