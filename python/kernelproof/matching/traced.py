"""A call whose reference has run: its tensors as operands, and the kernel's turn at it."""

from collections.abc import Sequence
from typing import Any

import torch

from kernelproof.errors import Inconclusive
from kernelproof.matching.answers import answer_to, as_judged
from kernelproof.matching.call import Call, gradients, leaves_behind
from kernelproof.matching.contents import Named, restoring, state_of
from kernelproof.matching.watch import Allocations, finishing
from kernelproof.numerics.formats import Array
from kernelproof.row import NoAnswerError, Status
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.spec import Kernel, Results
from kernelproof.torch.tensors import dtype_of, have_same_bits
from kernelproof.torch.traced.step import Manner

_ALIGNMENT = 256
_NO_DIGITS = str.maketrans("", "", "0123456789")


def _bits(tensor: Any) -> Array:
    whole = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    bits: Array = whole.numpy().view(dtype_of(tensor).raw)
    return bits


def _misshapen(detail: str) -> NoAnswerError:
    return NoAnswerError(Status.BAD_SHAPE, detail)


def _unnamed(name: str) -> Inconclusive:
    return Inconclusive(
        f"the kernel has tensors of its own, and none is named {name}. Give them the reference's "
        "names, or pass them as arguments."
    )


class Traced:
    def __init__(self, call: Call) -> None:
        self.call, self.answer = call, answer_to(call, Manner(call.tf32, call.accumulator))
        tensors = [*call.tensors.values(), *state_of(call.modules_of(call.reference)).values()]
        self.device = next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
        # Any others, such as lengths on the CPU, are passed as copies.
        self.placed = [name for name, x in call.tensors.items() if x.device == self.device]
        in_place = self.answer.roles.keys() & self.placed
        self.returns = [name for name in self.answer.expected if name not in in_place]

    def __str__(self) -> str:
        return getattr(self.call.reference, "__name__", type(self.call.reference).__name__)

    def operands(self) -> dict[str, Operand]:
        """With their strides and alignment, and sharing memory as they do."""
        tensors = {n: as_judged(self.call.tensors[n].detach().resolve_neg()) for n in self.placed}
        firsts: dict[Any, tuple[str, int]] = {}
        for name, x in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
            if x.numel():
                firsts.setdefault(x.untyped_storage(), (name, x.data_ptr() & -_ALIGNMENT))
        operands = {}
        for name, x in tensors.items():
            buffer, start = firsts[x.untyped_storage()] if x.numel() else (None, x.data_ptr())
            role, offset = (
                self.answer.roles.get(name, Role.READ),
                (x.data_ptr() - start) // x.itemsize,
            )
            operands[name] = Operand(dtype_of(x), _bits(x), role, x.stride(), offset, buffer)
        return operands

    def run(self, kernel: Kernel, placed: Sequence[Any]) -> list[Any]:
        """The kernel's results on these tensors, in the order of `returns`."""
        call, answer = self.call, self.answer
        own = {
            name: torch.view_as_complex(x) if call.tensors[name].is_complex() else x
            for name, x in zip(self.placed, placed, strict=True)
        }
        state, named = self._state_of(kernel), state_of(call.modules_of(kernel))
        if named and (lacking := [name for name in answer.state if name not in named]):
            known = set(map(id, state.values()))
            if any(id(each) not in known for each in named.values()):
                raise _unnamed(lacking[0])
        before = {name: each.detach().clone() for name, each in state.items()}

        def results() -> Named:
            with Allocations() as allocations:
                outputs = self._outputs(kernel, tensors)
            after = self._state_of(kernel)
            outputs |= {name: after[name].clone() for name in answer.state if name in after}
            outputs = {name: x for name, x in outputs.items() if isinstance(x, torch.Tensor)}
            allocations.check(outputs)
            return outputs

        runtime = None if self.device.type == "cpu" else getattr(torch, self.device.type)
        try:
            with torch.inference_mode(False), restoring(call.modules_of(kernel), answer.attributes):
                tensors = call.detached(
                    [own[n] if n in own else x.clone() for n, x in call.tensors.items()]
                )
                written = [tensors[name] for name in answer.roles]
                outputs = finishing(results, runtime, written) if runtime else results()
        finally:
            changed = [name for name, x in state.items() if not have_same_bits(x, before[name])]
            for name in changed:
                state[name].data.copy_(before[name])
        if strays := [name for name in changed if name not in answer.state]:
            raise NoAnswerError(Status.FAULT, f"it changed {strays[0]}, and the reference does not")

        outputs = {n: x.to(self.device) for n, x in tensors.items() if n not in own} | outputs
        if missing := [name for name in self.returns if name not in outputs]:
            raise _misshapen(f"the reference gives a tensor as {missing[0]}, and it does not")
        inputs = {each.untyped_storage() for each in placed}  # which the next call refills
        found = [outputs[name] for name in self.returns]
        return [x.clone() if x.untyped_storage() in inputs else x for x in found]

    def as_torch_has_it(self) -> Results:
        """The reference's results in its own types."""
        tensors = {n: as_judged(self.call.tensors[n].detach().clone()) for n in self.placed}
        returned = self.run(self.call.reference, list(tensors.values()))
        found = tensors | dict(zip(self.returns, returned, strict=True))
        return {n: Operand(dtype_of(found[n]), _bits(found[n])) for n in self.answer.expected}

    def _state_of(self, kernel: Kernel) -> Named:
        """The tensors of the reference's modules, or the kernel's own of the same names."""
        theirs, own = (state_of(self.call.modules_of(f)) for f in (self.call.reference, kernel))
        return {n: own.get(n, theirs.get(n)) for n in (*theirs, *own.keys() & self.answer.state)}

    def _outputs(self, kernel: Kernel, tensors: Named) -> Named:
        answer = self.answer
        returned, put = self.call.make(kernel, tensors)
        outputs = {name: tensors[own] for name, own in answer.passed_back.items()}
        outputs |= self._renamed(returned) | put
        outputs = {name: as_judged(each, self.device) for name, each in outputs.items()}
        if not self.call.grad:
            return outputs

        for name, seed in answer.seeds.items():
            if getattr(outputs.get(name), "shape", None) != seed.shape:
                raise _misshapen(f"{name} is not a tensor of the shape {list(seed.shape)}")
        state, reached = self._state_of(kernel), leaves_behind([outputs[n] for n in answer.seeds])
        parameters: Named = {
            name: state.get(name, each) for name, each in answer.parameters.items()
        }
        leaves = {name: tensors[name] for name in self.call.differentiated} | parameters
        unreached = [name for name, each in parameters.items() if id(each) not in reached]
        if unreached and reached.keys() - set(map(id, leaves.values())):
            raise _unnamed(unreached[0])
        frozen = {
            name: x.detach().requires_grad_() for name, x in leaves.items() if not x.requires_grad
        }
        grads = gradients(outputs, answer.seeds, leaves | frozen)
        return outputs | {name: as_judged(each) for name, each in grads.items()}

    def _renamed(self, returned: Named) -> Named:
        """Another kind of container is matched by position. It need not return what it wrote."""
        due = self.answer.returned
        if returned.keys() == set(due):
            return returned
        needed = [name for name in due if name not in self.answer.passed_back]
        names = due if len(returned) == len(due) else needed
        if names and len(returned) != len(names):
            raise _misshapen(f"it returned {len(returned)} tensors, expected {len(names)}")
        kinds = {name.translate(_NO_DIGITS)[: len("output['")] for name in (*returned, *due)}
        if names is due and len(kinds) == 1:
            raise _misshapen(f"it returned {', '.join(returned)}, expected {', '.join(due)}")
        return dict(zip(names, returned.values(), strict=False))
