"""What the forms of a reference's file share: cases, their data, and whether they fit the host."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from kernelproof.errors import NotApplicableError, UnsupportedError, UsageError
from kernelproof.matching.call import Call
from kernelproof.matching.contents import modules_of
from kernelproof.matching.files import sizing
from kernelproof.matching.files.sizing import tensors_in
from kernelproof.matching.files.source import WEIGHTS_SEED, refusing, seeded
from kernelproof.matching.files.variations import VARIATIONS, varied
from kernelproof.matching.spec import Matching
from kernelproof.numerics.formats import FLOATS, FP32, DType
from kernelproof.specs.case import AFTER_OTHER_DATA, QUICK, Case
from kernelproof.specs.operand import operands_of
from kernelproof.specs.peers import torch_device
from kernelproof.specs.reference import VARIED, Reference, Size, size_text
from kernelproof.specs.spec import Arguments
from kernelproof.torch.tensors import dtype_of

GIVEN = "given"
KINDS_OF_DATA = (GIVEN, *VARIATIONS)

Inputs = tuple[tuple[Any, ...], dict[str, Any]]  # positional, and by keyword
Params = Mapping[str, Any]

_BY_NAME = {dtype.name: dtype for dtype in FLOATS}
_SUGGESTED_BYTES = 1 << 29  # what merely fits would take minutes a case


@dataclass(frozen=True, eq=False)
class CaseCall(Call):
    params: Params = field(default_factory=dict)  # its case's


@dataclass(frozen=True)
class Loaded:
    """A kernel's file, once it has run."""

    build: Callable[[Params], Any]  # the kernel for a case
    device: Any = None  # if the file names one
    borrowed: Collection[CodeType] = ()  # the reference's code, which it may not run


def as_name(text: str) -> str:
    """Without what has a meaning in a case's name, or in --only."""
    return re.sub(r"[^\w.=-]", "_", text)


