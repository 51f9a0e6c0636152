"""`kernelproof mutants`: one seed of all of it, and that it can fail."""

import os
from pathlib import Path

import pytest

from kernelproof.catalog import all_specs
from kernelproof.verify.mutation.cuda_bugs import EDITS
from kernelproof.verify.mutation.cuda_build import misfits, number_of, plant
from verifier.tools import write


def test_every_bug_is_caught_and_every_variant_accepted(cli):
    run = cli("mutants", "--json", "report.json")
    assert run.status == 0, run.out
    for op in all_specs():
        kinds = [row["is_bug"] for row in run.rows if row["op"] == op]
        assert kinds.count(True) >= 5
        assert kinds.count(False) >= 2
        assert sum(row["from_axes"] for row in run.rows if row["op"] == op) >= 50
    bugs = [row for row in run.rows if row["is_bug"] and not row["from_axes"]]
    assert len(bugs) >= 150
    for rule in ("allclose", "cosine"):
        assert 0 < sum(row["failed_by"][rule] for row in bugs) < len(bugs) / 2
    if sum(row["in_cuda"] for row in bugs) < len(EDITS):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(run.out.splitlines()[-1])


def test_the_cuda_source_still_has_the_place_of_each_bug(tmp_path):
    root = Path(__file__).parents[2]
    assert not misfits(root), "bring verify/mutation/cuda_bugs.py up to date with csrc/gpu"
    planted = plant(root, EDITS, tmp_path)
    for edit in EDITS:
        assert f"planted_bug == {number_of(edit)})" in (planted / edit.file).read_text("utf-8")


def test_a_missed_bug_a_false_alarm_and_a_bug_that_only_raises_all_fail(cli):
    source = """
        from kernelproof import Spec, testing as t

        class Negate(Spec):
            op, returns = "negate", ("y",)
            def cases(self):
                yield self.case("plain", t.FP32, (8,))
            def inputs(self, case, rng):
                return {"x": t.read(case.dtype, rng.random(case.shape))}
            def expect(self, case, arguments, results):
                return {"y": t.Bounded(case.dtype, -arguments["x"].values, 0)}
            def mutants(self):
                bugs = {"copies": lambda x: +x, "unseen": lambda x: -abs(x), "raises": lambda: 0}
                return t.Mutants(bugs, {"right": lambda x: -x, "not so": lambda x: -x * 1.001})
    """
    run = cli("mutants", "--spec", write("spec.py", source), "--seeds", 2, "--json", "report.json")
    assert run.status == 1
    assert {row["name"] for row in run.rows if row["is_right"]} == {"copies", "right"}
    assert "1 of 3 planted bugs caught with each of 2 seeds" in run.out
    assert "FALSE ALARM: DRIFT" in run.out


def test_an_unknown_name_is_refused(cli):
    assert cli("mutants", "--only", "no such bug").status == 2


def test_a_bug_from_the_axes_is_missed_where_its_option_changes_nothing(cli):
    source = """
        from kernelproof import Spec, testing as t

        class Scale(Spec):
            op, returns = "scale", ("y",)
            def cases(self):
                return ()
            def axes(self):
                return [
                    t.Axis("by", {"": t.OMITTED, "doubled": 2}, fault=t.ignoring("by")),
                    t.Axis("x", {"": 1, "zeros": 0}),
                ]
            def case_at(self, point):
                return self.case("", t.FP32, (8,), **point)
            def inputs(self, case, rng):
                return {"x": t.read(case.dtype, [case.params["x"]] * 8), "by": case.params["by"]}
            def expect(self, case, arguments, results):
                by = 1 if arguments["by"] is t.OMITTED else arguments["by"]
                return {"y": t.Bounded(case.dtype, arguments["x"].values * by, 0)}
            def mutants(self):
                return t.Mutants({}, {"right": lambda x, by=1: x * by})
    """
    run = cli("mutants", "--spec", write("spec.py", source))
    assert (run.status, "1 of 2 bugs from the axes caught" in run.out) == (1, True), run.out
    assert "scale/ignores doubled when zeros, seed 0: all was GREEN" in run.out
