"""`kernelproof mutants`: one seed of all of it, and that it can fail."""

import pytest

from kernelproof.catalog import all_specs
from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import staged_targets
from kernelproof.specs.ptx_rule import SECOND, Rule
from kernelproof.verify.mutation.cuda import cuda_mutants, planted
from kernelproof.verify.mutation.mutant import conditionals, written_mutants
from kernelproof.verify.mutation.trials import try_mutants
from needs import need
from soak import sampled
from verifier.tools import write


def test_every_op_has_mutants():
    for spec in all_specs().values():
        kinds = [mutant.is_bug for mutant in written_mutants(spec)]
        assert kinds.count(True) >= 5
        assert kinds.count(False) >= 2
        assert len(conditionals(spec)) >= 50


def test_every_planted_bug_is_caught_and_the_common_rules_miss_most():
    bugs = [[it for it in written_mutants(spec) if it.is_bug] for spec in all_specs().values()]
    findings = [finding for of_one_op in bugs for finding in try_mutants(of_one_op, 0)]
    assert [str(it.mutant) for it in findings if not it.is_right] == []
    assert len(findings) == sum(map(len, bugs)) >= 150
    for rule in ("allclose", "cosine"):
        assert 0 < sum(it.failed_by[rule] for it in findings) < len(findings) / 2


@pytest.mark.parametrize("op", ["block_copy", "reshape_paged_cache"])
def test_the_common_rules_accept_a_right_copy_into_a_cache_that_holds_nan(op):
    variant = next(it for it in written_mutants(all_specs()[op]) if not it.is_bug)
    [finding] = try_mutants([variant], 0)
    assert finding.failed_by == {"allclose": False, "cosine": False}


def test_every_bug_in_cuda_is_caught(cli):
    need(staged_targets("cuda"), "a CUDA compiler")
    run = cli("mutants", "--only", "CUDA", "--json", "report.json")
    assert run.status == 0, run.out
    assert len(run.rows) == len(cuda_mutants()) >= 26


@pytest.mark.parametrize("op", sampled(list(all_specs()), 2))
def test_every_bug_from_the_axes_is_caught_and_every_variant_accepted(op):
    spec = all_specs()[op]
    mutants = [*conditionals(spec), *(it for it in written_mutants(spec) if not it.is_bug)]
    findings = try_mutants(mutants, 0)
    assert [(str(it.mutant), it.detail) for it in findings if not it.is_right] == []
    assert len(findings) == len(mutants)


PTX = """.version 8.0
.target sm_80
.visible .entry first()
{
bar.sync 0;
div.rn.f32 %f3, %f1, %f2;
add.f32 %f5, %f4, %f3;
@%p1 bra $L__BB0_1;
add.f32 %f6, %f4, %f2;
st.global.f32 [%rd1+4], %f6;
$L__BB0_1:
@%p2 bra $L__BB0_2;
$L__BB0_2:
bar.sync 1;
}
.visible .entry second()
{
red.global.add.u32 [%rd2], 1;
bar.sync 2;
}
"""


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        (Rule("bar.sync", only=SECOND), {"bar.sync 1;": ""}),
        (Rule("bar.*", kernels="second"), {"bar.sync 2;": ""}),
        (Rule("atom.* _, [at]", "red.or.b32 [at], 1;"), {"red.global.add.u32": "red.or.b32"}),
        (Rule("@bra", skipping="st.*"), {"@%p1 bra $L__BB0_1;": ""}),
        (
            Rule("add.f32 sum, mean", "mov.f32 sum, mean;", where="div.* mean"),
            {"add.f32 %f5, %f4, %f3;": "mov.f32 %f5, %f3;"},
        ),
        (Rule("st.* [at], x", "red.add.f32 [at], x;"), {"st.global.f32": "red.add.f32"}),
        (Rule("div.*", where="add.f32 sum; st.* _, sum; add.f32"), {}),
    ],
)
def test_a_rule_edits_what_it_describes_and_nothing_else(rule, changes):
    expected = PTX
    for right, wrong in changes.items():
        expected = expected.replace(right, wrong)
    assert rule.apply(PTX) == expected


def test_a_module_keeps_its_length_and_a_rule_that_does_not_fit_is_an_error():
    image = b"host\0" + PTX.encode() + b"\0code"
    mutated = planted(image, Rule("bar.sync 0", "bar.sync 15;"))
    assert (len(mutated), mutated[-5:], b"bar.sync 15;" in mutated) == (len(image), b"\0code", True)
    with pytest.raises(BuildError, match="fits no instruction"):
        planted(image, Rule("shfl.*"))
    with pytest.raises(BuildError, match="no room"):
        planted(image, Rule("bar.sync", "bar.sync 0;" * 9))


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