class FileSpec(Matching):
    device: Any = "cpu"  # the kernel's, once that is loaded
    declared: Mapping[str, Sequence[int]] = {}  # the values that a size may have, ascending
    precision: str | None = None

    def __init__(self, asked: Reference, op: str) -> None:
        super().__init__()
        self.asked, self.op = asked, as_name(op)
        self.precision = asked.precision or self.precision
        self._estimates: dict[str, sizing.Estimate] = {}
        self._outlines: dict[str, tuple[tuple[int, ...], DType]] = {}

    @abstractmethod
    def cases(self, seed: int = 0) -> list[Case]: ...

    @abstractmethod
    def given(self, params: Params) -> Inputs:
        """The inputs as the file makes them, from generators that are seeded."""

    @abstractmethod
    def formula(self, params: Params) -> Any:
        """The reference. A module is made anew, as a call may change it."""

    @abstractmethod
    def load(self, path: Path, scratch: Path) -> Loaded:
        """Runs a kernel's file. `scratch` is a folder that lasts for the run."""

    def check_kernel(self, path: Path) -> None:
        """Refuses what can be refused without running the file."""
        if path.suffix != ".py":
            raise UsageError(f"--impl {path}: a solution needs a FlashInfer-Bench definition")

    def usual_device(self) -> Any:
        """For a kernel whose file has no DEVICE."""
        return torch_device()

    def may_vary(self, params: Params, position: int) -> bool:
        return True

    def adjustable(self, params: Params) -> Mapping[str, Size]:
        """The sizes that `--size` could make smaller."""
        return {name: params[name] for name in self.sizes}

    def cases_at(
        self,
        label: str,
        params: Params,
        *tags: str,
        kinds: Iterable[str] = KINDS_OF_DATA,
        suites: tuple[str, ...] = QUICK,
    ) -> list[Case]:
        dtype, asked = self._outline(params)[1], self.asked
        made = []
        for kind in kinds:
            own = (*tags, kind) if kind == GIVEN else (*tags, VARIED, kind)
            case = self.case("-".join(filter(None, [kind, label])), dtype, (), *own, suites=suites)
            case = replace(case, params=dict(params), setting=AFTER_OTHER_DATA, flags=asked.flags)
            made.append(replace(case, spec_file=str(asked.file), reference=asked))
        return made

    def shape(self, case: Case) -> tuple[int, ...]:
        return self._outline(case.params)[0]

    def outline(self, params: Params) -> list[Any]:
        """The input tensors, which need hold no values."""
        try:
            with seeded(0), sizing.Weightless():
                return tensors_in(self.placed(self.given(params), None))
        except Exception:  # `check` says why, if real tensors fail too
            return []

    def _outline(self, params: Params) -> tuple[tuple[int, ...], DType]:
        if (key := repr(params)) not in self._outlines:
            tensors = self.outline(params)
            first = next((t for t in tensors if t.is_floating_point()), next(iter(tensors), None))
            self._outlines[key] = (), _BY_NAME.get(self.precision or "", FP32)
            if first is not None:
                self._outlines[key] = tuple(first.shape), dtype_of(first)
        return self._outlines[key]

    def placed(self, tree: Any, device: Any) -> Any:
        """Its tensors and modules on the device, and their floats in the precision asked for."""
        dtype = self.precision and getattr(torch, _BY_NAME[self.precision].library_name)

        def place(value: Any) -> Any:
            if isinstance(value, torch.nn.Module):
                return value.to(device=device, dtype=dtype)
            is_wide_float = value.is_floating_point() and value.element_size() > 1
            return value.to(device=device, dtype=dtype if is_wide_float else None)

        return _map_once(place, tree, (torch.Tensor, torch.nn.Module))

    def placed_with_modules(self, function: Any, device: Any) -> Any:
        """A module, or a function with the modules that it names."""
        self.placed(modules_of(function), device)
        return function

    def _fresh(self, params: Params, device: Any) -> Any:
        with seeded(WEIGHTS_SEED):
            return self.placed_with_modules(self.formula(params), device)

    def _made(self, params: Params, seed: int, device: Any) -> tuple[Any, Any, Any]:
        reference = self._fresh(params, device)
        with seeded(seed):
            args, kwargs = self.placed(self.given(params), device)
        return reference, args, kwargs

    def call(self, case: Case, rng: np.random.Generator) -> CaseCall:
        reference, args, kwargs = self._made(case.params, int(rng.integers(1 << 32)), self.device)
        if VARIED in case.tags and case.tags[-1] in VARIATIONS:
            with seeded(int(rng.integers(1 << 32))):
                args, kwargs = self._varied(case, (args, kwargs))
        accumulator = _BY_NAME[self.asked.accumulator or FP32.name]
        grad, tf32 = self.asked.grad, self.asked.tf32
        return CaseCall(reference, args, kwargs, grad, tf32, accumulator, params=case.params)

    def earlier_calls(self, case: Case, seed: int, arguments: Arguments) -> list[Arguments]:
        """Integers cannot be moved about as floats are, but the file can draw others."""
        own = operands_of(arguments)
        if not any(operand.dtype.is_float for operand in own.values()):
            other = operands_of(self.other_arguments(case, seed))
            if all(name in other and other[name].shape == own[name].shape for name in own):
                return [other]
        return super().earlier_calls(case, seed, arguments)

    def _varied(self, case: Case, given: Inputs) -> Inputs:
        kept = {id(arg) for n, arg in enumerate(given[0]) if not self.may_vary(case.params, n)}
        inputs: Inputs = _map_once(
            lambda x: x if id(x) in kept else varied(x, case.tags[-1]), given
        )
        if all(new is old for new, old in zip(*map(tensors_in, (inputs, given)), strict=True)):
            raise NotApplicableError("no input can be varied in that way")

        outside = "varied data leaves the reference's domain"
        try:
            now = _non_finite(self._fresh(case.params, self.device), inputs)
        except Exception as error:
            raise NotApplicableError(f"{outside}: it raises {type(error).__name__}") from error
        if any(mask.any() for mask in now):
            before = _non_finite(self._fresh(case.params, self.device), given)
            pairs = zip(now, before, strict=False)
            if any(new.shape != old.shape or (new > old).any() for new, old in pairs):
                raise NotApplicableError(f"{outside}: it gives NaN or infinity")
        return inputs

    def estimate(self, params: Params) -> sizing.Estimate:
        if (key := repr(params)) not in self._estimates:
            found = sizing.estimate(lambda: self._made(params, 0, None), self.asked.grad)
            self._estimates[key] = found
        return self._estimates[key]

    def memory(self, case: Case) -> int:
        return self.estimate(case.params).memory

    def check(self, cases: Sequence[Case], budget: int) -> None:
        """Refuses cases that need more than `budget` bytes, and a reference that raises."""
        if too_large := [case for case in cases if self.memory(case) > budget]:
            largest = max(too_large, key=self.memory)
            needs = f"about {_amount(self.memory(largest))} to trace"
            raise UsageError(
                f"{largest.name} needs {needs}, and {_amount(budget)} may be used. "
                + self.how_to_fit(largest, too_large, budget)
            )
        failing = [case for case in cases if self.estimate(case.params).fails]
        for case in sorted(failing, key=self.memory)[:1]:
            with refusing(f"{self.asked.file.name} fails in {case.name}"), torch.no_grad():
                try:
                    reference, args, kwargs = self._made(case.params, 0, self.usual_device())
                except UnsupportedError:  # its row will say so
                    return
                reference(*args, **kwargs)

    def how_to_fit(self, case: Case, too_large: Sequence[Case], budget: int) -> str:
        if not (sizes := self.adjustable(case.params)):
            return f"{self.asked.file.name} has no size that --size could change."
        changed, memory = sizing.smaller_sizes(
            sizes,
            lambda tried: self.estimate({**case.params, **tried}),
            min(budget // 2, _SUGGESTED_BYTES),
        )
        said = f"Its sizes are {size_text(dict(sizes))}."
        if memory > budget:
            return f"{said} No smaller ones were found that fit; try your own with --size."
        flag = size_text(dict(self.asked.sizes) | changed)
        return f"{said} This needs about {_amount(memory)}: --size {flag}"


def _map_once(change: Callable[[Any], Any], tree: Any, kinds: Any = torch.Tensor) -> Any:
    """A tensor that is passed twice stays one tensor."""
    done: dict[int, Any] = {}

    def once(value: Any) -> Any:
        if isinstance(value, kinds) and id(value) not in done:
            done[id(value)] = change(value)
        return done.get(id(value), value)

    return tree_map(once, tree)


def _non_finite(reference: Any, inputs: Inputs) -> list[Any]:
    """For each float that the reference takes or gives: 1 for an infinity, and 2 for NaN."""
    args, kwargs = _map_once(lambda x: x.detach().clone(), inputs)  # it may write to them
    with torch.no_grad():
        tensors = tensors_in((reference(*args, **kwargs), args, kwargs))
    floats = [x.float() for x in tensors if x.is_floating_point()]
    return [x.isinf().byte() + 2 * x.isnan().byte() for x in floats]


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.3g} MiB"
