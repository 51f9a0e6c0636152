"""All that the verifier knows about one op."""

import inspect
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import DType
from kernelproof.specs import formula, promises
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import QUICK, Case
from kernelproof.specs.models import MODELS, Model
from kernelproof.specs.operand import LAYOUTS, Operand
from kernelproof.specs.signature import Kernel as Kernel

Arguments = dict[str, Any]
Results = Mapping[str, Operand]
Reconsidered = tuple[Mapping[str, Expected], str]  # and what a pass by it must say
Fit = Callable[[Mapping[str, Expected]], bool]  # whether an answer accounts for the errors

_BYTES_PER_ELEMENT = 100  # a dozen float64 arrays, in the reference and in the judge


@dataclass(frozen=True)
class Mutants:
    """Implementations of an op on numpy arrays, by name, that put the verifier to the test."""

    bugs: Mapping[str, Kernel]  # the quick suite must catch each
    variants: Mapping[str, Kernel]  # and must accept each of these
    # Right by the mathematics, so accepted too. Each breaks a promise that --strict asks for.
    lapses: Mapping[str, Kernel] = field(default_factory=dict)


class Spec(ABC):
    op: str
    returns: tuple[str, ...] = ()  # names for the arrays that the op returns, in order
    sizes: tuple[str, ...] = ()  # the parameters that are shrunk with a failing case's shape
    earlier_calls_are_valid = True  # if not, a kernel may refuse them

    def cases(self) -> Iterable[Case]:
        """Those that are listed one by one, beside the combinations of its axes."""
        return ()

    def cases_for(self, model: Model) -> Iterable[Case]:
        """The op at this model's sizes, or none. `--model` asks a user's spec about the whole
        model, and ours about one part at a time: see models/cases.py."""
        return ()

    def axes(self) -> Sequence[Axis]:
        """The ways in which calls differ. `case_at` gets each combination of their values."""
        return ()

    def axes_for(self, model: Model) -> Sequence[Axis]:
        """For `--model`: the same names, with the values that this model or its engine may have."""
        return ()

    def case_at(self, point: Point) -> Case:
        """The case with these values of the axes. Its label is replaced by their words."""
        raise NotImplementedError("a spec with axes() needs case_at(point)")

    def model_cases(self) -> Iterable[Case]:
        return (case for model in MODELS for case in self.cases_for(model))

    @abstractmethod
    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        """The call's arguments, in positional order: Operands, and plain Python values."""

    reference: Callable[..., Any]  # the op's formula: see formula.py

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        """What each array that is written or returned must hold. By default `reference` says.

        `results` is what the kernel gave, for an op that has more than one right answer.
        """
        if not hasattr(self, "reference"):
            raise NotImplementedError("a spec needs reference() or expect()")
        return formula.expected(self.reference, case.dtype, arguments, results)

    def promise_of(self, case: Case) -> promises.Promise | None:
        """The extra promise that a kernel must keep to pass the case as it stands."""
        return promises.by_tags(case)

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        """Why the results are wrong, if that is a known story. `fits` tries another answer."""
        return ""

    def reconsidered(
        self, arguments: Arguments, results: Results, expected: Mapping[str, Expected], slack: float
    ) -> Reconsidered | None:
        """For results that failed: another right answer, which costs too much to try first."""
        return None

    def caveat(
        self, arguments: Arguments, results: Results, expected: Mapping[str, Expected], slack: float
    ) -> str:
        """What a pass does not cover. Raises Inconclusive if wrong results would pass too."""
        return ""

    def is_random(self, case: Case) -> bool:
        """Whether a second call must give other results."""
        return False

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        return self.returns

    def unit_strides(self, arguments: Arguments) -> Mapping[str, int]:
        """The returned arrays whose layout is promised, each with its axis of stride 1."""
        return {}

    def as_taken_by(self, kernel: Kernel, case: Case) -> Case | None:
        """For an op with several signatures: the case in that of someone else's kernel."""
        return case

    def mutants(self) -> Mutants:
        return Mutants({}, {})

    def memory(self, case: Case) -> int:
        """About how many bytes a worker takes for the case. The largest cases are run first."""
        return _BYTES_PER_ELEMENT * math.prod(case.shape)

    def allows(self, case: Case) -> bool:
        """Whether a case is still a valid call, once its shape is changed to shrink it."""
        return True

    def case(
        self,
        label: str,
        dtype: DType,
        shape: tuple[int, ...],
        *tags: str,
        layouts: Mapping[str, str] | None = None,
        suites: tuple[str, ...] = QUICK,
        refusal: type[Exception] | None = None,
        **params: Any,
    ) -> Case:
        name = f"{self.op}/{label}/{dtype}"
        return Case(self.op, name, dtype, shape, tags, params, layouts or {}, suites, refusal)

    def arguments(self, case: Case, seed: int) -> Arguments:
        """The case's inputs for this seed, laid out as it asks."""
        rng = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
        arguments = self.inputs(case, rng)
        for name, dtype in case.rounded.items():
            if isinstance(given := arguments.get(name), Operand):
                given.bits = given.dtype.encode(dtype.decode(dtype.encode(given.values)))
        for name, layout in case.layouts.items():
            LAYOUTS[layout](arguments[name])
        return arguments

    def earlier_calls(self, case: Case, seed: int, arguments: Arguments) -> list[Arguments]:
        """The arguments of those that come first in the same buffers."""
        return [self.other_arguments(case, seed)]

    def other_arguments(self, case: Case, seed: int) -> Arguments:
        """Every array should differ."""
        return self.arguments(case, seed + 1)


def specs_among(names: Mapping[str, Any]) -> list[Spec]:
    """A module's `SPECS` if it has that list, else one of each Spec class that it defines."""
    classes = [
        value
        for value in names.values()
        if inspect.isclass(value) and Spec in value.__mro__ and hasattr(value, "op")
        if value.__module__ == names["__name__"]
    ]
    return list(names.get("SPECS") or [each() for each in classes])
