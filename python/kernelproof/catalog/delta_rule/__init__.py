"""The gated delta rule."""

from kernelproof.specs.signature import In, New, Out


def fused_recurrent_gated_delta_rule(
    q: In,
    k: In,
    v: In,
    g: In,
    beta: In,
    scale: float | None = None,
    initial_state: Out | None = None,
    inplace_final_state: bool = True,
    cu_seqlens: In | None = None,
    ssm_state_indices: In | None = None,
    num_accepted_tokens: In | None = None,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[New, New]:
    """For each token, `S ← exp(g) · S`, then `S ← S + beta · k (v − Sᵀk)ᵀ`, and
    `o = rnd(scale · Sᵀq)`. Returns `(o, final state)`. `q` and `k` are `[B, T, Hk, K]` with K at
    most 256, `v` is `[B, T, Hv, V]`, `g` and `beta` are `[B, T, Hv]`, and a state is fp32
    `[Hv, K, V]`. With `cu_seqlens`, B is 1 and sequences are packed. The L2 norm is
    `x / sqrt(Σx² + 1e-6)`.

    `ssm_state_indices` gives each sequence's slot in `initial_state`, and a negative one gives
    zeros. With a second axis, the state after each token goes to that token's slot, and a sequence
    resumes from the slot of token `num_accepted_tokens − 1`.
    """
    if initial_state is not None and inplace_final_state:
        return v.new_empty(v.shape), initial_state
    return v.new_empty(v.shape), _new_state(q, v, cu_seqlens)


def chunk_gated_delta_rule(
    q: In,
    k: In,
    v: In,
    g: In,
    beta: In,
    scale: float | None = None,
    initial_state: In | None = None,
    output_final_state: bool = False,
    chunk_size: int = 64,
    cu_seqlens: In | None = None,
    head_first: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[New, New | None]:
    """The same function, for prefill. It returns `(o, None)` unless `output_final_state`, and never
    writes `initial_state`. No result depends on `chunk_size`, and `head_first` must be false.
    """
    return v.new_empty(v.shape), _new_state(q, v, cu_seqlens) if output_final_state else None


def _new_state(q: In, v: In, cu_seqlens: In | None) -> New:
    sequences = q.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    return v.new_empty((sequences, v.shape[2], q.shape[3], v.shape[3])).float()
