"""The choice of each token's experts."""

from kernelproof.specs.signature import Choosing, In, New, Size


def moe_fused_topk(
    gating_output: In,
    topk: Size,
    renormalize: bool = True,
    correction_bias: Choosing | None = None,
    scoring_func: str = "softmax",
) -> tuple[New, New]:
    """From logits `[..., experts]`, of up to 1024 experts, returns fp32 weights and int32 ids
    `[..., topk]`, best first. A weight is the expert's `softmax` or `sigmoid` score. Experts rank
    by logit, or by `score + correction_bias`. Ties go to the lower id and NaN ranks last, so ids
    are always distinct and in range. `renormalize` divides the weights by their sum, even where
    every score underflows.
    """
    weights = gating_output.new_empty((*gating_output.shape[:-1], topk)).float()
    return weights, weights.int()
