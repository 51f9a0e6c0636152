"""RoPE with a norm before it, and RoPE along three axes."""

from collections.abc import Sequence

from kernelproof.specs.signature import In, Out


def fused_qk_norm_rope(
    qkv: Out,
    num_heads_q: int,
    num_heads_k: int,
    num_heads_v: int,
    head_dim: int,
    eps: float,
    q_weight: In,
    k_weight: In,
    cos_sin_cache: In,
    interleaved: bool,
    position_ids: In,
    weight_offset: float = 0.0,
) -> None:
    """In `qkv`, `[T, all heads · head_dim]`, each q and k head becomes
    `rnd(rope(n(x) · (weight + weight_offset)))`. Qwen3.5 and Gemma-3 need an offset of 1.
    `interleaved` is `not is_neox`, and a head has at most 1024 elements.
    """


def mrope(
    q: Out,
    k: Out,
    cos: In,
    sin: In,
    mrope_section: Sequence[int],
    head_size: int,
    rotary_dim: int,
    mrope_interleaved: bool = False,
) -> None:
    """Rotates `q` and `k`, `[T, heads · head_size]` or `[T, heads, head_size]`, in place and as
    NeoX. `cos` and `sin` are `[3, T, rotary_dim / 2]`, for time, height and width, and
    `mrope_section` counts the frequencies that take each. They lie in three runs. With
    `mrope_interleaved`, frequency `i` takes axis `i % 3` while that section lasts, and then time.
    """
