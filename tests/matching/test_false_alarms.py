"""Right kernels pass on random formulas, also with data whose errors are far from independent."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelproof.matching.answers import answer_to
from kernelproof.matching.call import Call
from kernelproof.matching.power import measure_noise
from kernelproof.testing import Inconclusive, assert_matches
from kernelproof.torch.traced.step import Manner
from soak import sample_and_whole

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
DATA = {
    "normal": torch.randn,
    "positive": torch.rand,
    "offset": lambda *shape: torch.randn(shape) + 8,
    "constant": lambda *shape: torch.rand(()).expand(shape) + 0.1,
    "constant rows": lambda *shape: torch.randn(shape[0], 1).repeat(1, shape[1]),
    "equal rows": lambda *shape: torch.randn(shape[1]).repeat(shape[0], 1),
    "heavy tails": lambda *shape: torch.randn(shape) * torch.randn(shape).exp(),
    "sparse": lambda *shape: torch.randn(shape) * (torch.rand(shape) < 0.05),
}
STAGES = [
    lambda x, y, w: x @ w,
    lambda x, y, w: x @ w.abs() / 8,
    lambda x, y, w: x + y,
    lambda x, y, w: x * y,
    lambda x, y, w: x + 0.1,
    lambda x, y, w: x * 1.003,
    lambda x, y, w: x * x,
    lambda x, y, w: x + F.gelu(x @ w),
    lambda x, y, w: x * x.sigmoid(),
    lambda x, y, w: x.relu(),
    lambda x, y, w: x.tanh(),
    lambda x, y, w: x.softmax(-1),
    lambda x, y, w: x.float().log_softmax(-1).to(x.dtype),  # torch's 16-bit one rounds within
    lambda x, y, w: x - x.mean(-1, keepdim=True),
    lambda x, y, w: x - x.mean(0),
    lambda x, y, w: x / (x.abs().amax() + 1),
    lambda x, y, w: x * (x.square().mean(-1, keepdim=True) + 1e-3).rsqrt(),
    lambda x, y, w: F.layer_norm(x, x.shape[-1:], eps=1e-3),
    lambda x, y, w: x.cumsum(-1) / 8,
    lambda x, y, w: (x @ y.T / x.shape[-1]).softmax(-1) @ y,
    lambda x, y, w: F.scaled_dot_product_attention(x[None, None], y[None, None], x[None, None])[
        0, 0
    ],
    lambda x, y, w: torch.where(x > y, x, -y),
]
ENDS = [lambda x: x, lambda x: x, lambda x: x.mean(-1), lambda x: x.mean(0), lambda x: x.mean()]


def outcomes(seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    stages, end = choose.choices(STAGES, k=choose.randint(1, 5)), choose.choice(ENDS)
    dtype, rows, width = (
        choose.choice(DTYPES),
        choose.choice([1, 7, 300]),
        choose.choice([3, 64, 300]),
    )
    x, y = (DATA[choose.choice(list(DATA))](rows, width).to(dtype) for _ in "xy")
    w = (torch.randn(width, width) / width**0.5).to(dtype)
    some = [choose.choice([dtype, torch.float32]) for _ in stages]

    def computing_in(types):
        def function(x, y, w):
            for stage, own in zip(stages, types, strict=True):
                x = stage(x.to(own), y.to(own), w.to(own))
            return end(x).to(dtype)

        return function

    reference = computing_in([dtype] * len(stages))
    for kernel in (reference, computing_in([torch.float32] * len(stages)), computing_in(some)):
        try:
            assert_matches(kernel, reference, x, y, w)
            yield "passed"
        except Inconclusive:
            yield "inconclusive"


@sample_and_whole("seeds", 60, 1500)
def test_a_kernel_may_keep_all_roundings_or_none_or_some(seeds):
    found = Counter(outcome for seed in range(seeds) for outcome in outcomes(seed))
    assert found["passed"] > 2 * found["inconclusive"]


ORDERS = {"as given": lambda x: x, "rising": np.sort, "falling": lambda x: -np.sort(-x)}
TERMS = DATA | {
    "squares": lambda *shape: torch.randn(shape) ** 2,
    "one large": lambda *shape: (6 * torch.randn(shape)).exp(),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("data", TERMS)
@pytest.mark.parametrize("shape", [(2000, 9), (100, 3000), (2, 300_000)], ids=str)
def test_one_running_sum_in_any_order(order, data, shape):
    def kernel(x):
        return torch.from_numpy(ORDERS[order](x.numpy()).cumsum(-1, dtype=np.float32)[:, -1].copy())

    torch.manual_seed(0)
    x = TERMS[data](*shape)
    try:
        assert_matches(kernel, lambda x: x.sum(-1), x)
    except Inconclusive as why:
        is_sorted = order != "as given" and shape[1] > 1000
        assert is_sorted or shape[1] > 100_000 or "one value throughout" in str(why)


def test_errors_within_their_bounds_fail_if_all_are_large():
    torch.manual_seed(0)
    a, b = torch.rand(2, 256, 256)
    bound = assert_matches(torch.mm, torch.mm, a, b).atol
    with pytest.raises(AssertionError, match="noisier than rounding makes it"):
        assert_matches(lambda a, b: a @ b + bound / 2 * (a - 0.5).sign(), torch.mm, a, b)


def test_truncation_shows_as_bias():
    def reference(x, y):
        return x * y * y

    def truncating(x, y):
        return (reference(x.float(), y.float()).view(torch.int32) >> 16).short().view(x.dtype)

    torch.manual_seed(0)
    with pytest.raises(AssertionError, match="bias toward zero"):
        assert_matches(truncating, reference, *torch.randn(2, 20_000).bfloat16())


def test_the_bound_stays_sharp_through_eight_products():
    def chain(x, weights, scale=1.0):
        for w in weights:
            x = F.gelu(x @ w) * 1.5
        return x * scale

    torch.manual_seed(0)
    x, weights = torch.randn(64, 256), torch.randn(8, 256, 256) / 16
    assert_matches(chain, chain, x, weights)
    with pytest.raises(AssertionError, match="DRIFT"):
        assert_matches(lambda *args: chain(*args, 1.0002), chain, x, weights)


def test_measuring_the_16_bit_noise_leaves_that_of_a_long_sum():
    def deviation(dtype):
        call = Call(lambda x: (x.sum(-1) - 30_000).to(dtype), [x])
        answer = answer_to(call, Manner())
        measure_noise(call, answer)
        return answer.sharpened(answer.expected)["output"].deviation, answer.measured

    torch.manual_seed(0)
    x = 1 + torch.rand(200, 20_000)
    (narrow, measured), (wide, _) = deviation(torch.float16), deviation(torch.float32)
    assert measured["output"].share < 0.5
    assert (narrow >= 0.99 * wide).all()
