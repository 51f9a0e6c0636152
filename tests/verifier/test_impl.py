"""--impl: files, folders and libraries, well or badly behaved."""

import hashlib
import importlib.util
import shutil
from pathlib import Path

import pytest

from kernelproof.prebuilt.find import staged_targets
from needs import need
from soak import sample_and_whole
from verifier.tools import NORM, ONLY_PLAIN, PLAIN, norm_file, write


def test_a_right_file_passes_and_its_rows_stand_alone(cli):
    run = cli.verify("--impl", norm_file(), "--only", "/plain/fp16", "--skip", "@")
    judged = {row["family"]: row for row in run.rows}
    row = judged.pop("rms_norm")
    assert (run.status, row["status"], row["ran_on"], row["rtol"]) == (0, "GREEN", "hardware", 0)
    assert row["margin"] <= 0 < row["atol"]
    assert row["artifact_sha256"] == hashlib.sha256(Path("kernels.py").read_bytes()).hexdigest()
    assert {row["status"] for row in judged.values()} == {"SKIPPED"}
    assert cli.typed(row["replay"]).status == 0


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ("raise KeyError('lost')", "LAUNCH_FAIL", "KeyError: 'lost' (at kernels.py:9)"),
        ("raise NotImplementedError('later')", "REJECTED", "later"),
        ("exit(0)", "LAUNCH_FAIL", "status 0"),
        ("import os; os._exit(0)", "LAUNCH_FAIL", "status 0"),
        ("import ctypes; ctypes.string_at(8)", "LAUNCH_FAIL", "Segmentation fault"),
        ("print('GREEN ' * 1_000_000); y *= 2", "DRIFT", "a constant factor of 2"),
        ("raise OSError('\\x1b[2J' * 1_000_000)", "LAUNCH_FAIL", "OSError"),
    ],
)
def test_a_kernel_that_misbehaves_cannot_pass(cli, fault, status, said):
    run = cli.verify("--impl", norm_file(fault), *ONLY_PLAIN)
    assert (run.status, run.row["status"]) == (1, status)
    assert said in run.row["detail"]
    assert len(run.out) < 20_000
    assert "\x1b" not in run.out


def test_a_kernel_that_hangs(cli):
    run = cli.verify(
        "--impl", norm_file("import time; time.sleep(9999)"), *ONLY_PLAIN, "--timeout", 1
    )
    assert (run.status, run.row["status"]) == (1, "TIMEOUT")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def rms_norm(:", "SyntaxError"),
        ("raise SystemExit(0)", "status 0"),
        ("import os; os._exit(0)", "status 0"),
    ],
)
def test_a_file_that_cannot_be_imported(cli, source, said):
    run = cli.verify("--impl", write("kernels.py", source), *ONLY_PLAIN)
    assert (run.status, run.row["status"]) == (1, "LAUNCH_FAIL")
    assert said in run.row["detail"]


def test_a_crash_is_one_cases_status_and_the_run_goes_on(cli):
    crashing = norm_file("x.shape[-1] == 33 and __import__('os').abort()")
    run = cli.verify("--impl", crashing, "--only", "/rms_norm/width-3", "--skip", "fused,bf16,fp32")
    failed = [row["name"] for row in run.rows if row["status"] != "GREEN"]
    assert (run.status, failed) == (1, ["rms_norm/width-33/fp16"])
    assert len(run.rows) > 3


def test_a_file_may_have_any_name_and_import_its_neighbours(cli):
    write("my kernels/helper.py", NORM.format(fault="pass"))
    name = write("my kernels/json.py", "\ufefffrom helper import ARRAYS, rms_norm\r\n")
    run = cli.verify("--impl", name, *ONLY_PLAIN)
    assert run.status == cli.typed(run.row["replay"]).status == 0


def test_an_edit_of_the_same_size_is_seen_at_once(cli):
    assert cli.verify("--impl", norm_file("y *= 1"), *ONLY_PLAIN).status == 0
    assert cli.verify("--impl", norm_file("y *= 2"), *ONLY_PLAIN).status == 1


