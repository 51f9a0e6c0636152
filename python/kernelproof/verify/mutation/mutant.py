"""A spec's mutants, written or derived from its axes, and what became of one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.row import WRONG_ANSWERS, Status
from kernelproof.specs.axes import Axis
from kernelproof.specs.covering import Space
from kernelproof.specs.spec import Kernel, Spec

Value = tuple[str, str]  # an axis's name, and one of its words


@dataclass(frozen=True)
class Mutant:
    op: str
    name: str
    is_bug: bool
    in_cuda: bool = False  # an edit of the CUDA kernels, not a function on numpy arrays
    from_axes: bool = False  # "ignores A when B"
    is_strict: bool = False  # whether it is held to our extra promises

    def __str__(self) -> str:
        return f"{self.op}/{'CUDA: ' * self.in_cuda}{self.name}"


@dataclass
class Finding:
    mutant: Mutant
    seed: int
    status: Status = Status.GREEN  # of the first case that does not pass, if there is one
    case: str = ""
    detail: str = ""
    failed_by: dict[str, bool] = field(default_factory=dict)  # each of the common rules

    @property
    def is_right(self) -> bool:
        """A bug that merely raises has tested nothing but its own code."""
        caught = self.status in WRONG_ANSWERS
        return caught if self.mutant.is_bug else self.status is Status.GREEN


def written_mutants(spec: Spec) -> dict[Mutant, Kernel]:
    """A bug must be caught without --strict, and a variant accepted with it. A lapse is both a
    variant without it and a bug with it."""
    op, kernels, lapses = spec.op, spec.mutants(), spec.mutants().lapses
    return {
        **{Mutant(op, name, True): kernel for name, kernel in kernels.bugs.items()},
        **{Mutant(op, f"{n} (--strict)", True, is_strict=True): k for n, k in lapses.items()},
        **{Mutant(op, n, False, is_strict=True): k for n, k in kernels.variants.items()},
        **{Mutant(op, name, False): kernel for name, kernel in kernels.lapses.items()},
    }


@cache
def conditionals(spec: Spec) -> dict[Mutant, tuple[Value, Value]]:
    """The bugs that its axes give: each "ignores A", but only "when B".

    There is one for each value A that has a fault, and each value B of another axis that it can
    matter beside. Such a kernel is right in every case but the combinations that hold both.
    """
    if not spec.axes() or not spec.mutants().variants:
        return {}
    heavy = {axis.name: set(axis.heavy) for axis in spec.axes()}
    space, rng = Space(spec.axes(), heavy), np.random.RandomState(0)
    found = {}
    for a, value_a, axis_a, word_a in _values(space):
        for b, value_b, axis_b, word_b in _values(space) if word_a in axis_a.faults else ():
            if a != b and len(space.completions({a: value_a, b: value_b}, True, rng)):
                name = f"ignores {word_a} when {word_b or f'{axis_b.name} is as usual'}"
                mutant = Mutant(spec.op, name, is_bug=True, from_axes=True)
                found[mutant] = (axis_a.name, word_a), (axis_b.name, word_b)
    return found


def _values(space: Space) -> Iterator[tuple[int, int, Axis, str]]:
    for number, axis in enumerate(space.axes):
        for value, word in enumerate(axis.values):
            if word not in (*axis.blunt, *axis.heavy):
                yield number, value, axis, word


def ignoring(spec: Spec, value: Value) -> Kernel:
    """The spec's first valid variant, with the fault."""
    axis = next(axis for axis in spec.axes() if axis.name == value[0])
    try:
        return axis.faults[value[1]](next(iter(spec.mutants().variants.values())))
    except Exception as error:  # the spec may be a user's
        said = f"{type(error).__name__}: {error}"
        raise UsageError(f"the fault of the axis {axis.name} cannot be planted: {said}") from error
