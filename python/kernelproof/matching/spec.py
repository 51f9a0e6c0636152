"""The spec that a torch reference amounts to."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from kernelproof.matching import close_calls, power
from kernelproof.matching.answers import rerun
from kernelproof.matching.call import Call
from kernelproof.matching.traced import Traced
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.specs.case import Case
from kernelproof.specs.operand import Operand, operands_of
from kernelproof.specs.spec import Arguments, Fit, Kernel, Reconsidered, Results, Spec

_TRACED = "the call"  # the first of the arguments, under a name that no parameter has


def watched(kernel: Kernel) -> Kernel:
    """The function that a `Matching` spec's arguments are passed to."""
    return lambda traced, *tensors: traced.run(kernel, tensors)


class Matching(Spec):
    earlier_calls_are_valid = False  # a mask or a symmetric matrix is none once it is moved about

    @abstractmethod
    def call(self, case: Case, rng: np.random.Generator) -> Call: ...

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return arguments_of(Traced(self.call(case, rng)))

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        return _traced(arguments).returns

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        call, answer = (traced := _traced(arguments)).call, traced.answer
        if answer.measured is None and power.needs_measuring(answer, results):
            power.measure_noise(call, answer)
        return answer.sharpened(answer.expected)

    def reconsidered(
        self, arguments: Arguments, results: Results, expected: Mapping[str, Expected], slack: float
    ) -> Reconsidered:
        traced = _traced(arguments)
        nearest = close_calls.nearest_answer(traced.call, traced.answer, expected, results, slack)
        # Some of torch's 16-bit ops round within, where no trace sees it.
        if traced.answer.narrowest != FP32 and close_calls.wrong_in(results, nearest, slack):
            with contextlib.suppress(RuntimeError):  # torch may lack the op for this type
                own = close_calls.around(nearest, traced.as_torch_has_it())
                if not close_calls.wrong_in(results, own, slack):
                    return own, "It matches torch's own 16-bit result, which is out of bounds."
        return nearest, ""

    def caveat(
        self, arguments: Arguments, results: Results, expected: Mapping[str, Expected], slack: float
    ) -> str:
        traced = _traced(arguments)
        return power.checked(traced.call, traced.answer, results, expected, slack)

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        call, answer = (traced := _traced(arguments)).call, traced.answer
        if answer.narrowest == FP32:
            other = None if call.tf32 else rerun(call, answer, tf32=True)
            return "TF32 would explain that: allow it if you mean it" * bool(other and fits(other))
        is_narrow = all(each.dtype != FP32 for each in results.values())
        if is_narrow and (other := rerun(call, answer, rounds_every_step=True)) and fits(other):
            return (
                f"Roundings to {answer.narrowest} that the reference lacks would explain that. "
                "If you mean them, write them into it"
            )
        return ""

    def earlier_calls(self, case: Case, seed: int, arguments: Arguments) -> list[Arguments]:
        """The same numbers in other places, so that they stay in the function's domain. The second
        is so like the real data that a cache which samples or sums it would take it for that."""
        tensors = _traced(arguments).call.tensors
        data = {  # a kernel may prepare its weights once
            name: x
            for name, x in operands_of(arguments).items()
            if not isinstance(tensors[name], torch.nn.Parameter)
        }
        floats = {name: x for name, x in data.items() if x.dtype.is_float}
        # Integers in order are offsets, and any others beside floats may depend on each other.
        varied = floats or {n: x for n, x in data.items() if (np.diff(x.values.ravel()) < 0).any()}

        def changed(change: Callable[[Array], Array]) -> dict[str, Operand]:
            return {
                name: replace(x, bits=change(x.bits.reshape(-1)).reshape(x.shape))
                for name, x in varied.items()
            }

        return [changed(lambda bits: np.roll(bits, 1)), changed(_nearly)]


def _nearly(bits: Array) -> Array:
    changed, some = bits.copy(), slice(len(bits) * 5 // 8 | 1, len(bits) * 7 // 8, 2)
    changed[some] = bits[some][::-1]
    return changed


def arguments_of(traced: Traced) -> Arguments:
    return {_TRACED: traced, **traced.operands()}


def _traced(arguments: Arguments) -> Traced:
    traced: Traced = arguments[_TRACED]
    return traced


class OneCall(Matching):
    """For a call that is given whole."""

    def __init__(self, traced: Traced) -> None:
        self.op, self._traced = str(traced), traced

    def call(self, case: Case, rng: np.random.Generator) -> Call:
        return self._traced.call

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return arguments_of(self._traced)
