"""The spec that a torch reference amounts to."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kernelproof.matching import answers, power
from kernelproof.matching.answers import as_judged, dtype_of
from kernelproof.matching.call import Call, Outputs, gradients
from kernelproof.matching.watch import Allocations, finishing
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.row import NoAnswerError, Status
from kernelproof.specs.case import Case
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.spec import Arguments, Kernel, Reconsidered, Results, Spec
from kernelproof.torch.traced.step import Manner

AS_TORCH = "It is out of bounds only as torch's own 16-bit result is, which it matches."
_TRACED = "the call"  # the first of the arguments, under a name that no parameter has
_ALIGNMENT = 256


def device_of(call: Call) -> Any:
    """Where its arrays are. Any others, such as lengths on the CPU, are passed as copies."""
    tensors = [*call.tensors.values(), *call.state_of(call.reference, "parameters").values()]
    return next((each.device for each in tensors if not each.is_cpu), torch.device("cpu"))


def _bits(tensor: Any) -> Array:
    whole = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    bits: Array = whole.numpy().view(dtype_of(tensor).raw)
    return bits


class Traced:
    """A call whose reference has run."""

    def __init__(self, call: Call) -> None:
        self.call, self.device = call, device_of(call)
        self.answer = answers.answer_to(call, Manner(call.tf32, call.accumulator))
        self.placed = [name for name, x in call.tensors.items() if x.device == self.device]
        self.returns = [
            name
            for name in self.answer.expected
            if name not in self.placed or name not in self.answer.roles
        ]

    def __str__(self) -> str:
        return getattr(self.call.reference, "__name__", type(self.call.reference).__name__)

    def operands(self) -> dict[str, Operand]:
        """With their strides and alignment, and sharing memory as they do."""
        tensors = {
            name: as_judged(self.call.tensors[name].detach().resolve_neg(), None)
            for name in self.placed
        }
        firsts: dict[int, tuple[str, int]] = {}
        for name, x in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
            firsts.setdefault(
                x.untyped_storage().data_ptr(), (name, x.data_ptr() // _ALIGNMENT * _ALIGNMENT)
            )
        operands = {}
        for name, x in tensors.items():
            dtype, (first, start) = dtype_of(x), firsts[x.untyped_storage().data_ptr()]
            role = self.answer.roles.get(name, Role.READ)
            offset = (x.data_ptr() - start) // x.element_size()
            operands[name] = Operand(
                dtype, _bits(x), role, x.stride(), offset, first if x.numel() else None
            )
        return operands

    def run(self, kernel: Kernel, placed: Sequence[Any]) -> list[Any]:
        """The kernel's results on these tensors, in the order of `returns`."""
        call = self.call
        own = dict(zip(self.placed, placed, strict=True))
        own = {
            n: torch.view_as_complex(x) if call.tensors[n].is_complex() else x
            for n, x in own.items()
        }
        tensors = call.detached(
            [own[n] if n in own else x.clone() for n, x in call.tensors.items()]
        )
        buffers = call.state_of(kernel, "buffers")
        before = {name: each.clone() for name, each in buffers.items()}

        def results() -> Outputs:
            with Allocations() as allocations:
                outputs = self._outputs(kernel, tensors)
            after = call.state_of(kernel, "buffers")
            outputs |= {name: after[name].clone() for name in self.answer.buffers if name in after}
            allocations.check({n: x for n, x in outputs.items() if isinstance(x, torch.Tensor)})
            return outputs

        try:
            with answers.keeping_buffers(call, kernel), torch.inference_mode(False):
                written = [tensors[name] for name in self.answer.roles]
                runtime = None if self.device.type == "cpu" else getattr(torch, self.device.type)
                outputs = finishing(results, runtime, written) if runtime else results()
        finally:
            for name, each in before.items():
                buffers[name].data.copy_(each)

        # The next call refills the inputs, and so any view of them.
        inputs = {each.untyped_storage() for each in placed}

        def kept(x: Any) -> Any:
            is_view = isinstance(x, torch.Tensor) and x.untyped_storage() in inputs
            return x.clone() if is_view else x

        outputs = {n: x.to(self.device) for n, x in tensors.items() if n not in own} | outputs
        if missing := [name for name in self.returns if name not in outputs]:
            raise NoAnswerError(
                Status.BAD_SHAPE, f"the reference gives {missing[0]}, and the kernel does not"
            )
        return [kept(outputs[name]) for name in self.returns]

    def as_torch_has_it(self) -> Results:
        """The reference's results in its own types."""
        tensors = {n: as_judged(self.call.tensors[n].detach().clone(), None) for n in self.placed}
        returned = self.run(self.call.reference, list(tensors.values()))
        found = tensors | dict(zip(self.returns, returned, strict=True))
        return {n: Operand(dtype_of(found[n]), _bits(found[n])) for n in self.answer.expected}

    def _outputs(self, kernel: Kernel, tensors: Outputs) -> Outputs:
        call, answer = self.call, self.answer
        returned = call.make(kernel, tensors)
        needed = [name for name in answer.returned if name not in answer.passed_back]
        if returned.keys() != set(answer.returned):  # then they match by position
            names = answer.returned if len(returned) == len(answer.returned) else needed
            if names and len(returned) != len(names):
                raise NoAnswerError(
                    Status.BAD_SHAPE, f"it returned {len(returned)} values, expected {len(names)}"
                )
            returned = dict(zip(names, returned.values(), strict=False))
        outputs = {name: tensors[own] for name, own in answer.passed_back.items()} | returned
        outputs = {name: as_judged(each, self.device) for name, each in outputs.items()}
        fit = (getattr(outputs[n], "shape", None) == seed.shape for n, seed in answer.seeds.items())
        if call.grad and not all(fit):
            raise NoAnswerError(
                Status.BAD_SHAPE, "an output's shape is not that of the reference's"
            )
        if call.grad:
            state = call.state_of(kernel, "parameters")
            leaves = {name: tensors[name] for name in call.differentiated}
            leaves |= {name: state[name] for name in answer.parameters if name in state}
            outputs |= {
                n: as_judged(x, None) for n, x in gradients(outputs, answer.seeds, leaves).items()
            }
        return outputs


