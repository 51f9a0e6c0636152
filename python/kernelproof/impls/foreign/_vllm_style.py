"""What the adapters of vLLM and of ixformer share: both follow vLLM's older calls."""

from typing import Any


def head_size_of(positions: Any, query: Any, cos_sin_cache: Any, head_size: int | None) -> int:
    has_head_axis = query.dim() == positions.dim() + 2
    return int(query.shape[-1] if has_head_axis else head_size or cos_sin_cache.shape[-1])
