"""Which tokens top-k and top-p keep, and whether draws fit their distribution."""

from dataclasses import dataclass

import numpy as np

from kernelproof.numerics.expected import EPS32, accumulated
from kernelproof.numerics.formats import Array

_LOG_ODDS = 25  # a right sampler fails each comparison with a chance below 2 exp(-25), or 3e-11
_QUANTILES = np.linspace(0, 1, 33)[1:-1]


@dataclass
class Kept:
    """Each [rows, tokens]. Between `surely` and `perhaps` lie those that a rounding decides."""

    weights: Array
    surely: Array
    perhaps: Array
    share_error: Array  # [rows, 1], of a running sum over its total


def _ends_of_ties(ordered: Array) -> tuple[Array, Array]:
    """For each place, how many are better, and how many are at least as good."""
    places, differs = np.arange(ordered.shape[1]), ordered[:, 1:] != ordered[:, :-1]
    edge = np.ones((len(ordered), 1), bool)
    first = np.maximum.accumulate(np.where(np.hstack([edge, differs]), places, 0), 1)
    ends = np.where(np.hstack([differs, edge]), places + 1, len(places))
    return first, np.minimum.accumulate(ends[:, ::-1], 1)[:, ::-1]


def filtered(logits: Array, temperature: Array, k: Array, p: Array, keeps_ties: bool) -> Kept:
    """The options are [rows, 1]. Without `keeps_ties`, a kernel may keep only some of a tie."""
    logits = np.where(np.isnan(logits), -np.inf, logits)
    k = np.where((temperature <= 0) | (p <= 0), 1, np.where(k > 0, k, logits.shape[1]))
    temperature, p = np.where(temperature > 0, temperature, 1), np.where((p > 0) & (p < 1), p, 2)
    top = logits.max(1, keepdims=True, initial=-np.inf)
    weights = np.exp(np.where(logits == top, 0, (logits - top) / temperature)) * (logits > -np.inf)
    reach = np.abs(np.where(np.isfinite(top), top, 0)) / temperature + 20
    error = accumulated(np.minimum(k, logits.shape[1]) + 16) + 8 * EPS32 * reach

    order = np.argsort(-logits, 1, kind="stable")
    better, as_good = _ends_of_ties(np.take_along_axis(logits, order, 1))
    sums = np.pad(np.cumsum(np.take_along_axis(weights, order, 1), 1), ((0, 0), (1, 0)))
    before = better if keeps_ties else as_good - 1
    most = np.take_along_axis(sums, (better < k).sum(1, keepdims=True), 1)
    least = most if keeps_ties else np.take_along_axis(sums, np.minimum(k, logits.shape[1]), 1)
    ahead, at_most_ahead = (np.take_along_axis(sums, it, 1) for it in (better, before))
    surely = (before < k) & ((at_most_ahead < (p - error) * least) | (before == 0))
    perhaps = (better < k) & (ahead <= (p + error) * most)
    back = np.argsort(order, 1)
    surely, perhaps = (np.take_along_axis(it, back, 1) for it in (surely, perhaps))
    return Kept(weights, surely, perhaps, error)


def at_uniforms(kept: Kept, uniforms: Array, ids: Array) -> Array:
    """The given ids where running sums within their bounds could give them, else the exact ones."""
    low, high = (np.cumsum(kept.weights * it, 1) for it in (kept.surely, kept.perhaps))
    exact = np.argmax(high > uniforms * high[:, -1:], 1)
    at = (np.arange(len(ids)), ids.clip(0, low.shape[1] - 1))
    own, error = (kept.weights * kept.perhaps)[at], kept.share_error[:, 0]
    start = (low[at] - (kept.weights * kept.surely)[at]) / high[:, -1]
    fits = (start - error <= uniforms[:, 0]) & (uniforms[:, 0] - error <= high[at] / low[:, -1])
    return np.where((ids == at[1]) & (own > 0) & fits, ids, exact)


def _limit(variance: Array) -> Array:
    """Bernstein's, for a sum of independent terms from 0 to 1."""
    limit: Array = np.sqrt(2 * variance * _LOG_ODDS) + 2 * _LOG_ODDS / 3
    return limit


def misfit(kept: Kept, ids: Array) -> str:
    """Why independent draws would not give these, or nothing. It counts the draws of each token,
    and those among each share of a row's likeliest."""
    rows, width = kept.weights.shape
    at = (np.arange(rows), ids.clip(0, width - 1))
    weights = kept.weights * kept.perhaps
    is_possible = (ids == at[1]) & ((weights[at] > 0) | (~weights.any(1) & (ids == 0)))
    if not is_possible.all():
        row = int(is_possible.argmin())
        others = (~is_possible).sum() - 1
        return f"ids[{row}] is {ids[row]}, which has no chance; nor have {others} more"

    total = weights.sum(1, keepdims=True)
    chances = np.where(total > 0, weights / total, np.arange(width) == 0)
    doubt = 2 * (chances * ~kept.surely).sum() + kept.share_error.sum()
    counts, due = np.bincount(ids, minlength=width), chances.sum(0)
    excess = np.abs(counts - due) - _limit((chances * (1 - chances)).sum(0)) - doubt
    if excess.max() > 0:
        token = int(excess.argmax())
        return f"token {token} was drawn {counts[token]} times in {rows}, expected {due[token]:.0f}"

    own = chances[at][:, None]
    ahead, tied = ((chances * it).sum(1, keepdims=True) for it in (chances > own, chances == own))
    among = np.clip((_QUANTILES - ahead) / tied, 0, 1).sum(0)
    excess = (
        np.abs(among - rows * _QUANTILES) - _limit(rows * _QUANTILES * (1 - _QUANTILES)) - doubt
    )
    if excess.max() > 0:
        share, found = _QUANTILES[excess.argmax()], among[excess.argmax()] / rows
        return (
            f"the likeliest tokens that have {share:.0%} of the chance got {found:.0%} of the draws"
        )
    return ""
