"""Attention, on contiguous keys and on a paged cache."""

from kernelproof.specs.signature import In, Out


def attention(
    out: Out,
    q: In,
    k: In,
    v: In,
    scale: float | None = None,
    mask: str = "none",
    window: int = 0,
    prefix: int = 0,
    sink: In | None = None,
    lse: Out | None = None,
    kv_lens: In | None = None,
    softcap: float | None = None,
) -> None:
    """`softmax(scale · q kᵀ) v` on `[B, tokens, heads, size]`. See [attention](attention.md)."""


def paged_attention(
    out: Out,
    q: In,
    key_cache: In,
    value_cache: In,
    block_table: In,
    kv_lens: In,
    q_starts: In | None = None,
    scale: float | None = None,
    mask: str = "causal",
    window: int = 0,
    prefix: int = 0,
    sink: In | None = None,
    lse: Out | None = None,
    softcap: float | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> None:
    """`attention` for packed queries, on the caches that `reshape_paged_cache` writes, or on FP8
    caches with their scales.
    """
