"""Plan and pad one tensor, knowing only its name and shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelproof.pad import formats, rules
from radiance_tp3pad.preset import PROJECTIONS, geometries

_RULES = {
    "target": (*PROJECTIONS["target"], rules.CONVOLUTION, *rules.DECAY),
    "drafter": PROJECTIONS["drafter"],
}


class ShapePlan(NamedTuple):
    label: str
    kind: str  # rows, kcols or sections
    new_shape: list[int]
    sections: tuple[list[int], list[int]] | None  # the sizes of q, k and v, before and after


def plan_shape(
    name: str, shape: Sequence[int], spec: str, intermediate: int | None = None
) -> ShapePlan | None:
    before, after = geometries(spec, intermediate)
    rule = next((rule for rule in _RULES[spec] if f".{rule.module}." in f".{name}."), None)
    if rule is None or "visual" in name.split(".") or len(shape) <= rule.dim:
        return None
    stored, stock = shape[rule.dim], before.size(rule.axis)
    one_scale_for_the_axis = stored == 1 and name.endswith("_scale")
    if stock == after.size(rule.axis) or one_scale_for_the_axis:
        return None

    # Packed weights and block scales are a fixed fraction of the axis, so one ratio serves all.
    sizes = [[section.size * stored for section in g.sections(rule.axis)] for g in (before, after)]
    if any(size % stock for size in (*sizes[0], *sizes[1])):
        raise RuntimeError(
            f"{name}: axis {rule.dim} of {list(shape)} cannot grow by exactly "
            f"{after.size(rule.axis)}/{stock}. Is this the stock {spec}?"
        )
    old, new = ([size // stock for size in sections] for sections in sizes)
    new_shape = list(shape)
    new_shape[rule.dim] = sum(new)
    if len(new) > 1:
        return ShapePlan(rule.label, "sections", new_shape, (old, new))
    return ShapePlan(rule.label, "rows" if rule.dim == rules.ROWS else "kcols", new_shape, None)


def fill_value(name: str, dtype_name: str, kind: str = "rows") -> float:
    """`dtype_name` may be torch's, numpy's or safetensors'."""
    if not name.endswith(("weight_scale", "weight_scale_inv")):
        return 0
    holds_exponents = str(dtype_name).endswith(("uint8", "U8"))
    return formats.EXPONENTS.fill_along(_dim(kind)) if holds_exponents else 1.0


def pad_tensor(name: str, t: Any, plan: Sequence[Any]) -> Any:
    """A new torch tensor, or numpy array, of the same dtype and on the same device."""
    _, kind, new_shape, sections = plan
    dim, fill = _dim(kind), fill_value(name, str(t.dtype), kind)
    if hasattr(t, "new_full"):
        padded = t.new_full(tuple(new_shape), fill)
    else:
        import numpy as np

        padded = np.full(new_shape, fill, t.dtype)

    before_axis = (slice(None),) * dim
    source = target = 0
    for old, new in zip(*(sections or ([t.shape[dim]], [new_shape[dim]])), strict=True):
        real = t[(*before_axis, slice(source, source + old))]
        padded[(*before_axis, slice(target, target + old))] = real
        source, target = source + old, target + new
    return padded


def _dim(kind: str) -> int:
    return rules.COLUMNS if kind == "kcols" else rules.ROWS
