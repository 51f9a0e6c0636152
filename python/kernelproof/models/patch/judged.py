"""Makes a layer's calls as the verifier does, and holds each result to the op's spec."""

import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

import numpy as np
import torch

from kernelproof import ops
from kernelproof.catalog import all_specs, signatures
from kernelproof.errors import NotApplicableError
from kernelproof.impls.foreign.triton_interpreter import as_if_compiled
from kernelproof.models.patch.kernels import Theirs
from kernelproof.row import Status
from kernelproof.specs.case import Case
from kernelproof.specs.operand import OMITTED, Operand, Role
from kernelproof.specs.signature import Out
from kernelproof.specs.spec import Arguments
from kernelproof.torch.tensors import dtype_of
from kernelproof.verify.trial.rig import fetched
from kernelproof.verify.trial.verdict import DecidedError, is_declined, judged, place_of, said

_ONLY_WRITTEN = ("out", "output", "norm_out")  # no replacement passes an input as one of these


class KernelFailure(AssertionError):
    """The first call in a model that went wrong. `arguments` are copies from before the call."""

    def __init__(self, message: str, layer: str, op: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.layer, self.op, self.arguments = layer, op, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be saved, or leave a worker process."""
        return type(self), (str(self), self.layer, self.op, self.arguments)


@dataclass
class Referee:
    theirs: Theirs
    is_checking: bool
    slack: float
    passed: Counter[str] = field(default_factory=Counter)  # judged calls, by op
    declined: Counter[str] = field(default_factory=Counter)  # those that our kernel then served
    failure: KernelFailure | None = None

    def call(self, layer: str, op: str, /, *args: Any, **kwargs: Any) -> Any:
        kernel = self.theirs.functions.get(op)
        if kernel is None and self.theirs.functions:  # only theirs are on trial
            return getattr(ops, op)(*args, **kwargs)
        given = _given(op, args, kwargs)
        before = _snapshot(given) if self.is_checking else given
        author = self.theirs.name if kernel else "kernelproof"

        def failure(what: str) -> KernelFailure:
            found = KernelFailure(f"{layer}: {op} of {author} {what}", layer, op, before)
            self.failure = self.failure or found
            return found

        try:
            with as_if_compiled():
                returned = _as_the_verifier_calls(op, kernel or getattr(ops, op), given)
        except Exception as error:
            is_past_a_limit = isinstance(error, NotApplicableError)  # of a library's adapter
            if not (kernel and (is_past_a_limit or is_declined(error, kernel))):
                raise failure(f"raised {said(error)}{place_of(error)}") from error
            self.declined[op] += 1
            return getattr(ops, op)(*args, **kwargs)
        if self.is_checking:
            if complaint := _complaint(op, before, given, returned, self.slack):
                raise failure(complaint)
            self.passed[op] += 1
        return returned


class Refereed:
    """Takes the place of `kernelproof.ops` for one layer."""

    def __init__(self, referee: Referee, layer: str) -> None:
        self._referee, self._layer = referee, layer

    def __getattr__(self, op: str) -> Any:
        if op not in signatures():
            raise AttributeError(op)
        return partial(self._referee.call, self._layer, op)


def _given(op: str, args: Any, kwargs: Any) -> dict[str, Any]:
    """Without the optional arguments that have their default."""
    signature = inspect.signature(signatures()[op])
    return {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if isinstance(value, torch.Tensor) or value != signature.parameters[name].default
    }


def _as_the_verifier_calls(op: str, kernel: Any, given: Mapping[str, Any]) -> Any:
    """By position up to the first argument that is left out, and then by keyword."""
    args, kwargs = [], dict(given)
    for name in inspect.signature(signatures()[op]).parameters:
        if name not in kwargs:
            break
        args.append(kwargs.pop(name))
    return kernel(*args, **kwargs)


def _is_weight(tensor: Any) -> bool:
    return any(isinstance(each, torch.nn.Parameter) for each in (tensor, tensor._base))


def _snapshot(given: Mapping[str, Any]) -> dict[str, Any]:
    """Copies of the arguments, once the outputs hold NaN, so that an unwritten element shows. A
    weight of several axes is too large to copy for every call."""
    copies = dict(given)
    for name, value in given.items():
        if name in _ONLY_WRITTEN:
            value.fill_(torch.nan)
        if isinstance(value, torch.Tensor) and not (value.ndim > 2 and _is_weight(value)):
            copies[name] = value.detach().clone()
    return copies


def _fetch(tensor: Any) -> tuple[Any, Any]:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"a {type(tensor).__name__}, expected a tensor")
    dtype = dtype_of(tensor)
    whole = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    return dtype, tensor.detach().cpu().view(whole).numpy().view(dtype.raw)


def _operands(op: str, given: Mapping[str, Any]) -> Arguments:
    """A call on tensors, as a spec describes one."""
    arguments: Arguments = {}
    for name, kind in signatures()[op].__annotations__.items():
        value = given.get(name, OMITTED)
        if isinstance(value, torch.Tensor):
            role = Role.UPDATED if kind == Out or Out in get_args(kind) else Role.READ
            value = Operand(*_fetch(value), role)
        arguments[name] = value
    del arguments["return"]
    return arguments


def _case_of(op: str, arguments: Arguments) -> Case:
    """What the specs read of a case: the dtype and shape of its first array, as a rule."""
    arrays = [each for each in arguments.values() if isinstance(each, Operand)]
    main = next((each for each in arrays if each.dtype.is_float), arrays[0])
    shape, params = main.shape, {}
    if op == "moe_combine_result":
        shape, params = (arguments["N"], shape[1]), {"topk": arguments["topk"]}
    elif op == "attention":
        shape = arguments["q"].shape
    return Case(op, f"{op}/in-a-model", main.dtype, shape, params=params, is_strict=False)


def _complaint(
    op: str, before: Mapping[str, Any], after: Mapping[str, Any], returned: Any, slack: float
) -> str:
    spec, arguments, results = all_specs()[op], _operands(op, before), {}
    for name, was in arguments.items():
        if not isinstance(was, Operand) or before[name] is after[name]:
            continue
        now = Operand(*_fetch(after[name]))
        if was.role is not Role.READ:
            results[name] = now
        elif not np.array_equal(was.bits, now.bits):
            return f"changed its input {name}"
    try:
        results |= fetched(spec.returns_of(arguments), returned, _fetch)
    except TypeError as error:
        return f"returned {error}"
    try:
        with np.errstate(all="ignore"):
            verdict = judged(spec, _case_of(op, arguments), arguments, results, slack)
    except DecidedError as decided:
        verdict = decided.verdict
    if verdict.status is Status.DRIFT:
        return f"leaves its bound: {verdict.detail}"
    return "" if verdict.status is Status.GREEN else f"fails: {verdict.detail}"
