"""Ops on complex tensors, as in rotary embeddings and FFT convolutions, by their two parts."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from kernelproof.torch.traced.moving import MOVING

Parts = tuple[Any, Any]

_ON_EACH_PART = {*MOVING.split(), "add", "sub", "neg", "sum", "mean", "cumsum", "where", "copy"}
_PRODUCTS = ("mul", "mm", "bmm", "mv", "dot")
MAKERS = ("complex", "polar", "_fft_r2c")


def parts_of(z: Any) -> Parts:
    if not isinstance(z, torch.Tensor):
        return z.real, z.imag
    if not z.is_complex():
        return z, torch.zeros_like(z)
    if z.is_conj():
        real, imaginary = parts_of(z.conj())
        return real, -imaginary
    both = torch.view_as_real(z)
    return both[..., 0], both[..., 1]


def _joined(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def _product(multiply: Callable[[Any, Any], Any], a: Parts, b: Parts) -> Parts:
    real = multiply(a[0], b[0]) - multiply(a[1], b[1])
    return real, multiply(a[0], b[1]) + multiply(a[1], b[0])


def by_parts(op: Any, args: Any, kwargs: Any) -> Any:
    name = op.overloadpacket.__name__
    if name == "complex":
        return _joined(*args)
    if name == "polar":
        return _joined(args[0] * args[1].cos(), args[0] * args[1].sin())
    if name.startswith("_fft_"):
        return _transform(name, *args)
    if name in _PRODUCTS:
        return _joined(*_product(op.overloadpacket, *map(parts_of, args)))
    if name == "div" and not kwargs:
        a, (real, imaginary) = map(parts_of, args)
        square = real * real + imaginary * imaginary
        return _joined(*(each / square for each in _product(torch.mul, a, (real, -imaginary))))
    if name in ("abs", "angle", "exp", "conj_physical", "_conj_physical"):
        real, imaginary = parts_of(args[0])
        if name == "exp":
            return torch.polar(real.exp(), imaginary)
        if name.endswith("physical"):
            return _joined(real, -imaginary)
        return torch.hypot(real, imaginary) if name == "abs" else torch.atan2(imaginary, real)
    if name == "_to_copy":
        dtype = kwargs.get("dtype") or args[0].dtype
        parts = [op(each, **kwargs | {"dtype": dtype.to_real()}) for each in parts_of(args[0])]
        return _joined(*parts) if dtype.is_complex else parts[0]
    if name not in _ON_EACH_PART:
        return NotImplemented

    def part(side: int) -> Any:
        def of(given: Any) -> Any:
            is_data = isinstance(given, torch.Tensor) and (
                given.is_complex() or given.is_floating_point()
            )
            is_number = isinstance(given, float | complex) or (
                name in ("add", "sub") and given is args[1]
            )
            return parts_of(given)[side] if is_data or is_number else given

        return op(*tree_map(of, args), **kwargs)

    return _joined(part(0), part(1))


def _transform(name: str, x: Any, axes: list[int], norm: int, last: Any) -> Any:
    """As products with the matrix of roots, whose bound any FFT meets."""
    parts, count = parts_of(x), 1
    for number, axis in enumerate(axes):
        is_last, given = number == len(axes) - 1, parts[0].shape[axis]
        size = last if name == "_fft_c2r" and is_last else given
        wanted = size // 2 + 1 if name == "_fft_r2c" and is_last and last else size
        steps = torch.arange(given, device=x.device)[:, None] * torch.arange(
            wanted, device=x.device
        )
        is_forward = name == "_fft_r2c" or (name == "_fft_c2c" and last)
        angles = (steps % size).float() * ((-2 if is_forward else 2) * math.pi / size)
        roots = angles.cos(), angles.sin()
        if name == "_fft_c2r" and is_last:  # the other half is this one's conjugate
            places = torch.arange(given, device=x.device)[:, None]
            times = (places <= size // 2).int() + ((places > 0) & (2 * places < size))
            roots = roots[0] * times, roots[1] * times
        rows = parts[0].movedim(axis, -1), parts[1].movedim(axis, -1)
        real, imaginary = _product(lambda a, b: (a[..., None] * b).sum(-2), rows, roots)
        parts, count = (real.movedim(-1, axis), imaginary.movedim(-1, axis)), count * size
    scale = count ** (-norm / 2)
    return parts[0] * scale if name == "_fft_c2r" else _joined(parts[0] * scale, parts[1] * scale)
