"""Ops written in terms of others, where torch has no decomposition or one that does not suit."""

import itertools
from typing import Any

import torch

from kernelproof.torch.traced.step import formula

aten = torch.ops.aten

# Torch's own code for these only calls other ops. That of the rest may read a tensor's memory.
MADE_OF_OTHERS = ("hamming_window", "masked_scatter_backward")


def for_each(op: Any, name: str, args: Any, kwargs: Any) -> Any:
    """A `_foreach` op, as optimisers use them."""
    method = getattr(torch.Tensor, name.removeprefix("_foreach_"), None)
    if method is None:
        return NotImplemented

    def one(*own: Any) -> Any:
        has_value = name.startswith("_foreach_addc") and len(own) == 4
        return method(*own[:3], value=own[3]) if has_value else method(*own, **kwargs)

    lists = [each if isinstance(each, list) else [each] * len(args[0]) for each in args]
    results = [one(*own) for own in zip(*lists, strict=True)]
    return results if op._schema.returns else None


@formula("argmax argmin")
def _argmax(op: Any, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    extreme = aten.max.dim if op.overloadpacket is aten.argmax else aten.min.dim
    if dim is None:
        return extreme(x.reshape(-1), 0)[1].reshape([1] * x.ndim * keepdim)
    return extreme(x, dim, keepdim)[1]


@formula("median nanmedian")
def _median(op: Any, x: Any) -> Any:
    return op.overloadpacket(x.reshape(-1), 0)[0]


@formula("max min")
def _of_two(op: Any, x: Any, other: Any) -> Any:
    return (aten.maximum if op.overloadpacket is aten.max else aten.minimum)(x, other)


@formula("zero")
def _zero(op: Any, x: Any) -> Any:
    return torch.zeros_like(x)


@formula("copysign")
def _copysign(op: Any, x: Any, other: Any) -> Any:
    other = other if isinstance(other, torch.Tensor) else x.new_full((), other)
    return torch.where(other.signbit(), -x.abs(), x.abs()).to(torch.result_type(x, other))


@formula("fmax fmin")
def _ignoring_nan(op: Any, a: Any, b: Any) -> Any:
    extreme = torch.maximum if op.overloadpacket is aten.fmax else torch.minimum
    return extreme(torch.where(a.isnan(), b, a), torch.where(b.isnan(), a, b))


@formula("linalg_solve_triangular")
def _substitution(
    op: Any, a: Any, b: Any, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """As the chunked delta rule needs it."""
    if not left:
        return _substitution(op, a.mT, b.mT, not upper, True, unitriangular).mT.contiguous()
    if upper:
        return _substitution(op, a.flip(-2, -1), b.flip(-2), False, True, unitriangular).flip(-2)
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]).clone()
    for row in range(a.shape[-1]):
        own = slice(row, row + 1)
        rest = x[..., own, :] - a[..., own, :row] @ x[..., :row, :]
        x[..., own, :] = rest if unitriangular else rest / a[..., own, own]
    return x


@formula("hardshrink_backward softshrink_backward")
def _shrink_backward(op: Any, grad: Any, x: Any, limit: float) -> Any:
    return grad.masked_fill(x.abs() <= limit, 0)


@formula("addbmm")
def _addbmm(op: Any, x: Any, a: Any, b: Any, **scales: Any) -> Any:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


@formula("_scaled_mm")
def _scaled_mm(
    op: Any,
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any = None,
    scale: Any = None,
    dtype: Any = None,
    is_fast: bool = False,
) -> Any:
    if scale is not None or a_scale.numel() not in (1, len(a)):
        return NotImplemented
    product = a.float() @ b.float() * a_scale * b_scale
    return (product if bias is None else product + bias).to(dtype or a.dtype)


@formula("_grouped_mm")
def _grouped_mm(
    op: Any, a: Any, b: Any, ends: Any = None, bias: Any = None, dtype: Any = None
) -> Any:
    if bias is not None or dtype not in (None, a.dtype):
        return NotImplemented
    if ends is None:
        return a @ b
    groups = [slice(*pair) for pair in itertools.pairwise([0, *(end.item() for end in ends)])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, own] @ b[own] for own in groups])
    if a.ndim == 3:
        return _grouped_mm(op, b.mT, a.mT, ends).T.contiguous()
    result = a.new_empty(len(a), b.shape[-1])  # rows past the last group are left unwritten
    for own, weight in zip(groups, b, strict=True):
        result[own] = a[own] @ weight
    return result


