"""Top-k routing in float64, with its bounds. docs/bounds.md has the derivation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof.numerics.expected import EPS32, TINY32, Bounded, accumulated
from kernelproof.numerics.formats import FP32, Array

GUARD = 1e-20  # what transformers adds to the sum that renormalises


def best_first(ranks: Array) -> Array:
    """Of equals the lower id is first, and NaN is last."""
    return np.argsort(-ranks, -1, kind="stable")


def softmax_for_ranking(x: Array) -> Array:
    """It leaves NaN out, so that only that logit ranks last. Those at an infinite maximum share."""
    top = np.nanmax(x, -1, keepdims=True, initial=-np.inf)
    powers = np.exp(np.where(x == top, 0, x - top))
    shares: Array = powers / np.nansum(powers, -1, keepdims=True)
    return shares


def _size(x: Array) -> Array:
    """The magnitude that an exponent's error goes with. An infinite one has none."""
    return np.where(np.isfinite(x), np.abs(x), 0)


@dataclass
class Routing:
    logits: Array  # [tokens, experts]
    topk: int
    is_softmax: bool
    bias: Array | None

    def __post_init__(self) -> None:
        x = self.logits
        top = x.max(-1, keepdims=True, initial=-np.inf) if self.is_softmax else np.zeros(())
        self.log_scores = x - top if self.is_softmax else -np.logaddexp(0, -x)

        # An exponent's absolute error, from scaling and shifting it, is the score's relative error.
        self.roundings = 8 + 4 * (_size(x) + _size(top))

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        """With the number of roundings in each."""
        powers = np.exp(self.log_scores)
        if self.is_softmax:
            return _divided(powers, self.roundings, powers, self.roundings)
        return powers, self.roundings

    def best_ids(self) -> Array:
        ranks = self.logits
        if self.bias is not None:
            ranks = self.bias + (softmax_for_ranking(ranks) if self.is_softmax else self._scores[0])
        return best_first(ranks)[:, : self.topk]

    def admits(self, ids: Array) -> Array:
        """For each token, whether fp32 scores within their bounds could have given these ids."""
        scores, roundings = self._scores
        # Without a bias, the softmax's sum is common to a row, and cannot change its order.
        roundings = self.roundings + 4 * self.is_softmax if self.bias is None else roundings
        error = scores * accumulated(roundings) + TINY32
        if self.bias is not None:
            error += 2 * EPS32 * (scores + np.abs(self.bias))
            scores = scores + self.bias

        experts, tokens = scores.shape[1], np.arange(len(scores))
        valid = ((ids >= 0) & (ids < experts)).all(-1)
        valid &= (np.diff(np.sort(ids, -1)) != 0).all(-1)

        # Each choice must reach the least that every later choice, and every other expert, can be.
        chosen = (tokens[:, None], ids.clip(0, experts - 1))
        least, most = scores - error, (scores + error)[chosen]
        least_chosen = least[chosen]
        least[chosen] = -np.inf
        rivals = np.concatenate([least_chosen[:, 1:], least.max(-1, keepdims=True)], -1)
        rivals = np.maximum.accumulate(rivals[:, ::-1], -1)[:, ::-1]
        admitted: Array = valid & (most >= rivals).all(-1)
        return admitted

    def weights(self, ids: Array, renormalize: bool, given: Array | None = None) -> Bounded:
        """With the `given` weights, the scores may underflow and their sum may be guarded."""
        scores, roundings = (np.take_along_axis(each, ids, -1) for each in self._scores)
        value = scores
        if renormalize:
            value, roundings = _divided(scores, roundings, scores, roundings)
        if renormalize and given is not None:
            total, lost = scores.sum(-1, keepdims=True), self.topk * TINY32
            least = np.maximum(scores - TINY32, 0) / (total + GUARD)
            most = np.minimum((scores + TINY32) / np.maximum(total - lost, 0), 1)
            value = np.where(np.isnan(given), value, np.clip(given, least, most))
        return Bounded(FP32, value, value * accumulated(roundings) + 2 * TINY32)


def _divided(x: Array, roundings: Array, terms: Array, of_terms: Array) -> tuple[Array, Array]:
    """x / Σ terms, and its roundings: its own, the terms' weighted mean, a sum's, a division's."""
    total = terms.sum(-1, keepdims=True)
    inherited = (terms * of_terms).sum(-1, keepdims=True) / total
    return x / total, roundings + inherited + terms.shape[-1] + 4
