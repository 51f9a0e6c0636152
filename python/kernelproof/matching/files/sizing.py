"""What a reference would take, found without taking it: large tensors stay on the meta device."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

from kernelproof.specs.reference import Size

_LARGEST_REAL = 1 << 12  # small tensors are real, as lengths and offsets steer a reference
_MOST_OPS = 4000  # a longer run is a loop, which has shown its size by then
_TRACED_BYTES, _JUDGED_BYTES = 24, 100  # for an element that is live, and for one of an output
_MOST_TRIALS = 200


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


class CutShortError(Exception):
    """The rest cannot be sized, though nothing is wrong with the reference."""


def _on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.is_meta:
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


class Weightless(TorchDispatchMode):  # type: ignore[misc]
    """Counts the elements that are alive at once."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._live = 0
        self.ops_left = float("inf")
        self._counted: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops_left -= 1
        if self.ops_left < 0:
            raise CutShortError
        kwargs = kwargs or {}
        is_real = not any(tensor.is_meta for tensor in tensors_in((args, kwargs)))
        options = tree_map(_on_meta, kwargs) | ({"device": "meta"} if "device" in kwargs else {})
        try:
            result = op(*tree_map(_on_meta, args), **options)
        except Exception as error:
            if not is_real:
                needs_data = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
                raise CutShortError if needs_data else error from None
            result = None
        is_small = all(tensor.numel() <= _LARGEST_REAL for tensor in tensors_in(result))
        if is_real and is_small:
            result = op(*args, **kwargs)
        self.count(result)
        return result

    def count(self, tree: Any) -> None:
        for tensor in (each for each in tensors_in(tree) if each.layout == torch.strided):
            storage = tensor.untyped_storage()
            if id(storage) not in self._counted:
                elements = storage.nbytes() // tensor.element_size()
                self._counted.add(id(storage))
                weakref.finalize(storage, self._forget, id(storage), elements).atexit = False
                self._live += elements
        self.peak = max(self.peak, self._live)

    def _forget(self, storage: int, elements: int) -> None:
        self._counted.discard(storage)
        self._live -= elements


@dataclass(frozen=True)
class Estimate:
    memory: int  # in bytes
    fails: bool  # the reference raised, as it would on real data


def estimate(make: Callable[[], tuple[Any, Any, Any]], grad: bool) -> Estimate:
    """`make` gives the reference, its arguments and its keywords."""
    mode, fails, outputs = Weightless(), False, None
    try:
        with mode, torch.set_grad_enabled(grad):
            reference, args, kwargs = make()
            inputs = tensors_in((args, kwargs))
            mode.count([inputs, list(getattr(reference, "parameters", tuple)())])
            for tensor in inputs if grad else ():
                if tensor.is_floating_point() and tensor.is_leaf:
                    tensor.requires_grad_()  # so that what the backward pass needs stays alive
            mode.ops_left = _MOST_OPS
            outputs = tensors_in(reference(*args, **kwargs)) + inputs * grad
    except Exception as error:
        fails = not isinstance(error, CutShortError) and "meta" not in str(error).lower()
    judged = mode.peak // 4 if outputs is None else sum(tensor.numel() for tensor in outputs)
    return Estimate(_TRACED_BYTES * mode.peak * (1 + grad) + _JUDGED_BYTES * judged, fails)


def smaller_sizes(
    sizes: Mapping[str, Size], estimate_at: Callable[[Mapping[str, Size]], Estimate], goal: int
) -> tuple[dict[str, Size], int]:
    """Halves the largest sizes that matter until the memory is within `goal`, or none will do.
    Gives those that changed, and the memory."""
    now, memory, trials = dict(sizes), estimate_at(sizes).memory, 0
    useless: set[tuple[frozenset[str], int]] = set()
    while memory > goal and trials < _MOST_TRIALS:
        step = next((each for each in _halvings(now) if each not in useless), None)
        if step is None:
            break
        names, value = step
        tried = now | {name: _halved(now[name], value) for name in names}
        found, trials = estimate_at(tried), trials + 1
        if found.fails or found.memory >= memory:
            useless.add(step)
        else:
            now, memory = tried, found.memory
    return {name: size for name, size in now.items() if size != sizes[name]}, memory


def _parts(size: Size) -> tuple[int, ...]:
    return (size,) if isinstance(size, int) else size


def _halvings(sizes: Mapping[str, Size]) -> Iterator[tuple[frozenset[str], int]]:
    """Equal sizes go together first: they may have to be equal."""
    for value in sorted({part for size in sizes.values() for part in _parts(size)}, reverse=True):
        names = [name for name, size in sizes.items() if value in _parts(size) and value > 1]
        for group in (names, *([name] for name in names)) if names else ():
            yield frozenset(group), value


def _halved(size: Size, value: int) -> Size:
    parts = tuple(part // 2 if part == value else part for part in _parts(size))
    return parts[0] if isinstance(size, int) else parts
