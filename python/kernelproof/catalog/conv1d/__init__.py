"""The short causal convolution before a gated delta rule."""

from kernelproof.specs.signature import In, New, Out


def causal_conv1d_fn(
    x: In,
    weight: In,
    bias: In | None,
    conv_states: Out | None,
    query_start_loc: In | None,
    cache_indices: In | None = None,
    has_initial_state: In | None = None,
    activation: str | None = "silu",
    pad_slot_id: int = -1,
) -> New:
    """Returns `y[c, t] = rnd(silu(bias[c] + Σ_j weight[c, j] · x[c, t − W + 1 + j]))` for packed
    sequences. `x` and `y` are `[C, tokens]`, and are fastest with the channels contiguous, as `y`
    has them. W is at most 4. `conv_states` is `[slots, C, W − 1]` with any strides, and gets each
    sequence's last inputs, oldest first. They are its history only where `has_initial_state`, a
    bool array, says so. A sequence whose slot is negative or `pad_slot_id` gives zeros, as do
    tokens that are in no sequence.
    """
    return x.new_empty((x.shape[1], x.shape[0])).T


def causal_conv1d_update(
    x: In,
    conv_state: Out,
    weight: In,
    activation: str | None = "silu",
    bias: In | None = None,
    conv_state_indices: In | None = None,
    num_accepted_tokens: In | None = None,
    query_start_loc: In | None = None,
    max_query_len: int = -1,
    pad_slot_id: int = -1,
) -> New:
    """The same for decoding: `x` is `[tokens, C]`, with one token for each sequence unless
    `query_start_loc` is given, and every sequence has a history. With `num_accepted_tokens`, that
    history starts at its state's entry `num_accepted_tokens − 1`, and the state gets the history's
    last W − 2 inputs and then the new ones, as far as they fit. `max_query_len` is not used.
    """
    return x.new_empty(x.shape)
