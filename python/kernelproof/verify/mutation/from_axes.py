"""The bugs that a spec's axes give: each "ignores A", but only "when B".

There is one for each value A that has a fault, and each value B of another axis that it can matter
beside. Such a kernel is right in every case but the combinations that hold both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.specs.axes import Axis
from kernelproof.specs.covering import Space
from kernelproof.specs.spec import Kernel, Spec
from kernelproof.verify.mutation.mutant import Mutant

Value = tuple[str, str]  # an axis's name, and one of its words


@dataclass(frozen=True)
class Conditional:
    ignored: Value
    when: Value


@cache
def conditionals(spec: Spec) -> dict[Mutant, Conditional]:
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
                found[mutant] = Conditional((axis_a.name, word_a), (axis_b.name, word_b))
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
