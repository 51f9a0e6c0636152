"""A mutant, and what became of it."""

from dataclasses import dataclass, field

from kernelproof.row import WRONG_ANSWERS, Status
from kernelproof.specs.spec import Kernel, Spec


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
