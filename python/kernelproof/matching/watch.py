"""Watches what a kernel allocates for itself, and whether it has finished when it returns."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelproof.row import NoAnswerError, Status
from kernelproof.torch.tensors import all_of, end_of, have_same_bits

aten = torch.ops.aten

_EMPTY = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_POISON = 0xFF  # NaN in every float type, and -1
_GUARD, _GUARD_BYTES = 0xA5, 16 << 10
_HEAD_START = 10_000_000  # cycles


class Allocations(TorchDispatchMode):  # type: ignore[misc]
    """`empty` memory may still hold a right answer, so here it is poisoned, with a guard behind."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._sizes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # without the guards

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a compiled kernel would run eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = op(*args, **kwargs or {})
        is_empty = getattr(op, "overloadpacket", None) in _EMPTY and type(made) is torch.Tensor
        if is_empty and made.numel() and made.layout == torch.strided and not made.is_meta:
            storage = made.untyped_storage()
            self._sizes[storage] = size = storage.nbytes()
            storage.resize_(size + _GUARD_BYTES)
            memory = all_of(storage, torch.uint8)
            memory[:size], memory[size:] = _POISON, _GUARD
        return made

    def check(self, outputs: dict[str, Any]) -> None:
        for name, tensor in outputs.items():
            size = (
                self._sizes.get(tensor.untyped_storage())
                if tensor.layout == torch.strided
                else None
            )
            if size is None or tensor.untyped_storage().nbytes() != size + _GUARD_BYTES:
                continue
            memory = all_of(tensor.untyped_storage(), torch.uint8)
            end = max(size, end_of(tensor) * tensor.element_size())
            if len(changed := (memory[end:] != _GUARD).nonzero()):
                raise NoAnswerError(
                    Status.FAULT,
                    f"{len(changed)} bytes outside the outputs were written, first "
                    f"{int(changed[0])} bytes past the end of {name}",
                )


def finishing(
    call: Callable[[], dict[str, Any]], runtime: Any, written: Iterable[Any]
) -> dict[str, Any]:
    """Makes a call on a device. The caller's stream must see all of its results."""
    getattr(runtime, "_sleep", lambda _: None)(_HEAD_START)  # so that the copies are queued in time
    outputs = call()
    results = [*outputs.values(), *written]
    seen = [each.detach().clone() for each in results]
    runtime.synchronize()
    for early, late in zip(seen, results, strict=True):
        if not have_same_bits(early, late):
            raise NoAnswerError(
                Status.FAULT,
                "its results changed after it returned: it left work on another stream",
            )
    return outputs
