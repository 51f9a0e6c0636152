"""--only and --skip, where the targets do not all have the same cases."""

import pytest

from ascend.tools import stand_in
from verifier.tools import norm_file


def test_a_target_without_a_chosen_case_is_left_out(cli):
    stand_in()
    only_ascend_has = "attention/keys-7/fp16@modules"
    run = cli.verify("--no-build", "--on", "sim", "--only", only_ascend_has)
    assert run.status == 0
    assert [(row["backend"], row["name"]) for row in run.rows] == [("npu", only_ascend_has)]


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--only", "/keys-7/", "--skip", "rms_norm"], 0, ""),
        (["--only", "rms_norm"], 2, "The target cannot run those that match"),
        (["--only", "/keys-7/", "--skip", "rms_nrom"], 2, "Did you mean rms_norm?"),
    ],
)
def test_a_term_may_name_cases_that_a_program_does_not_get(cli, flags, status, said):
    run = cli.verify("--exe", stand_in(), *flags)
    assert run.status == status
    assert said in run.err


def test_failed_gives_each_target_its_own_failures(cli):
    files = [norm_file(f"y *= 1 + (x.shape[-1] == {n})", f"k{n}.py") for n in (7, 8)]
    both = ("--impl", files[0], "--impl", files[1])
    cli.verify(*both, "--only", "/rms_norm/width-7/fp16,/rms_norm/width-8/fp16", "--skip", "fused")
    run = cli.verify(*both, "--failed")
    ran = [(row["extra"]["target"], row["name"]) for row in run.rows]
    assert ran == [("k7.py", "rms_norm/width-7/fp16"), ("k8.py", "rms_norm/width-8/fp16")]
