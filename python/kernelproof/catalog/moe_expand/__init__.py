"""The permutation of tokens by expert."""

from kernelproof.specs.signature import In, New


def moe_expand_input(
    input: In,
    gather_index: In,
    cusum_token_count: In | None = None,
    start_expert_id: int = 0,
    expert_size: int = 0,
) -> New:
    """Returns `input[gather_index]`, with zeros for a negative index. After `moe_compute_index`,
    the index is `dst_src // topk`. With `cusum_token_count`, the `[experts + 1]` first rows of the
    experts, only the rows of `expert_size` experts are gathered, and zeros follow them.
    """
    return input.new_empty((gather_index.shape[0], input.shape[1]))
