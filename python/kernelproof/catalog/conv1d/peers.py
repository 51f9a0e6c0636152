"""The convolution by torch's conv1d, a sequence at a time."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional


def torch_causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor | None,
    query_start_loc: Tensor | None,
    cache_indices: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    activation: str | None = "silu",
    pad_slot_id: int = -1,
) -> Tensor:
    starts = [0, x.shape[1]] if query_start_loc is None else query_start_loc.tolist()
    firsts = [
        0 if has_initial_state is not None and has_initial_state[n] else None
        for n in range(len(starts) - 1)
    ]
    slots = _padded(cache_indices, pad_slot_id)
    return _convolve(x, weight, bias, conv_states, starts, slots, firsts, activation)


def torch_causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    bias: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    query_start_loc: Tensor | None = None,
    max_query_len: int = -1,
    pad_slot_id: int = -1,
) -> Tensor:
    starts = list(range(len(x) + 1)) if query_start_loc is None else query_start_loc.tolist()
    accepted = num_accepted_tokens
    firsts = [0] * (len(starts) - 1) if accepted is None else (accepted - 1).tolist()
    slots = _padded(conv_state_indices, pad_slot_id)
    given = conv_state, starts, slots, firsts, activation, accepted is not None
    return _convolve(x.T, weight, bias, *given).T


def _padded(slots: Tensor | None, pad_slot_id: int) -> Tensor | None:
    return None if slots is None else slots.where(slots != pad_slot_id, -1)


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    states: Tensor | None,
    starts: list[int],
    slots: Tensor | None,
    firsts: list[int | None] | list[int],
    activation: str | None,
    speculates: bool = False,
) -> Tensor:
    """`firsts` say where in its state each sequence's history starts, if it has one."""
    out, past = torch.zeros_like(x), weight.shape[1] - 1
    if slots is not None and states is not None and (slots >= len(states)).any():
        raise IndexError("a slot is out of range")
    for n, ((start, end), first) in enumerate(zip(itertools.pairwise(starts), firsts, strict=True)):
        slot = n if slots is None else int(slots[n])
        if slot < 0 or start == end:
            continue
        history = x.new_zeros(len(x), past)
        if states is not None and first is not None:
            history = states[slot, :, first : first + past]
        inputs = torch.cat([history, x[:, start:end]], 1)
        offset = None if bias is None else bias.float()
        y = functional.conv1d(inputs.float(), weight.float()[:, None], offset, groups=len(x))
        out[:, start:end] = functional.silu(y.to(x.dtype)) if activation else y
        if states is not None:
            kept = inputs[:, 1 if speculates else end - start :][:, : states.shape[2]]
            states[slot, :, : kept.shape[1]] = kept
    return out
