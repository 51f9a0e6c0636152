"""Quantisation to FP8."""

from kernelproof.specs.signature import Dtype, In, New, Out, fp8_like


def static_scaled_fp8_quant(out: Out, input: In, scale: In) -> None:
    """`out = q8(input / scale)`, for an fp32 `scale` of one element."""


def fp8_scaled_quantize(
    input: In, output: Out | None = None, scale: In | None = None
) -> tuple[New, New]:
    """Returns `(q8(input / scale), scale)`. By default `scale` is `max(amax / 448, 1e-12)`, where
    `amax` is the tensor's largest magnitude.
    """
    found = input.new_empty(1).float()
    return fp8_like(input) if output is None else output, found if scale is None else scale


def dynamic_per_token_scaled_fp8_quant(
    out: Out, input: In, scale: Out, scale_ub: In | None = None
) -> None:
    """Writes each row's `scale = max(min(amax, scale_ub) / 448, 1 / (448 · 512))`, and
    `out = q8(input / scale)`.
    """


def per_token_group_quant_fp8(
    x: In,
    group_size: int,
    eps: float = 1e-10,
    dtype: Dtype | None = None,
    column_major_scales: bool = False,
    use_ue8m0: bool = False,
) -> tuple[New, New]:
    """Returns `(q8(x / scales), scales)`, with `max(amax, eps) / 448` for each `group_size`
    columns. `use_ue8m0` rounds that up to a power of two. `dtype` can only be `float8_e4m3fn`.
    With `column_major_scales`, the scales' first axis has stride 1.
    """
    groups = x.shape[-1] // group_size
    if column_major_scales:
        return fp8_like(x), x.new_empty((groups, x.shape[0])).float().T
    return fp8_like(x), x.new_empty((*x.shape[:-1], groups)).float()
