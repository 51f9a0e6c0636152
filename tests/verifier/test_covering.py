"""Cases from axes: what they cover, how they are named, and what --only and --skip do to them."""

import itertools
import random

import numpy as np
import pytest

from kernelproof import testing
from kernelproof.catalog import all_specs
from kernelproof.specs.axes import Axis, check_axes
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.covering import Space, covering
from kernelproof.verify.select import Selection, cases_of
from verifier.tools import norm_file


def random_axes(rng):
    """With a rule between two axes, a value that only sometimes matters, and a hardening one."""
    values = [{f"{name}{n}" * bool(n): n for n in range(rng.randint(2, 4))} for name in "abcde"]
    banned, live = (rng.randrange(4), rng.randrange(4)), rng.randrange(2)
    return [
        Axis("a", values[0], allowed=lambda a, b: (a, b) != banned),
        Axis("b", values[1], allowed=lambda b, c, d: b + c + d < 7),
        Axis("c", values[2], matters=lambda e: e == live),
        Axis("d", values[3], hardening=("d1",)),
        Axis("e", values[4], costly=("e1",)),
    ]


@pytest.mark.parametrize("strength", [2, 3])
@pytest.mark.parametrize("seed", range(12))
def test_it_covers_all_that_the_whole_product_does(seed, strength):
    axes = random_axes(random.Random(seed))
    product = itertools.product(*(axis.values.values() for axis in axes))
    allowed = [row for row in product if axes[0].allowed(*row[:2]) and axes[1].allowed(*row[1:4])]

    def covered(rows):
        found = set()
        for row, subset in itertools.product(rows, itertools.combinations(range(5), strength)):
            if row[3] != 1 or 3 in subset:
                values = tuple((axis, row[axis]) for axis in subset)
                found.add(("present", values))
                if 2 not in subset or not row[2] or axes[2].matters(row[4]):
                    found.add(("matters", values))
        return found

    rows = covering(Space(axes), strength, seed)
    assert set(rows) <= set(allowed)
    assert covered(rows) == covered(allowed)
    assert len(rows) < len(allowed)
    assert rows == covering(Space(axes), strength, seed)


def pairs_in(cases):
    plain = [case for case in cases if case.words and "hardening" not in case.tags]
    return {pair for case in plain for pair in itertools.combinations(case.words.items(), 2)}


@pytest.mark.parametrize("op", all_specs())
def test_each_seed_has_other_cases_that_cover_the_same_pairs(op):
    first, second = (Combinations(all_specs()[op], seed).cases("quick") for seed in (0, 1))
    assert pairs_in(first) == pairs_in(second)
    assert {case.name for case in first} != {case.name for case in second}
    assert all(Combinations(all_specs()[op]).named(case.name) == case for case in first)


def test_no_seed_misses_a_pair_that_can_matter_only_in_a_few_rows():
    space = Space(all_specs()["paged_attention"].axes())

    def mattering(seed):
        rows = np.array(covering(space, 2, seed))
        rows = rows[~space.apart(rows).any(1)]
        live = [
            list(zip(np.flatnonzero(m), row[m], strict=True))
            for row, m in zip(rows, space.matter(rows), strict=True)
        ]
        return {pair for values in live for pair in itertools.combinations(values, 2)}

    first, *others = map(mattering, range(8))
    assert all(other == first for other in others)


def test_the_full_suite_has_the_quick_one_and_every_triple():
    combinations = Combinations(all_specs()["moe_compute_index"])
    quick, full = combinations.cases("quick"), combinations.cases("full")
    assert [case for case in full if "quick" in case.suites] == quick
    triples = {t for case in full for t in itertools.combinations(case.words.items(), 3)}
    sizes = [len(axis.values) for axis in combinations.axes]
    assert len(triples) == sum(a * b * c for a, b, c in itertools.combinations(sizes, 3))


@pytest.mark.parametrize(
    ("terms", "gone"),
    [
        ({"skip": ("sink", "lse")}, {"sink", "sink-per-sequence", "lse"}),
        ({"only": ("bf16",)}, {"fp16", "fp32"}),
    ],
)
def test_what_a_term_leaves_is_still_combined_in_every_way(terms, gone):
    every = pairs_in(cases_of(all_specs()["paged_attention"]))
    left = pairs_in(check.case for check in testing.checks("paged_attention", **terms))
    assert left == {pair for pair in every if not gone & {word for _, word in pair}}


def test_any_combination_can_be_typed(cli):
    kernel = ("--impl", norm_file("y *= 1 + (eps > 0.1)"), "--no-shrink")
    assert cli("replay", "rms_norm/with+tail+wide/bf16", *kernel).status == 0
    assert cli("replay", "rms_norm/with+large-eps+wide/bf16", *kernel).status == 1
    for name, said in {
        "with+wide+wider/bf16": "both values of the axis width",
        "with+widest+hundreds-of-rows/bf16": "do not go together",
        "with+tails/bf16": "Did you mean tail?",
        "with+wide": "must end in a dtype",
    }.items():
        run = cli("replay", f"rms_norm/{name}", *kernel)
        assert (run.status, said in run.err) == (2, True), run.err
    assert "- wide wider widest" in cli("list", "--axes", "--only", "/rms_norm/").out


def test_a_term_may_be_several_words_in_any_order():
    cases = [check.case for check in testing.checks("paged_attention", only="window+decode")]
    assert {(case.words["queries"], case.words["window"]) for case in cases} == {
        ("decode", "window")
    }
    assert {case.words["sink"] for case in cases} == {"", "sink", "sink-per-sequence"}


def test_a_failure_is_shrunk_to_the_values_that_it_needs(cli):
    kernel = norm_file("y *= 1 + (eps > 0.1 and x.ndim == 3)")
    run = cli.verify("--impl", kernel, "--only", "/rms_norm/with", "--seed", 3)
    [smallest] = [row["extra"]["smallest"] for row in run.rows if "smallest" in row["extra"]]
    assert smallest["name"] == "rms_norm/with+batched+large-eps/fp16"
    assert cli.typed(smallest["replay"], "--no-shrink").status == 1

    failed = {row["name"] for row in run.rows if row["status"] == "DRIFT"}
    assert {row["name"] for row in cli.verify("--impl", kernel, "--failed").rows} == failed


@pytest.mark.parametrize(
    ("axes", "said"),
    [
        ([Axis("a", {"x": 1}), Axis("b", {"x": 2})], "two values have the word 'x'"),
        ([Axis("a", {"x": 1}), Axis("a", {"y": 2})], "two axes are named 'a'"),
        ([Axis("a", {"x+y": 1})], "holds one of"),
        ([Axis("a", {"x": range(3, 3)})], "an empty range"),
        ([Axis("a", {"x": 1}, tags="big")], "are one string"),
        ([Axis("a", {"x": 1}, hardening=("y",))], "has no value 'y'"),
        ([Axis("a", {"x": 1}, allowed=lambda b: b)], "a rule names 'b'"),
    ],
)
def test_axes_that_cannot_be_used(axes, said):
    with pytest.raises(ValueError, match=said.replace("+", r"\+")):
        check_axes(axes)
        Space(axes)


def test_the_sweeps_suites_have_no_combinations():
    cases = cases_of(all_specs()["attention"], None, Selection("production"))
    assert not any(case.words for case in cases)
