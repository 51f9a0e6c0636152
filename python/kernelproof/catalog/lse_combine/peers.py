"""The merge in torch."""

import math

import torch
from torch import Tensor


def torch_lse_combine(
    output: Tensor,
    shared_o: Tensor,
    shared_lse: Tensor,
    unshared_o: Tensor,
    unshared_lse: Tensor,
    natural_log: bool = False,
) -> None:
    logs = torch.stack([shared_lse, unshared_lse]).reshape(2, *output.shape[:-1], 1)
    shares = ((logs - logs.amax(0)) * (1 if natural_log else math.log(2))).softmax(0)
    terms = shares * torch.stack([shared_o, unshared_o])
    output.copy_(terms.masked_fill(logs == -math.inf, 0).sum(0))
