"""The weighted sum of each token's experts."""

from kernelproof.specs.signature import In, New, Out, Size


def moe_combine_result(
    gemm2: In, reduce_weight: In, N: Size, topk: Size, out: Out | None = None
) -> New:
    """Returns `[N, hidden]`, whose row `t` is `rnd(Σ_j reduce_weight[t, j] · gemm2[t · topk + j])`.
    The weights may be of any float type.
    """
    return gemm2.new_empty((N, gemm2.shape[-1]))