def test_slack_is_shown_and_replayed(cli):
    run = cli.verify("--impl", norm_file("y *= 1.003"), *ONLY_PLAIN, "--slack", 8)
    assert (run.status, run.row["extra"]["slack"]) == (0, 8)
    assert "widened 8 times" in run.out
    assert "--slack 8" in run.row["replay"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["absent.py"], "is no file, no folder and none of torch"),
        (["."], "holds no xllm_*.so"),
        (["notes.txt"], "expected a .py file"),
        (["kernels.py", "--impl", "./kernels.py"], "the same kernels twice"),
        (["kernels.py", "--devices", "1"], "--devices does not apply"),
        (["jax.py"], "ARRAYS is 'jax'"),
    ],
)
def test_wrong_usage(cli, words, said):
    norm_file(), write("notes.txt", ""), write("jax.py", "ARRAYS = 'jax'")
    run = cli.verify("--impl", *words, *ONLY_PLAIN)
    assert (run.status, said in run.err) == (2, True), run.err


def test_a_device_that_is_not_there_is_status_3(cli):
    run = cli.verify("--impl", write("kernels.py", "DEVICE = 'cuda:99'"), *ONLY_PLAIN)
    assert (run.status, "cuda:99" in run.err) == (3, True)


def test_two_are_compared_with_each_other(cli):
    files = norm_file(name="a/k.py"), norm_file("y[0] *= 2", "b/k.py"), norm_file(name="same.py")
    run = cli.verify(*(word for file in files for word in ("--impl", file)), *ONLY_PLAIN)
    first, other, same = (row["extra"] for row in run.rows)
    assert first["target"] != other["target"]
    assert other["versus"]["target"] == first["target"]
    assert (other["versus"]["differing"], other["versus"]["elements"]) == (769, 7 * 769)
    assert same["versus"]["differing"] == 0
    assert "14.3%" in run.out


@sample_and_whole("flags", ("--shard", "5/8"), ())
def test_torchs_own_operators_pass_the_quick_suite(cli, flags):
    run = cli.verify("--impl", "torch", *flags)
    assert run.status == 0, run.out
    green = {row["family"] for row in run.rows if row["status"] == "GREEN"}
    assert {row["family"] for row in run.rows} - green == {"block_copy"}


def test_a_folder_of_modules_needs_no_manifest(cli):
    [target] = need(staged_targets("cpu"), "a staged CPU build")
    shutil.copytree(target.path, "theirs", ignore=shutil.ignore_patterns("*.json", "xllm_rope.so"))
    run = cli.verify("--impl", "theirs", "--only", "plain/bf16")
    assert run.status == 0, run.out
    assert {row["family"] for row in run.rows if row["status"] != "GREEN"} == {
        "rotary_embedding",
        "fused_qk_norm_rope",
        "mrope",
    }
    digest = next(row["artifact_sha256"] for row in run.rows if row["family"] == "rms_norm")
    assert digest == target.manifest.files["xllm_norm.so"]


@pytest.mark.parametrize("library", ["vllm", "ixformer"])
def test_a_library_that_is_not_installed_is_skipped_and_passes_nothing(cli, library):
    if importlib.util.find_spec(library):
        pytest.skip(f"{library} is installed")
    run = cli.verify("--impl", library, *ONLY_PLAIN)
    assert (run.status, run.row["status"]) == (1, "SKIPPED")
    assert run.row["detail"] == f"{library} is not installed"


def test_the_ixformer_adapter_against_a_mock_with_its_signatures(cli, monkeypatch, tmp_path):
    write("site/ixformer/__init__.py", "")
    write(
        "site/ixformer/functions.py",
        """
        from types import SimpleNamespace
        from kernelproof.catalog import peers_in
        ops = SimpleNamespace(**peers_in("torch"))
        def rms_norm(input, weight, output, eps): ops.rms_norm(output, input, weight, eps)
        def fused_add_rms_norm(input, residual, weight, eps):
            ops.fused_add_rms_norm(input, residual, weight, eps)
        def silu_and_mul(input, output): ops.silu_and_mul(output, input)
        def gelu_and_mul(input, output): ops.gelu_and_mul(output, input)
        def vllm_rotary_embedding_neox(positions, query, key, head_size, cache, is_neox):
            assert positions.dim() == 1 and query.dim() == key.dim() == 2
            ops.rotary_embedding(positions, query, key, cache, is_neox, head_size)
        """,
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    run = cli.verify(
        "--impl", "ixformer", "--only", f"plain/fp16,{PLAIN},flat-partial,batched/bf16"
    )
    assert run.status == 0, run.out
    assert len({row["family"] for row in run.rows if row["status"] == "GREEN"}) == 5


def test_a_kernel_that_forks_answers_each_case_once(cli):
    forking = norm_file("__import__('os').fork()")
    run = cli.verify("--impl", forking, "--only", "/rms_norm/width-7/", "--skip", "fused")
    assert (run.status, len({row["name"] for row in run.rows})) == (0, 3)
