"""The one call that both entry points make."""

import torch

from kernelproof import ops


def check_tensor(op: str, name: str, value: object, *shapes: str) -> None:
    """`shapes` are those that it may have, such as "[heads, tokens, size]"."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{op}: {name} has type {type(value).__name__}, expected a torch tensor")
    if value.dim() not in [shape.count(",") + 1 for shape in shapes]:
        raise ValueError(
            f"{op}: {name} has shape {list(value.shape)}, expected {' or '.join(shapes)}"
        )


def refusal(op: str, error: Exception, **tensors: torch.Tensor | None) -> Exception:
    """The kernel's error speaks of views that the caller never saw, so add what the caller gave."""
    given = ", ".join(f"{name} {list(it.shape)}" for name, it in tensors.items() if it is not None)
    return type(error)(f"{op}: cannot take {given}. As [B, tokens, heads, size] views, {error}")


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None,
    is_causal: bool,
    window: int | None,
    prefix: int | None,
    sink: torch.Tensor | None,
    lse: torch.Tensor | None = None,
) -> torch.Tensor:
    """Arrays are [batch, heads, tokens, ...]. The kernel gets transposed views, and no copies."""
    out = q.new_empty((*q.shape[:-1], v.shape[-1]))
    ops.attention(
        *(out.transpose(1, 2), q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)),
        scale=scale,
        mask="causal" if is_causal else "none",
        window=window or 0,
        prefix=prefix or 0,
        sink=None if sink is None else sink.float(),
        lse=None if lse is None else lse.transpose(1, 2),
    )
    return out