@formula("_weight_norm_interface_backward")
def _weight_norm_backward(op: Any, grad: Any, v: Any, g: Any, norms: Any, dim: int) -> Any:
    axes = [axis for axis in range(v.ndim) if axis != dim]
    to_g = (grad.float() * v).sum(axes, keepdim=True) / norms
    return (g / norms * (grad - v * (to_g / norms))).to(v.dtype), to_g.to(g.dtype)


@formula("logcumsumexp")
def _logcumsumexp(op: Any, x: Any, dim: int) -> Any:
    """In doubling steps, as one shift for all would make the early terms underflow."""
    total, reach = torch.atleast_1d(x).float().movedim(dim, -1), 1
    while reach < total.shape[-1]:
        later = torch.logaddexp(total[..., reach:], total[..., :-reach])
        total, reach = torch.cat([total[..., :reach], later], -1), 2 * reach
    return total.movedim(-1, dim).reshape(x.shape).to(x.dtype, copy=True)


def _length(vectors: Any, p: float) -> Any:
    return torch.linalg.vector_norm(vectors, p, -1) if vectors.numel() else vectors.sum(-1)


@formula("_cdist_forward")
def _distances(op: Any, a: Any, b: Any, p: float, mode: Any) -> Any:
    differences = a.float()[..., None, :] - b.float()[..., None, :, :]
    return _length(differences, p).to(a.dtype)


@formula("_pdist_forward")
def _distances_within(op: Any, x: Any, p: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _length(x.float()[first] - x.float()[second], p).to(x.dtype)


@formula("bincount")
def _bincount(op: Any, x: Any, weights: Any, minlength: int = 0) -> Any:
    return weights.new_zeros(len(op(x, None, minlength))).index_add(0, x, weights)


@formula("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    op: Any,
    weight: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    starts = offsets[: len(offsets) - has_end].contiguous()
    bags = (
        torch.bucketize(torch.arange(len(indices), device=indices.device), starts, right=True) - 1
    )
    kept = indices != padding
    rows = weight.float()[indices] * (1 if weights is None else weights.float()[:, None])
    rows, places = rows[kept], bags[kept, None].expand(-1, weight.shape[1])
    how = ["sum", "mean", "amax"][mode]
    result = rows.new_zeros(len(starts), weight.shape[1])
    result = result.scatter_reduce(0, places, rows, how, include_self=False).to(weight.dtype)
    sizes = torch.bincount(bags[kept], minlength=len(starts)).to(indices.dtype)
    return result, bags.to(indices.dtype), sizes, sizes.clone()


@formula("scatter scatter_reduce index_reduce")
def _scatter_sums(
    op: Any, x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True
) -> Any:
    if not isinstance(source, torch.Tensor):
        source = x.new_full(index.shape, source)
    if op.overloadpacket is aten.index_reduce:
        shape = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
        index = index.long().reshape(shape).expand(source.shape)
    if reduce in ("prod", "multiply"):  # a factor at a time, as few go to one place
        shape, x = x.shape, x if include_self else x.scatter(dim, index, 1)
        x, index, source = torch.atleast_1d(x, index, source)
        for at in range(index.shape[dim] * bool(index.numel())):
            places = index.narrow(dim, at, 1)
            x = x * torch.ones_like(x).scatter(dim, places, source.narrow(dim, at, 1))
        return x.reshape(shape).clone()
    total = (x if include_self else x.scatter(dim, index, 0)).scatter_add(dim, index, source)
    if reduce != "mean":
        return total
    counts = torch.full_like(x, include_self, dtype=torch.int64)
    return total / counts.scatter_add(dim, index, torch.ones_like(index)).clamp(min=1)


@formula("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@formula("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _max_pool_backward(op: Any, grad: Any, x: Any, *more: Any) -> Any:
    first = -2 if "2d" in op.__name__ else -3
    spread = x.new_zeros(x.shape).flatten(first)
    return spread.scatter_add(-1, more[-1].flatten(first), grad.flatten(first)).reshape(x.shape)


@formula("_trilinear")
def _trilinear(op: Any, *arguments: Any) -> Any:
    factors = [each.float() for each in arguments[:3]]
    for number, axes in enumerate(arguments[3:6]):
        for axis in sorted(axes):
            factors[number] = factors[number].unsqueeze(axis)
    return (factors[0] * factors[1] * factors[2]).sum(arguments[6]).to(arguments[0].dtype)
