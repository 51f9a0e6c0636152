"""DeepSeek's choice of experts, among the best groups."""

from kernelproof.specs.signature import Choosing, In, New, Size


def grouped_topk(
    scores: In,
    n_group: int,
    topk_group: int,
    topk: Size,
    renormalize: bool = True,
    routed_scaling_factor: float = 1.0,
    bias: Choosing | None = None,
    scoring_func: int = 1,
) -> tuple[New, New]:
    """`moe_fused_topk` among the best `topk_group` of `n_group` runs of experts. A score is the
    sigmoid, or with `scoring_func=0` the input. A group counts for the sum of its best two
    `score + bias`, or with no bias for its best score. `renormalize` divides the chosen scores by
    their sum plus 1e-20, and then the factor applies.
    """
    weights = scores.new_empty((*scores.shape[:-1], topk)).float()
    return weights, weights.int()
