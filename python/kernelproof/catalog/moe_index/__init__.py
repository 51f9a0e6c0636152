"""The sort of tokens by expert."""

from kernelproof.specs.signature import In, New, Size


def moe_compute_index(expert_id: In, num_experts: Size) -> tuple[New, New, New]:
    """Sorts the flattened int32 or int64 ids stably. Returns int32 `src_dst` (each entry's place),
    `dst_src` (each place's entry) and `expert_sizes`. A negative id is padding: it is not counted,
    and its `src_dst` and the tail of `dst_src` are −1.
    """
    new, entries = expert_id.int().new_empty, expert_id.numel()
    return new(entries), new(entries), new(num_experts)
