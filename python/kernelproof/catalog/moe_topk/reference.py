"""Top-k routing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import TINY32, Bounded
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


@dataclass
class Routing:
    logits: Array  # [tokens, experts]
    topk: int
    is_softmax: bool
    bias: Array | None

    def __post_init__(self) -> None:
        # Renormalising makes small scores large, so here none may be lost to underflow.
        x = Approx(self.logits, flushed=0)
        if self.is_softmax:
            powers: Any = np.exp(x - x.max(-1, keepdims=True))
            total = powers.sum(-1, keepdims=True)
            self._scores = self._ranks = powers / total
            if (
                self.bias is None
            ):  # the sum is common to a row, so its error cannot change the order
                self._ranks = powers / Approx(total.value)
        else:
            self._scores = self._ranks = 1 / (1 + np.exp(-x))
        if self.bias is not None:
            self._ranks = self._ranks + Approx(self.bias)

    def best_ids(self) -> Array:
        ranks = self.logits
        if self.bias is not None:
            scores = softmax_for_ranking(ranks) if self.is_softmax else self._scores.value
            ranks = self.bias + scores
        return best_first(ranks)[:, : self.topk]

    def admits(self, ids: Array) -> Array:
        """For each token, whether fp32 scores within their bounds could have given these ids."""
        scores, error = self._ranks.value, self._ranks.error + TINY32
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
        chosen = self._scores[np.arange(len(ids))[:, None], ids]
        weights = chosen / chosen.sum(-1, keepdims=True) if renormalize else chosen
        value, error = weights.value, weights.error
        if renormalize and given is not None:
            scores, lost = chosen.value, self.topk * TINY32
            total = scores.sum(-1, keepdims=True)
            least = np.maximum(scores - TINY32, 0) / (total + GUARD)
            most = np.minimum((scores + TINY32) / np.maximum(total - lost, 0), 1)
            value = np.where(np.isnan(given), value, np.clip(given, least, most))
            error = np.where(weights.value > 0, error / weights.value, 0) * value
        return Bounded(FP32, value, error + 2 * TINY32)
