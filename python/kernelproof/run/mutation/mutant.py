"""A mutant, and what became of it."""

from dataclasses import dataclass, field

from kernelproof.row import Status
from kernelproof.specs.spec import Spec


@dataclass(frozen=True)
class Mutant:
    op: str
    name: str
    is_bug: bool
    in_cuda: bool = False  # an edit of the CUDA source, not a function on numpy arrays

    def __str__(self) -> str:
        return f"{self.op}/{'CUDA: ' * self.in_cuda}{self.name}"


@dataclass
class Finding:
    mutant: Mutant
    seed: int
    status: Status = Status.GREEN  # of the first case that is not GREEN, if there is one
    case: str = ""
    detail: str = ""
    failed_by: dict[str, bool] = field(default_factory=dict)  # each of the common rules

    @property
    def is_right(self) -> bool:
        """A bug that merely raises has tested nothing but its own code."""
        caught = self.status in (Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)
        return caught if self.mutant.is_bug else self.status is Status.GREEN


def mutants_of(spec: Spec) -> list[Mutant]:
    mutants = spec.mutants()
    bugs = [Mutant(spec.op, name, is_bug=True) for name in mutants.bugs]
    return bugs + [Mutant(spec.op, name, is_bug=False) for name in mutants.variants]
