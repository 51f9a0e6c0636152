"""Routing problems that every back end is held to, and their answers in float64."""

import numpy as np

INF, NAN = np.inf, np.nan


def problems():
    """The arguments of moe_fused_topk, in order."""
    rng = np.random.default_rng(0)
    for renormalize in (True, False):
        for experts, topk in ((3, 2), (64, 6), (130, 40), (1024, 12)):
            logits = np.float32(2 * rng.standard_normal((5, experts)) + [[0], [9], [-9], [0], [99]])
            bias = np.float32(rng.uniform(-4, 4, experts) / experts)
            yield logits, topk, renormalize, bias, "softmax"

        # The bias chooses experts whose scores are far too small for fp32.
        faint = np.float32([[0, -200, -201, 3], [500, -90, -95, -INF]])
        for scoring in ("softmax", "sigmoid"):
            yield faint, 2, renormalize, np.float32([0, 3, 2, 0]), scoring
        yield np.float32([[-200] * 8, -200 - np.arange(8)]), 3, renormalize, None, "sigmoid"


def assert_routed(problem, weights, ids):
    logits, topk, renormalize, bias, scoring = problem
    x = logits.astype(np.float64)
    if scoring == "softmax":
        scores = np.exp(x - np.logaddexp.reduce(x, -1, keepdims=True))
    else:
        scores = np.exp(-np.logaddexp(0, -x))
    due_ids = np.argsort(-(x if bias is None else scores + bias), -1, kind="stable")[:, :topk]
    due = np.take_along_axis(scores, due_ids, -1)
    np.testing.assert_array_equal(ids, due_ids)
    due = due / due.sum(-1, keepdims=True) if renormalize else due
    np.testing.assert_allclose(weights, due, rtol=1e-5, atol=1.2e-38)


NON_FINITE = (
    np.float32([[NAN, 0, 2, 1, 9], [0, 0, INF, 0, 0], [-INF] * 5, [0, 0, -INF, 0, 0]]),
    *(4, True, np.float32([0.5, 0.25, 0, 0, NAN]), "softmax"),
)


def assert_non_finite_routed(weights, ids):
    """A NaN ranks last, and only a NaN in the softmax itself reaches the weights."""
    assert ids.tolist() == [[1, 2, 3, 0], [2, 0, 1, 3], [0, 1, 2, 3], [0, 1, 3, 2]]
    assert np.isnan(weights[:3]).all()
    np.testing.assert_allclose(weights[3], [1 / 3, 1 / 3, 1 / 3, 0], rtol=1e-6)
