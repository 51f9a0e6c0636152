"""A stand-in with FlashMLA's calls, for sequences that fill their pages."""


def get_mla_metadata(cache_seqlens, num_q_tokens_per_head_k, num_heads_k):
    return (num_q_tokens_per_head_k, num_heads_k), None


def flash_mla_with_kvcache(q, k_cache, block_table, cache_seqlens, head_dim_v, metadata, splits):
    batch, queries, heads, size = q.shape
    assert (metadata, splits, k_cache.shape[1:]) == ((queries * heads, 1), None, (64, 1, size))
    keys = k_cache[block_table].view(batch, 1, -1, size).float()
    scores = q.float() @ keys.mT * size**-0.5
    return (scores.softmax(-1) @ keys[..., :head_dim_v]).to(q.dtype), scores.logsumexp(-1).mT
