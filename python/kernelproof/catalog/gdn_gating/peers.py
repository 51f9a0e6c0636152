"""The gates in torch."""

from torch import Tensor
from torch.nn import functional


def torch_fused_gdn_gating(
    A_log: Tensor, a: Tensor, b: Tensor, dt_bias: Tensor, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Tensor, Tensor]:
    softplus = functional.softplus(a.float() + dt_bias, beta, threshold)
    return -A_log.float().exp() * softplus, b.sigmoid()
