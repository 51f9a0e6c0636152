"""The cache write in torch."""

from torch import Tensor


def torch_reshape_paged_cache(
    slot_ids: Tensor, keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor
) -> None:
    kept = slot_ids >= 0
    slots, (blocks, block_size) = slot_ids[kept].long(), key_cache.shape[:2]
    if (slots >= blocks * block_size).any():  # indexing raises too, but after it wrote the rest
        raise IndexError("a slot is past the cache")
    for source, cache in ((keys, key_cache), (values, value_cache)):
        cache[slots // block_size, slots % block_size] = source[kept]
