"""The copy of blocks within a paged cache."""

from collections.abc import Sequence
from typing import Any

from kernelproof.specs.signature import In, Kernel, Out, adapted_by

_OF_THE_ADDRESS_FORM = ("key_cache_ptrs", "value_cache_ptrs", "numel_per_block", "cache_dtype")


def _without_addresses(kernel: Kernel) -> Kernel:
    def call(*args: Any, **kwargs: Any) -> None:
        if len(args) > 5 or any(name in kwargs for name in _OF_THE_ADDRESS_FORM):
            raise TypeError(
                "block_copy: got xLLM's form, whose addresses have no bounds to check against, "
                "expected block_copy(key_caches, value_caches, src_block_indices, "
                "dst_block_indices, cum_sum). Pass the lists of caches in place of their "
                "addresses, and drop numel_per_block and cache_dtype."
            )
        kernel(*args, **kwargs)

    return call


@adapted_by(_without_addresses)
def block_copy(
    key_caches: Sequence[Out],
    value_caches: Sequence[Out],
    src_block_indices: In,
    dst_block_indices: In,
    cum_sum: In,
) -> None:
    """Copies blocks within each layer's caches, which are `[blocks, ...]` and need agree only in
    `blocks`. Indices are int32, and `cum_sum` counts destinations inclusively: sources `[3, 7]`,
    destinations `[1, 2, 5]` and `cum_sum` `[2, 3]` copy 3→1, 3→2 and 7→5. One GPU launch serves up
    to 128 layers whose blocks are contiguous and alike.

    `xllm_cache.so` alone also takes xLLM's form: int64 arrays of contiguous caches' addresses, and
    at the end `numel_per_block` (under 4 GiB) and `cache_dtype`. An address has no size and names
    no tensor, so that form cannot check for an index past the end, or tell torch of its writes.
    """
