"""The combine in torch."""

from torch import Tensor


def torch_moe_combine_result(
    gemm2: Tensor, reduce_weight: Tensor, N: int, topk: int, out: Tensor | None = None
) -> Tensor:
    rows = gemm2.reshape(N, topk, gemm2.shape[-1]).float()
    total = (rows * reduce_weight.reshape(N, topk, 1).float()).sum(1).to(gemm2.dtype)
    return total if out is None else out.copy_(total)