def watched(kernel: Kernel) -> Kernel:
    """The function that a `Matching` spec's arguments are passed to."""
    return lambda traced, *tensors: traced.run(kernel, tensors)


class Matching(Spec):
    @abstractmethod
    def call(self, case: Case, rng: np.random.Generator) -> Call: ...

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return arguments_of(Traced(self.call(case, rng)))

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        return _traced(arguments).returns

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        call, answer = (traced := _traced(arguments)).call, traced.answer
        if power.is_suspect(answer, results):
            power.measure_noise(call, answer)
        return answer.sharpened(answer.expected)

    def reconsidered(
        self, arguments: Arguments, results: Results, expected: Mapping[str, Expected], slack: float
    ) -> Reconsidered:
        traced = _traced(arguments)
        nearest = answers.nearest_answer(traced.call, traced.answer, expected, results, slack)
        # Some of torch's 16-bit ops round within, where no trace sees it.
        may_round_within = traced.answer.narrowest != FP32 and not traced.answer.has_side_effects
        if may_round_within and answers.wrong_in(results, nearest, slack):
            with contextlib.suppress(RuntimeError):  # torch may lack the op for this type
                own = answers.around(nearest, traced.as_torch_has_it())
                if not answers.wrong_in(results, own, slack):
                    return own, AS_TORCH
        return nearest, ""

    def check_power(
        self, arguments: Arguments, expected: Mapping[str, Expected], slack: float
    ) -> None:
        traced = _traced(arguments)
        power.check_power(traced.call, traced.answer, expected, slack)

    def earlier_calls(self, case: Case, seed: int, arguments: Arguments) -> list[Arguments]:
        """The same floats in other places, which keeps them in the function's domain. The second
        is so like the real data that a cache which samples or sums it would take it for that."""

        def with_floats(change: Callable[[Array], Array]) -> Arguments:
            return {
                name: replace(x, bits=change(x.bits.reshape(-1)).reshape(x.shape))
                for name, x in arguments.items()
                if isinstance(x, Operand) and x.dtype.is_float
            }

        return [with_floats(lambda bits: np.roll(bits, 1)), with_floats(_nearly)]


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
