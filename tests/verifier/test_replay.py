"""Shrinking a failure, and saving it."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof.verify.shrink import smallest_shape
from verifier.tools import ONLY_PLAIN, PLAIN, norm_file, write


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(0, 3000)), min_size=1, max_size=2))
def test_a_threshold_on_each_axis_is_found_exactly(axes):
    least, start = tuple(a for a, _ in axes), tuple(a + b for a, b in axes)
    assert smallest_shape(start, lambda shape: all(map(int.__ge__, shape, least))) == least


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 70_000), max_size=4), st.integers(2, 9))
def test_whatever_fails_the_result_does_and_is_no_larger(start, modulus):
    asked = []

    def fails(shape):
        asked.append(shape)
        return sum(shape) % modulus == sum(start) % modulus

    found = smallest_shape(tuple(start), fails)
    assert len(set(asked)) == len(asked) <= 150
    assert fails(found)
    assert math.prod(found) <= math.prod(start)


def test_a_run_shrinks_a_failure_and_the_smaller_one_replays(cli):
    file = norm_file("y[2:, 128 : y.shape[-1] // 8 * 8 + 8][:, -1:] *= 1 + (y.shape[-1] % 8 > 0)")
    run = cli.verify("--impl", file, *ONLY_PLAIN)
    smallest = run.row["extra"]["smallest"]
    assert (run.row["shape"], smallest["shape"]) == ([7, 769], [3, 129])
    assert "It still fails at [3, 129]" in run.out
    again = cli.typed(smallest["replay"], "--no-shrink")
    assert (again.status, smallest["detail"] in again.out) == (1, True)
    assert cli("replay", PLAIN, "--impl", file, "--shape", "3,128").status == 0


def test_sizes_that_are_parameters_shrink_too(cli):
    source = """
        ARRAYS = "numpy"
        def moe_combine_result(rows, weights, n, topk):
            terms = rows.reshape(n, topk, -1) * weights[..., None]
            return terms[:, :8].sum(1)
    """
    run = cli("replay", "moe_combine_result/top-40/fp32", "--impl", write("k.py", source))
    assert "It still fails at [1, 1], topk=9" in run.out
    assert "--shape 1,1,topk=9" in run.out


def test_replay_shrinks_a_crash_and_saves_its_inputs(cli):
    file = norm_file("x.size > 1 and __import__('os').abort()")
    run = cli("replay", PLAIN, "--impl", file, "--shape", "2,2", "--save")
    assert (run.status, "It still fails at [1, 2]" in run.out) == (1, True)
    assert sorted(np.load("rms_norm-plain-fp16.npz")) == ["about", "input", "weight"]


def test_the_saved_case_shows_the_failure_with_numpy_alone(cli):
    name = "rms_norm/input-padded/bf16"
    assert cli("replay", name, "--impl", norm_file("y[1] *= 2"), "--save", "bug.npz").status == 1
    saved = np.load("bug.npz", allow_pickle=False)
    about = json.loads(saved["about"].item())
    assert (about["schema"], about["case"], about["status"]) == (1, name, "DRIFT")
    assert about["arguments"]["input"]["strides"] == [368, 88, 1]
    x = saved["input"].astype(float)
    value = (
        x / np.sqrt((x * x).mean(-1, keepdims=True) + about["arguments"]["eps"]) * saved["weight"]
    )
    np.testing.assert_allclose(saved["expected.output"], value, rtol=1e-12)
    is_wrong = np.abs(saved["got.output"] - value) > saved["bound.output"]
    assert is_wrong.any((1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["rms_norm/plian/fp16"], "Did you mean rms_norm/plain/fp16?"),
        ([PLAIN, "--shape", "3"], "Its own is [7, 769]"),
        ([PLAIN, "--shape", "3,3,keys=1"], "cannot have that shape"),
        (["moe_fused_topk/softmax-plain/fp16", "--shape", "1,7"], "cannot have that shape"),
        ([PLAIN, "--shape", "999999,999999"], "over the limit"),
        ([PLAIN, "--save", "kernels.py/x.npz"], "is not a folder"),
    ],
)
def test_wrong_usage(cli, words, said):
    run = cli("replay", *words, "--impl", norm_file())
    assert (run.status, said in run.err) == (2, True), run.err
