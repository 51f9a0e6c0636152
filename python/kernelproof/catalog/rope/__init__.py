"""Rotary embedding."""

from kernelproof.specs.signature import In, Kernel, Out, Size, adapted_by


def _without_default_head_size(kernel: Kernel) -> Kernel:
    """Only the module can see every array's axes. Given `...`, it asks where it would guess."""

    def rotary_embedding(
        positions: In,
        query: Out,
        key: Out | None,
        cos_sin_cache: In,
        is_neox: bool = True,
        head_size: Size | None = None,
    ) -> None:
        size = ... if head_size is None else head_size
        kernel(positions, query, key, cos_sin_cache, is_neox, size)

    return rotary_embedding


@adapted_by(_without_default_head_size)
def rotary_embedding(
    positions: In,
    query: Out,
    key: Out | None,
    cos_sin_cache: In,
    is_neox: bool = True,
    head_size: Size | None = None,
) -> None:
    """Rotates `query` and `key` in place. Each has the shape of `positions` (int32 or int64, `[T]`
    or `[B, S]`), then `[heads, head_size]` or `[heads · head_size]`. `key` may have other heads, or
    be `None`.

    A row of `cos_sin_cache`, in fp32 or the query's dtype, is `rot/2` cosines and then `rot/2`
    sines. `is_neox` pairs element `i` with `i + rot/2`, else `2i` goes with `2i + 1`. Elements past
    `rot` are untouched. With no head axis, `head_size` is required; only `xllm_rope.so` takes
    `rot` for it, as xLLM does.
    """
    axes = [array.dim() - positions.dim() for array in (query, key) if array is not None]
    if head_size is None and 2 not in axes:
        raise ValueError(
            "rotary_embedding: head_size is None, and neither query nor key has a head axis, "
            "expected the size of a head"
        )
