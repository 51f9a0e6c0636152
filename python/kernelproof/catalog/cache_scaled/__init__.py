"""Writes to a KV cache that may be FP8."""

from kernelproof.specs.signature import In, Out


def reshape_and_cache_flash(
    key: In,
    value: In,
    key_cache: Out,
    value_cache: Out,
    slot_mapping: In,
    kv_cache_dtype: str = "auto",
    k_scale: In | None = None,
    v_scale: In | None = None,
) -> None:
    """`reshape_paged_cache` in vLLM's form. With `fp8` or `fp8_e4m3`, the caches are FP8 or bytes,
    and get `q8(key / k_scale)` and `q8(value / v_scale)`.
    """


def concat_and_cache_mla(
    kv_c: In,
    k_pe: In,
    kv_cache: Out,
    slot_mapping: In,
    kv_cache_dtype: str = "auto",
    scale: In | None = None,
) -> None:
    """Likewise writes each token's latent `kv_c`, and then `k_pe`, to one row of `kv_cache`, which
    is `[blocks, block_size, width]` or has one head.
    """
