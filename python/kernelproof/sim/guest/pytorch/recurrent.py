"""The fused cells that LSTMs and GRUs use on CUDA, and that torch has for no other device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(of_input: Tensor, of_hidden: Tensor, cell: Tensor, *biases: Tensor | None) -> Any:
    sums = _biased(of_input, biases[0]) + _biased(of_hidden, biases[1])
    admit, forget, new, emit = sums.chunk(4, 1)
    admit, forget, new, emit = admit.sigmoid(), forget.sigmoid(), new.tanh(), emit.sigmoid()
    cell = forget * cell + admit * new
    return emit * cell.tanh(), cell, torch.cat([admit, forget, new, emit], 1)


def _lstm_backward(
    to_hidden: Tensor | None,
    to_cell: Tensor | None,
    before: Tensor,
    after: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> Any:
    admit, forget, new, emit = gates.chunk(4, 1)
    to_hidden, shown = torch.zeros_like(after) if to_hidden is None else to_hidden, after.tanh()
    total = _biased(to_hidden * emit * (1 - shown**2), to_cell)
    parts = (
        total * new * admit * (1 - admit),
        total * before * forget * (1 - forget),
        total * admit * (1 - new**2),
        to_hidden * shown * emit * (1 - emit),
    )
    to_gates = torch.cat(parts, 1)
    return to_gates, total * forget, to_gates.sum(0) if has_bias else None


def _gru(of_input: Tensor, of_hidden: Tensor, hidden: Tensor, *biases: Tensor | None) -> Any:
    given, own = _biased(of_input, biases[0]).chunk(3, 1), _biased(of_hidden, biases[1]).chunk(3, 1)
    reset, keep = (given[0] + own[0]).sigmoid(), (given[1] + own[1]).sigmoid()
    new = (given[2] + reset * own[2]).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, own[2]], 1)


def _gru_backward(to_hidden: Tensor, saved: Tensor, has_bias: bool) -> Any:
    reset, keep, new, hidden, own_new = saved.chunk(5, 1)
    to_new = to_hidden * (1 - keep) * (1 - new**2)
    to_reset = to_new * own_new * reset * (1 - reset)
    to_keep = to_hidden * (hidden - new) * keep * (1 - keep)
    sides = [torch.cat([to_reset, to_keep, last], 1) for last in (to_new, to_new * reset)]
    return *sides, to_hidden * keep, *(side.sum(0) if has_bias else None for side in sides)


CELLS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
