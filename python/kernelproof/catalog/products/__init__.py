"""Products with weights in 16 or 32 bits, FP8 or MXFP4: plain, grouped, and as whole experts."""

from collections.abc import Sequence

from kernelproof.specs.signature import Dtype, In, New, Out


def group_gemm(
    a: In,
    b: In,
    token_count: In,
    output: Out,
    a_scale: In | None = None,
    b_scale: In | None = None,
    bias: In | None = None,
) -> None:
    """Multiplies consecutive runs of `a`, `[M, K]`, by their experts' `b`, `[E, N, K]`:
    `output = rnd(a · b[e]ᵀ + bias[e])`. `token_count` has the runs' lengths, and later rows are not
    written. [Weights](models.md#weights) lists the formats.
    """


def fp8_scaled_matmul(
    a: In,
    b: In,
    a_scale: In,
    b_scale: In,
    output_dtype: Dtype,
    bias: In | None = None,
    out: Out | None = None,
) -> New:
    """Returns `rnd((a · a_scale) · (b · b_scale)ᵀ + bias)`, for FP8 `a`, `[M, K]`, and `b`,
    `[N, K]`. A scale is one number, one for each row, or [one for each block](models.md#weights).
    """
    return a.new_empty((a.shape[0], b.shape[0]), dtype=output_dtype)


def fused_experts(
    out: Out,
    input: In,
    topk_ids: In,
    topk_weights: In,
    w1: In,
    w2: In,
    w1_scale: In | None = None,
    w2_scale: In | None = None,
    w1_bias: In | None = None,
    w2_bias: In | None = None,
    activation: str = "silu",
    layout: str = "gate_up",
    alpha: float = 1.702,
    limit: float = 7.0,
    first_expert: int = 0,
    num_experts: int | None = None,
) -> None:
    """`out[t] = Σ_j topk_weights[t, j] · (w2[e] · act(w1[e] · input[t] + w1_bias[e]) +
    w2_bias[e])`, where `e = topk_ids[t, j]`. `input` is `[T, H]`, `w1` `[E, 2I, H]` and `w2` `[E,
    H, I]`, in any [format](models.md#weights). `activation` is `silu`, `gelu`, `gelu_tanh`, or
    `swigluoai` with `alpha` and `limit`. The `layout` of `w1`'s rows is `gate_up`, `up_gate` or
    `interleaved`. A rank that holds E of `num_experts`, from `first_expert` on, leaves out the
    others. A negative id is padding.
    """


def cutlass_fused_moe(
    input: In,
    token_selected_experts: In,
    token_final_scales: In,
    fc1_expert_weights: In,
    fc2_expert_weights: In,
    output_dtype: Dtype,
    quant_scales: Sequence[In],
    tp_size: int = 1,
    tp_rank: int = 0,
    ep_size: int = 1,
    ep_rank: int = 0,
    cluster_size: int = 1,
    cluster_rank: int = 0,
    fc1_expert_biases: In | None = None,
    fc2_expert_biases: In | None = None,
    input_sf: In | None = None,
    swiglu_alpha: In | None = None,
    swiglu_beta: In | None = None,
    swiglu_limit: In | None = None,
    output: Out | None = None,
) -> New:
    """Returns `fused_experts` in xLLM's form, with `silu`: fc1 is **up, then gate**.
    `quant_scales` is empty, or holds the scales of fc1 and fc2. Only `tp_rank` 0 adds fc2's biases.
    Any `swiglu_*`, fp32 `[E]`, makes it `swigluoai` with `beta` for its 1; those left out are 1, 0
    and infinite, and a limit is positive, which the CPU checks. `cluster_size` must be 1, and
    `input_sf` None.
    """
    return input.new_empty(input.shape, dtype=output_dtype)
