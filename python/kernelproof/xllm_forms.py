"""Keeps `kernelproof.ops` from the unchecked forms that the modules take for xLLM's callers."""

import inspect
from collections.abc import Callable
from typing import Any

Kernel = Callable[..., Any]

_OF_THE_ADDRESS_FORM = ("key_cache_ptrs", "value_cache_ptrs", "numel_per_block", "cache_dtype")


def refuse_addresses(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if len(args) > 5 or any(name in kwargs for name in _OF_THE_ADDRESS_FORM):
        raise TypeError(
            "block_copy: got xLLM's form, whose addresses have no bounds to check against, "
            "expected block_copy(key_caches, value_caches, src_block_indices, dst_block_indices, "
            "cum_sum). Pass the lists of caches in place of their addresses, and drop "
            "numel_per_block and cache_dtype."
        )


def without_default_head_size(kernel: Kernel) -> Kernel:
    """Only the module can see every array's axes. Given `...`, it asks where it would guess."""

    def rotary_embedding(
        positions: Any,
        query: Any,
        key: Any,
        cos_sin_cache: Any,
        is_neox: bool = True,
        head_size: int | None = None,
    ) -> None:
        kernel(
            positions, query, key, cos_sin_cache, is_neox, ... if head_size is None else head_size
        )

    rotary_embedding.__doc__ = kernel.__doc__
    rotary_embedding.__signature__ = inspect.signature(kernel)  # type: ignore[attr-defined]
    return rotary_embedding
