"""The ways in which calls of an op differ. Cases and planted bugs are both made from them."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof.numerics.formats import Array

Point = Mapping[str, Any]  # a value for each axis, by the axis's name
Rule = Callable[..., object]  # its parameters are named after axes, and get their values
Fault = Callable[[Callable[..., Any]], Callable[..., Any]]  # makes a right kernel wrong

DTYPE = "dtype"  # the axis whose word ends a case's name


@dataclass(frozen=True)
class Axis:
    """One option, dtype, layout or size. `values` are by the word that they add to a case's name.

    The first is the plainest, and its word is often "". A `range` is a band of sizes: a rule sees
    the range, and a case gets one size from it.
    """

    name: str
    values: Mapping[str, Any]
    allowed: Rule | None = None  # which combinations are calls, and are not too large
    matters: Rule | None = None  # where ignoring a value that has a word changes the result
    fault: Fault | Mapping[str, Fault] = field(default_factory=dict)  # ignores each such value
    tags: tuple[str, ...] = ()  # for the cases with such a value
    hardening: tuple[str, ...] = ()  # the words that a kernel may decline
    blunt: tuple[str, ...] = ()  # those that may hide a fault on another axis
    costly: tuple[str, ...] = ()  # those that are used no more often than is needed
    heavy: tuple[str, ...] = ()  # those that only the full suite has, and only in every pair

    @property
    def words(self) -> list[str]:
        return list(self.values)

    @property
    def faults(self) -> Mapping[str, Fault]:
        if isinstance(self.fault, Mapping):
            return self.fault
        return {word: self.fault for word in self.values if word}


@dataclass(frozen=True)
class Table:
    """A rule's answer for every combination of the axes that it names."""

    scope: list[int]
    holds: Array

    @classmethod
    def of(cls, rule: Rule, axes: Sequence[Axis]) -> "Table":
        names, wanted = [axis.name for axis in axes], list(inspect.signature(rule).parameters)
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"a rule names {unknown[0]!r}, and the axes are {', '.join(names)}")
        scope = [names.index(name) for name in wanted]
        values = [axes[number].values.values() for number in scope]
        answers = [bool(rule(*each)) for each in itertools.product(*values)]
        return cls(scope, np.reshape(answers, [len(each) for each in values]))

    @cached_property
    def places(self) -> Array:
        """[count, scope], the combinations for which it holds."""
        return np.argwhere(self.holds)

    def at(self, rows: Array) -> Array:
        """`rows` is [count, axes], and holds the numbers of values."""
        answers: Array = self.holds[tuple(rows[:, self.scope].T)]
        return answers


def check_axes(axes: Sequence[Axis]) -> None:
    """A case's name must say which value it has on each axis."""
    names, words = [axis.name for axis in axes], [w for axis in axes for w in axis.values if w]
    for kind, given in (("axes are named", names), ("values have the word", words)):
        if twice := [each for each in given if given.count(each) > 1]:
            raise ValueError(f"two {kind} {twice[0]!r}")
    if odd := [word for word in words if set(word) & set("+/,@")]:
        raise ValueError(f"the word {odd[0]!r} holds one of + / , @")
    for axis in axes:
        if not axis.values or any(value == range(0) for value in axis.values.values()):
            raise ValueError(f"the axis {axis.name} has no values, or an empty range")
        if isinstance(axis.tags, str):
            raise ValueError(
                f"the tags of the axis {axis.name} are one string, not a tuple of them"
            )
        marked = (*axis.faults, *axis.hardening, *axis.blunt, *axis.costly, *axis.heavy)
        if unknown := [word for word in marked if word not in axis.values]:
            raise ValueError(f"the axis {axis.name} has no value {unknown[0]!r}")
