"""Calls that the xllm modules take for xLLM's callers, and that `kernelproof.ops` refuses."""

from collections.abc import Callable
from typing import Any

_OF_THE_ADDRESS_FORM = ("key_cache_ptrs", "value_cache_ptrs", "numel_per_block", "cache_dtype")


def _addresses(*args: Any, **kwargs: Any) -> None:
    if len(args) > 5 or any(name in kwargs for name in _OF_THE_ADDRESS_FORM):
        raise TypeError(
            "block_copy: got xLLM's form, whose addresses have no bounds to check against, "
            "expected block_copy(key_caches, value_caches, src_block_indices, dst_block_indices, "
            "cum_sum). Pass the lists of caches in place of their addresses, and drop "
            "numel_per_block and cache_dtype."
        )


REFUSALS: dict[str, Callable[..., None]] = {"block_copy": _addresses}
