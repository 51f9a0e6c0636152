"""The two attention ops. problem.py lists what a case's parameters may be."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernelproof.catalog.attention import axes, cases, causes, inputs, mutants, outcome, sweep
from kernelproof.catalog.attention.cases.models import of_model
from kernelproof.catalog.attention.problem import Problem
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import DType
from kernelproof.specs import promises
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import Operand
from kernelproof.specs.signature import takes
from kernelproof.specs.spec import Arguments, Fit, Kernel, Mutants, Results, Spec

_OPTIONS = ("window", "prefix", "scale", "sink", "lse", "softcap", "fp8")
_LATER_ARGUMENTS = {"softcap": "softcap", "fp8": "k_scale"}  # that a kernel need not take


class _AnyAttention(Spec):
    sizes = ("keys", "group")

    def case(
        self, label: str, dtype: DType, shape: tuple[int, ...], *tags: str, **more: Any
    ) -> Case:
        """Each option that it uses is a tag, so that one term leaves them all out."""
        used = [
            name for name in _OPTIONS if more.get(name) or (name, more.get(name)) == ("scale", 0)
        ]
        used += ["top-left"] * (more.get("mask") == "causal_top_left")
        return super().case(label, dtype, shape, *dict.fromkeys([*tags, *used]), **more)

    def case_at(self, point: Point) -> Case:
        return axes.case_at(self, point)

    def as_taken_by(self, kernel: Kernel, case: Case) -> Case | None:
        needed = [name for option, name in _LATER_ARGUMENTS.items() if case.params.get(option)]
        return case if takes(kernel, *needed) else None

    def cases_for(self, model: Model) -> Iterator[Case]:
        return of_model(self, model)

    def other_arguments(self, case: Case, seed: int) -> Arguments:
        """Shorter sequences, as at an earlier step, and their queries in the opposite order."""
        arguments = super().other_arguments(case, seed)
        if isinstance(lengths := arguments.get("kv_lens"), Operand):
            lengths.bits = lengths.bits // 2
        if isinstance(starts := arguments.get("q_starts"), Operand):
            starts.bits = starts.bits[-1] - starts.bits[::-1]
        return arguments

    def memory(self, case: Case) -> int:
        """The reference takes K and V a piece at a time, but a run holds up to four copies."""
        p = Problem.of(case)
        cache = p.batch * p.keys * p.kv_heads * (p.head_size + p.out_size) * case.dtype.itemsize
        return super().memory(case) + 4 * cache

    def allows(self, case: Case) -> bool:
        problem = Problem.of(case)
        if (
            problem.storage == "fused"
            and self.op == "attention"
            and problem.queries != problem.keys
        ):
            return False
        if problem.storage == "v-in-k" and problem.head_size < problem.out_size:
            return False
        return problem.heads % problem.group == 0 and problem.head_size % 8 == 0


class Attention(_AnyAttention):
    op = "attention"

    def cases(self) -> Iterator[Case]:
        yield from cases.of_attention(self)
        yield from sweep.cases(self)

    def axes(self) -> Sequence[Axis]:
        return axes.CONTIGUOUS

    def promise_of(self, case: Case) -> promises.Promise | None:
        p = Problem.of(case)
        is_padded = p.evicted or min(p.kv_lens, default=p.keys) < p.keys
        if is_padded and not p.bad_index:
            return promises.UNREAD_PADDING
        return super().promise_of(case)

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        return causes.lost_precision(arguments, outcome.contiguous_sequences, results, fits)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        if sweep.LEGACY in case.suites:
            return sweep.legacy_inputs(Problem.of(case))
        return inputs.contiguous(Problem.of(case), case.dtype, rng, case.is_strict)

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        if sweep.LEGACY in case.suites:
            return sweep.legacy_expected(arguments)
        return outcome.expected(arguments, outcome.contiguous_sequences(arguments), results)

    def mutants(self) -> Mutants:
        return mutants.of_attention()


class PagedAttention(_AnyAttention):
    op = "paged_attention"

    def cases(self) -> Iterator[Case]:
        return cases.of_paged_attention(self)

    def axes(self) -> Sequence[Axis]:
        return axes.PAGED

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        if np.isnan(results["out"].values).any() and Problem.of(case).data != "non-finite":
            return causes.STALE
        return causes.lost_precision(arguments, outcome.paged_sequences, results, fits)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return inputs.paged(Problem.of(case), case.dtype, rng)

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        return outcome.expected(arguments, outcome.paged_sequences(arguments), results)

    def mutants(self) -> Mutants:
        return mutants.of_paged_attention()
