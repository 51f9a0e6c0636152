"""What several parts ask of a tensor's type and memory."""

from typing import Any

import torch

from kernelproof.numerics.formats import DType, dtype_named


def dtype_of(tensor: Any) -> DType:
    return dtype_named(str(tensor.dtype).removeprefix("torch."), tensor.element_size())


def all_of(storage: Any, dtype: Any) -> Any:
    empty = torch.empty(0, dtype=dtype, device=storage.device)
    return empty.set_(storage, 0, (storage.nbytes() // dtype.itemsize,))


def end_of(tensor: Any) -> int:
    """One past its last element, in its storage."""
    reaches = (step * (n - 1) for step, n in zip(tensor.stride(), tensor.shape, strict=True))
    return int(tensor.storage_offset() + sum(reaches) + 1)


def have_same_bits(a: Any, b: Any) -> bool:
    first, second = (x.detach().to_dense().contiguous().view(-1) for x in (a, b))
    return bool(torch.equal(first.view(torch.uint8), second.view(torch.uint8)))
