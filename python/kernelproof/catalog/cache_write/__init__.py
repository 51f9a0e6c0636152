"""The write to a paged cache."""

from kernelproof.specs.signature import In, Out


def reshape_paged_cache(
    slot_ids: In, keys: In, values: In, key_cache: Out, value_cache: Out
) -> None:
    """Writes each token of `keys` and `values`, `[T, H, D]`, to `cache[slot // block_size,
    slot % block_size]`. The caches are `[blocks, block_size, H, D]`, and values may have another
    `D`. Slots are int32 or int64, and a negative one is padding. It copies bits, so fp8 works too.
    """
