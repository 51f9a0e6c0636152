"""`kernelproof verify --reference`, with a reference in our own form."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from kernelproof.matching.files.variations import VARIATIONS, varied  # noqa: E402
from matching.reference_files import assert_refused, cli, statuses, with_workers  # noqa: E402, F401
from verifier.tools import write  # noqa: E402

# ruff: noqa: F811 (fixtures)

HEAD = "import torch\nimport torch.nn.functional as F\n"
SOFTMAX = "torch.softmax(x.float(), -1).to(x.dtype)"
GIVEN = ("--only", "/given/")


def files(kernel=SOFTMAX, formula="x.softmax(-1)", data="torch.randn(rows, width)", more=""):
    """`kernel` is an expression, or a whole file."""
    write(
        "ref.py",
        f"{HEAD}def inputs(rows=4, width=64):\n    return {data}\n"
        f"def reference(x):\n    return {formula}\n{more}\n",
    )
    source = textwrap.dedent(kernel) if "\n" in kernel else f"def kernel(x):\n    return {kernel}\n"
    return "--reference", "ref.py", "--impl", write("mine.py", HEAD + source)


def test_a_right_kernel_passes_on_all_data_and_sizes(cli):
    run = cli.verify(*files(more="SIZES = {'rows': [1, 7], 'width': range(8, 41, 8)}"))
    assert (run.status, set(statuses(run).values())) == (0, {"GREEN"}), run.out
    assert {"given", *VARIATIONS, "given-rows=7", "given-width=24"} <= statuses(run).keys()
    assert (run.rows[0]["name"], run.rows[0]["shape"]) == ("ref/given/fp32", [4, 64])


def test_sizes_lie_around_powers_of_two_and_follow_the_seed(cli):
    flags = files(more="SIZES = {'width': range(3, 1000)}")[:2]
    listed = [cli("list", "--cases", *flags, "--seed", seed).out for seed in (0, 0, 1)]
    assert all(f"ref/given-width={n}/fp32" in listed[0] for n in (3, 127, 128, 129, 513, 999))
    assert listed[0] == listed[1] != listed[2]
    assert "width=" not in cli("list", "--cases", *flags, "--size", "width=5").out


@pytest.mark.parametrize(
    ("kernel", "formula", "data", "variation"),
    [
        ("x * 1", "x.relu()", "torch.rand(rows, width)", "signs"),
        ("x.exp() / x.exp().sum(-1, True)", "x.softmax(-1)", "torch.rand(rows, width)", "huge"),
        ("x.clamp(-8, 8) * 2", "x * 2", "torch.randn(rows, width)", "outliers"),
        (
            "x * x * (x * x + 2e-9).rsqrt()",
            "x * x * (x * x + 1e-9).rsqrt()",
            "1 + torch.rand(64)",
            "small",
        ),
    ],
)
def test_varied_data_finds_what_the_given_data_hides(cli, kernel, formula, data, variation):
    found = statuses(cli.verify(*files(kernel, formula, data), "--only", f"given,{variation}"))
    assert found == {"given": "GREEN", variation: "DRIFT"}


@pytest.mark.parametrize(
    ("formula", "said"),
    [("x.log()", "it gives NaN"), ("x.log() if x.min() > 0 else 1 / 0", "ZeroDivisionError")],
)
def test_a_variation_outside_the_domain_is_left_out_and_counted(cli, formula, said):
    run = cli.verify(*files("x.log()", formula, "2 + torch.rand(64)"), "--only", "given,signs")
    assert (run.status, statuses(run)) == (0, {"given": "GREEN", "signs": "SKIPPED"}), run.out
    assert "Not selected: 1 SKIPPED" in run.out
    assert said in run.out


def test_inconclusive_fails_the_run_only_on_the_given_data(cli):
    formula = "F.dropout(x) if x.abs().max() > 8 else x * 3"
    run = cli.verify(*files("x * 3", formula), "--only", "given,large")
    assert (run.status, statuses(run)["large"]) == (0, "SKIPPED"), run.out
    write("noisy.py", Path("ref.py").read_text().replace("> 8", "> 0"))
    run = cli.verify("--reference", "noisy.py", "--impl", "mine.py", *GIVEN)
    assert (run.status, run.row["extra"]["unverified"]) == (1, True)
    assert "Inconclusive on the reference's own data: 1" in run.out


@pytest.mark.parametrize("variation", VARIATIONS)
def test_variations_keep_what_a_kernel_may_rely_on(variation):
    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    mask = torch.zeros(4, 4).masked_fill(x[:4, :4] > 0, -torch.inf)
    for kept in (mask, x.softmax(-1), (x > 0).float(), x.long(), x[:1].expand(4, 16), x[0, 0]):
        assert varied(kept, variation) is kept
    assert not varied(x.triu(), variation).tril(-1).any()
    symmetric = varied(x + x.T, variation)
    assert torch.equal(symmetric, symmetric.T)
    assert torch.linalg.eigvalsh(varied(x @ x.T + torch.eye(16), variation)).min() > 0
    assert (varied(x.sort().values, variation).diff() >= 0).all()
    assert varied(x.T[::2], variation).stride() == x.T[::2].stride()
    assert not torch.equal(varied(x, variation), x)


def test_a_failure_is_shrunk_and_both_commands_replay_it(cli):
    kernel = "torch.where(torch.arange(x.shape[1]) < 20, x * 2, x)"
    sizes = "SIZES = {'rows': [3, 4, 100], 'width': range(1, 99)}"
    run = cli.verify(*files(kernel, "x * 2", more=sizes), *GIVEN, "--precision", "bf16")
    smallest = run.row["extra"]["smallest"]
    assert (run.row["dtype"], smallest["sizes"]) == ("bf16", {"rows": 3, "width": 21})
    assert run.row["detail"] in cli.typed(run.row["replay"], "--no-shrink").out
    again = cli.typed(smallest["replay"], "--save", "case.npz")
    assert (again.status, smallest["detail"] in again.out) == (1, True), again
    assert np.load("case.npz")["x"].shape == (3, 21)
    assert_refused(cli.typed(run.row["replay"], "--shape", "rows=5"), "cannot have that shape")


def test_slack_and_the_flags_that_allow_less_precision(cli):
    rounded = "(x.view(torch.int32) + 4096 & -8192).view(torch.float32)"
    flags = (*files(f"{rounded} @ {rounded}.T", "x @ x.T"), *GIVEN)
    assert cli.verify(*flags).status == 1
    assert cli.verify(*flags, "--slack", 1e4).status == 0
    run = cli.verify(*flags, "--tf32")
    assert (run.status, "--tf32" in run.row["replay"]) == (0, True), run.out


def test_a_narrow_accumulator_must_be_asked_for(cli):
    flags = *files("sum(x.unbind(-1))", "x.sum(-1)", "torch.rand(64, 16).half()"), *GIVEN
    assert cli.verify(*flags).status == 1
    assert cli.verify(*flags, "--accumulator", "fp16").status == 0


def test_gradients_are_judged_when_asked_for(cli):
    flags = *files("x * x.detach()", "x * x"), *GIVEN
    assert (cli.verify(*flags).status, cli.verify(*flags, "--grad").status) == (0, 1)


def test_modules_and_keywords(cli):
    made = f"{HEAD}reference = layer = torch.nn.Linear(16, 8)\n"
    write("ref.py", f"{made}def inputs():\n    return dict(input=torch.randn(5, 16))\n")
    write("mine.py", made.replace("reference", "kernel"))
    run = cli.verify("--reference", "ref.py", "--impl", "mine.py", "--precision", "fp16")
    assert (run.status, run.rows[0]["dtype"]) == (0, "fp16"), run.out


def test_a_cache_is_caught_where_every_input_is_an_integer(cli):
    cached = "SEEN = {}\ndef kernel(x):\n    return SEEN.setdefault(x.shape, x.cumsum(0)).clone()\n"
    rest = "x.cumsum(0)", "torch.randint(9, (100,))"
    assert cli.verify(*files("x.cumsum(-1)", *rest)).status == 0
    assert cli.verify(*files(cached, *rest), *GIVEN).row["status"] == "DRIFT"


def test_a_bom_and_crlf(cli):
    flags = files()
    for path in map(Path, flags[1::2]):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli.verify(*flags, *GIVEN).status == 0


@pytest.mark.parametrize("name", ["run", "ref", "fast_softmax"])
def test_an_obvious_other_name_will_do(cli, name):
    source = f"def helper(x):\n    return {SOFTMAX}\ndef {name}(x):\n    return helper(x)\n"
    assert cli.verify(*files(source), *GIVEN).status == 0


@pytest.mark.parametrize(
    ("changes", "flags", "said"),
    [
        ({"kernel": "def a(x): pass\ndef b(x): pass\n"}, (), "It has a, b."),
        ({"kernel": "x = 1\n"}, (), "defines no function `kernel`"),
        ({"more": "del inputs"}, (), "defines no function `inputs`"),
        ({"more": "def ("}, (), "SyntaxError"),
        ({"more": "import no_such_module"}, (), "no_such_module' (at ref.py:7)"),
        ({"more": "SIZES = [1]"}, (), "must be a dict"),
        ({"more": "SIZES = {'rows': range(0)}"}, (), "SIZES['rows']"),
        ({"more": "SIZES = {'rows': [1.5]}"}, (), "SIZES['rows']"),
        ({"more": "SIZES = {'depth': [1]}"}, (), "takes rows, width"),
        ({"more": "def inputs(n): pass"}, (), "needs n"),
        ({"data": "None"}, (), "inputs() returned no tensor"),
        ({"formula": "x @ x"}, (), "ref.py fails in ref/given/fp32: RuntimeError"),
        ({}, ("--size", "depth=3"), "--size has depth"),
        ({}, ("--size", "rows=1000000,width=1000000"), "--size rows="),
        ({}, ("--workloads", "w.jsonl"), "needs a FlashInfer-Bench definition"),
        ({}, ("--traces", "t.jsonl"), "needs a FlashInfer-Bench definition"),
        ({}, ("--impl", "torch"), "expected a .py file"),
        ({}, ("--backend", "cpu"), "does not go with --reference"),
        ({}, ("--reference", "absent.py"), "is not a file"),
        ({}, ("--only", "sings"), "Did you mean signs?"),
    ],
)
def test_bad_input_is_refused(cli, changes, flags, said):
    assert_refused(cli.verify(*files(**changes), *flags), said)
    assert not Path("report.json").exists()


def test_flags_that_need_each_other(cli):
    assert_refused(cli.verify("--grad"), "--grad needs --reference")
    assert_refused(cli.verify(*files()[:2]), "--reference needs --impl")


def test_a_kernel_that_cannot_be_loaded_is_a_failed_build(cli):
    run = cli.verify(*files("raise OSError('no compiler')\n"), *GIVEN)
    assert (run.status, run.row["status"]) == (1, "BUILD_FAIL")
    assert "no compiler (at mine.py:3)" in run.row["detail"]


def test_in_workers_verdicts_are_reused_until_the_references_code_changes(with_workers):
    write("formulas.py", "FACTOR = 2\n")
    flags = *files("x * 2", "x * formulas.FACTOR", more="import formulas"), "--only", "given,signs"
    assert with_workers.verify(*flags).status == 0
    assert "Reused 2 of 2" in with_workers.verify(*flags, "--changed").out
    assert "Resuming: 2 of 2" in with_workers.verify(*flags, "--resume").out
    assert "Reused 0 of 1" in with_workers.verify(*flags[:4], *GIVEN, "--tf32", "--changed").out
    write("formulas.py", "FACTOR = 3\n")
    run = with_workers.verify(*flags, "--changed")
    assert (run.status, "Reused 0 of 2" in run.out) == (1, True), run.out
    files("x * 2", "x * 2")
    assert_refused(with_workers.verify(*flags, "--resume"), "the spec changed")


def test_torch_is_imported_only_for_a_reference():
    code = "import sys; from kernelproof.cli import main, replay, verify; main(['list'])\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_module_behind_a_function_is_cast_and_starts_each_case_anew(cli, precision):
    start = "import torch\nnorm = torch.nn.BatchNorm1d(16)\n"
    write("normed.py", f"{start}reference = lambda x: norm(x)\ninputs = lambda: torch.randn(8, 16)")
    write("mine.py", f"{start}def kernel(x):\n    return norm(x)")
    run = cli.verify("--reference", "normed.py", "--impl", "mine.py", "--precision", precision)
    assert (run.status, statuses(run)["signs"]) == (0, "GREEN"), run.out
