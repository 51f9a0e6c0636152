"""Top-k routing in fp32, right and wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelproof.catalog.moe_topk.reference import GUARD, best_first, softmax_for_ranking
from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.faults import Rounding, fp32, nearest, unrounded
from kernelproof.specs.spec import Kernel, Mutants


@dataclass(frozen=True)
class Topk:
    """The right algorithm, with each step open to replacement."""

    exp: Callable[[Array], Array] = np.exp
    total: Callable[[Array], Array] = faults.pairwise_sum
    shift: Callable[[Array], Array] = lambda x: x.max(-1, keepdims=True, initial=-np.inf)
    order: Callable[[Array], Array] = best_first
    arrange: Callable[[Array], Array] = lambda ids: ids
    renormalizes: Callable[[bool], bool] = lambda asked: asked
    round_scores: Rounding = unrounded
    ranks_by_score: bool = False
    bias_counts: tuple[str, ...] = ("sigmoid", "softmax")
    weighs_the_bias: bool = False
    minds_underflow: bool = True
    id_type: type = np.int32

    def __call__(
        self,
        gating_output: Array,
        topk: int,
        renormalize: bool = True,
        correction_bias: Array | None = None,
        scoring_func: str = "softmax",
    ) -> tuple[Array, Array]:
        x = fp32(gating_output)
        if scoring_func == "softmax":
            scores = self.exp(x - self.shift(x))
            scores /= self.total(scores)
        else:
            scores = 1 / (1 + self.exp(-x))
        scores = self.round_scores(scores, gating_output.dtype)
        ranks = scores if self.ranks_by_score else x
        if correction_bias is not None and scoring_func in self.bias_counts:
            is_spoilt = np.isnan(scores) & (scoring_func == "softmax")
            ranks = np.where(is_spoilt, softmax_for_ranking(x), scores) + fp32(correction_bias)
            scores = ranks if self.weighs_the_bias else scores
        ids = self.arrange(self.order(ranks)[..., :topk])
        weights = np.take_along_axis(scores, ids, -1)
        if self.renormalizes(renormalize):
            totals = self.total(weights)
            weights /= totals
            if self.minds_underflow:  # there a score is the logit's exponential, times a constant
                logits = np.take_along_axis(x, ids, -1)
                powers = np.exp(logits - logits.max(-1, keepdims=True))
                weights = np.where(totals < 1e-30, powers / faults.pairwise_sum(powers), weights)
        return weights, ids.astype(self.id_type)


def _higher_id_first(ranks: Array) -> Array:
    return np.arange(ranks.shape[-1])[::-1][best_first(ranks[..., ::-1])]


def _with_last_expert_lost(ranks: Array) -> Array:
    ranks = ranks.copy()
    ranks[..., -1] = np.nan if ranks.shape[-1] % 32 else ranks[..., -1]
    return best_first(ranks)


def _by_24_bits(ranks: Array) -> Array:
    return best_first((ranks.view(np.uint32) & np.uint32(0xFFFFFF00)).view(np.float32))


def _with_finite_mask(ranks: Array) -> Array:
    order = best_first(ranks)
    sorted_ranks = np.take_along_axis(ranks, order, -1)
    return np.where(np.isfinite(sorted_ranks) & (sorted_ranks < -1e4), order[..., :1], order)


def of_moe_fused_topk() -> Mutants:
    bugs: dict[str, Kernel] = {
        "does not subtract the maximum": Topk(shift=np.zeros_like),
        "starts the maximum at 0": Topk(shift=lambda x: x.max(-1, keepdims=True, initial=0)),
        "always renormalises": Topk(renormalizes=lambda _: True),
        "never renormalises": Topk(renormalizes=lambda _: False),
        "16-bit scores": Topk(round_scores=nearest),
        "sums only 32 lanes of 64": Topk(total=lambda x: faults.pairwise_sum(x[..., :32])),
        "divides 0 by 0": Topk(minds_underflow=False),
        "loses the tail's last expert": Topk(order=_with_last_expert_lost),
        "packs the id into the score": Topk(order=_by_24_bits),
        "masks a chosen expert with -1e4": Topk(order=_with_finite_mask),
        "adds 1e-6 to a sum": Topk(total=lambda x: faults.pairwise_sum(x) + np.float32(1e-6)),
        "clamps a sum at 1e-7": Topk(total=lambda x: faults.pairwise_sum(x).clip(np.float32(1e-7))),
        "reuses the arrays that it returned": faults.reusing_results(Topk()),
        "sorts the chosen by id": Topk(arrange=lambda ids: np.sort(ids, -1)),
        "ignores the bias": Topk(bias_counts=()),
        "ignores the bias with softmax": Topk(bias_counts=("sigmoid",)),
        "weighs the bias": Topk(weighs_the_bias=True),
        "returns int64 ids": Topk(id_type=np.int64),
        "ignores strides": faults.reading_contiguously(0)(Topk()),
    }
    fast = Topk(exp=faults.fast_exp, total=faults.serial_sum)
    lapses = {
        "ties go to the higher id": Topk(order=_higher_id_first),
        "NaN ranks first": Topk(order=lambda r: best_first(np.where(np.isnan(r), np.inf, r))),
        "ranks by saturated scores": Topk(ranks_by_score=True),
        "ranks -0 below +0": Topk(
            order=lambda r: best_first(r - np.float32(1e-30) * np.signbit(r))
        ),
        "adds 1e-20 to a sum": Topk(
            total=lambda x: faults.pairwise_sum(x) + np.float32(GUARD), minds_underflow=False
        ),
    }
    return Mutants(bugs, {"pairwise sums": Topk(), "fast exponential, serial sums": fast}, lapses)
