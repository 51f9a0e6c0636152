"""The two attention ops. problem.py lists what a case's parameters may be."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelproof.specs.attention import cases, inputs, mutants, outcome, sweep
from kernelproof.specs.attention.cases.models import of_model
from kernelproof.specs.attention.problem import Problem
from kernelproof.specs.case import Case
from kernelproof.specs.expected import Expected
from kernelproof.specs.models import Model
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec


class _AnyAttention(Spec):
    sizes = ("keys", "group")

    def cases_for(self, model: Model) -> Iterator[Case]:
        return of_model(self, model)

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

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        if sweep.LEGACY in case.suites:
            return sweep.legacy_inputs(Problem.of(case))
        return inputs.contiguous(Problem.of(case), case.dtype, rng)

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

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return inputs.paged(Problem.of(case), case.dtype, rng)

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        return outcome.expected(arguments, outcome.paged_sequences(arguments), results)

    def mutants(self) -> Mutants:
        return mutants.of_paged_attention()
