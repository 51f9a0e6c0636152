"""assert_matches passes the corpus's valid kernels and fails its wrong ones."""

import pytest
import torch

from matching.corpus import CASES, fairness
from matching.score import assert_matches, offences
from soak import sample_and_whole

every_case = pytest.mark.parametrize("name", CASES)
every_seed = sample_and_whole("seeds", [0], range(20))


def test_the_corpus_has_its_size():
    problems = [build(0) for build in CASES.values()]
    assert len(problems) >= 48
    assert sum(it.grad for it in problems) >= 5
    assert {(len(it.valid), len(it.wrong), len(it.valid | it.wrong)) for it in problems} == {
        (2, 3, 5)
    }


@every_case
def test_kernels_give_the_references_shapes_and_types(name):
    problem = CASES[name](0)

    def layout(function):
        return [(it.shape, it.dtype) for it in problem.results(function)]

    expected = layout(problem.reference)
    for kernel, function in (problem.valid | problem.wrong).items():
        assert layout(function) == expected, kernel
    assert not {it.dtype for it in fairness.in_float64(problem)} & {torch.half, torch.float}


@every_case
@every_seed
def test_wrong_kernels_are_wrong_enough(name, seeds):
    for seed in seeds:
        for kernel, (ratio, truncates) in fairness.margins(CASES[name](seed)).items():
            assert ratio >= fairness.FACTOR or truncates, f"{kernel}, seed {seed}"


@every_case
@every_seed
def test_valid_kernels_pass_and_wrong_ones_fail(name, seeds):
    found = [
        f"{offence}: {kernel}, seed {seed}\n{message}"
        for seed in seeds
        for offence, kernel, message in offences(assert_matches, CASES[name](seed))
    ]
    assert not found, "\n".join(found)
