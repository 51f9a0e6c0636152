"""A definition, with a case for each of its workloads."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelproof.errors import UnsupportedError, UsageError
from kernelproof.files import module_name
from kernelproof.matching.files.entry import kernel_among
from kernelproof.matching.files.flashinfer import data_set
from kernelproof.matching.files.flashinfer.records import (
    Slot,
    Workload,
    read_definition,
    read_solution,
)
from kernelproof.matching.files.flashinfer.solutions import entry_of
from kernelproof.matching.files.source import refusing, run_file
from kernelproof.matching.files.spec import FileSpec, Inputs, Loaded, Params, as_name
from kernelproof.row import NoAnswerError, Status
from kernelproof.specs.case import Case
from kernelproof.specs.reference import Reference

_WORKLOAD = "workload label"  # the parameter, which no axis is likely to be called
_LABEL_LENGTH = 8


class FlashInfer(FileSpec):
    def __init__(self, asked: Reference) -> None:
        if asked.sizes or asked.precision:
            raise UsageError(
                "a definition has its own dtypes, and takes its sizes from workloads. Leave out "
                "--size and --precision, and choose with --only, --skip or --workloads."
            )
        self.definition = definition = read_definition(asked.file)
        super().__init__(asked, definition.name)
        self.sizes = definition.variables

        names: dict[str, Any] = {"__name__": module_name(asked.file)}
        with refusing(f"cannot load the reference in {asked.file}"):
            source = definition.reference.removeprefix("\ufeff")
            exec(compile(source, f"<{asked.file.name}>", "exec", dont_inherit=True), names)
        if not callable(names.get("run")):
            raise UsageError(f"the reference in {asked.file} defines no function `run`")
        self._run = names["run"]

        found = data_set.workloads_of(definition, asked.file, asked.workloads)
        labels = [as_name(workload.uuid)[:_LABEL_LENGTH] for workload in found]
        if len(set(labels)) < len(found):
            labels = [as_name(workload.uuid) for workload in found]
        if len(set(labels)) < len(found):
            labels = [f"{label}.{number}" for number, label in enumerate(labels)]
        self.workloads: dict[str, Workload] = dict(zip(labels, found, strict=True))

    def cases(self, seed: int = 0) -> list[Case]:
        return [
            case
            for label, workload in self.workloads.items()
            for case in self.cases_at(label, {_WORKLOAD: label, **workload.axes})
        ]

    def workload(self, params: Params) -> Workload:
        return self.workloads[params[_WORKLOAD]]

    def _axes(self, params: Params) -> dict[str, int]:
        return self.definition.constants | {name: params[name] for name in self.sizes}

    def allows(self, case: Case) -> bool:
        """An axis of a stored tensor cannot change."""
        workload, axes = self.workload(case.params), self._axes(case.params)
        changed = {name for name in self.sizes if axes[name] != workload.axes[name]}
        stored = {axis for name in workload.stored for axis in self._input(name).axes or ()}
        if not changed:
            return True
        if changed & stored or self.estimate(case.params).fails:
            return False
        try:
            values = dict(zip(self.definition.inputs, self.given(case.params)[0], strict=True))
            return all(eval(rule, axes | values) for rule in self.definition.constraints)
        except Exception:  # some are prose
            return False

    def _input(self, name: str) -> Slot:
        return self.definition.inputs[name]

    def may_vary(self, params: Params, position: int) -> bool:
        return list(self.definition.inputs)[position] not in self.workload(params).stored

    def outline(self, params: Params) -> list[Any]:
        slots = [slot for slot in self.definition.inputs.values() if slot.axes is not None]
        return [
            torch.empty(slot.shape(self._axes(params)), dtype=dtype, device="meta")
            for slot in slots
            if (dtype := getattr(torch, slot.dtype, None))
        ]

    def given(self, params: Params) -> Inputs:
        workload, values = self.workload(params), []
        for name, slot in self.definition.inputs.items():
            if name in workload.scalars:
                value = workload.scalars[name]
            elif name in workload.stored:
                dtype = _dtype(slot)
                place = data_set.locate(self.definition, self.asked.file, workload, name)
                value = data_set.read_tensor(*place, dtype)
            else:
                value = _random(slot.shape(self._axes(params)), _dtype(slot))
                if self.definition.op_type == "sampling" and name == "probs":
                    value = value.softmax(-1)
                value = value.item() if slot.axes is None else value
            values.append(value)
        return tuple(values), {}

    def formula(self, params: Params) -> Any:
        @functools.wraps(self._run)
        def reference(*inputs: Any) -> Any:
            outputs, slots = self._in_order(self._run(*inputs)), self.definition.outputs
            if len(outputs) != len(slots):
                raise ValueError(f"it gives {len(outputs)} outputs, and declares {len(slots)}")
            pairs = zip(outputs, slots.values(), strict=True)
            return self._as_returned([output.to(_dtype(slot)) for output, slot in pairs])

        return reference

    def _in_order(self, returned: Any) -> list[Any]:
        """Outputs may be returned alone, in a sequence or by name, and as Python numbers."""
        slots = self.definition.outputs
        if isinstance(returned, Mapping):
            returned = [returned.get(name) for name in slots]
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        for number, (output, slot) in enumerate(zip(outputs, slots.values(), strict=False)):
            if isinstance(output, int | float):
                outputs[number] = torch.tensor(output, dtype=_dtype(slot), device=self.device)
        return outputs

    def _as_returned(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def check(self, cases: Sequence[Case], budget: int) -> None:
        for workload in map(self.workloads.__getitem__, {c.params[_WORKLOAD]: 0 for c in cases}):
            for name in workload.stored:
                if hasattr(torch, self._input(name).dtype):
                    data_set.locate(self.definition, self.asked.file, workload, name)
        super().check(cases, budget)

    def how_to_fit(self, case: Case, too_large: Sequence[Case], budget: int) -> str:
        axes = ",".join(f"{name}={case.params[name]}" for name in self.sizes)
        labels = dict.fromkeys(f"-{each.params[_WORKLOAD]}/" for each in too_large)
        return (
            f"Its sizes are {axes}. Name smaller workloads with --workloads, or leave out those "
            f"that are too large: --skip={','.join(labels)}"
        )

    def check_kernel(self, path: Path) -> None:
        if path.suffix == ".json":
            read_solution(path, self.definition)

    def load(self, path: Path, scratch: Path) -> Loaded:
        if path.suffix == ".json":
            solution = read_solution(path, self.definition)
            function, is_passing = entry_of(solution, scratch), solution.passes_destinations
            self._check_style(function, is_passing)
            return Loaded(functools.partial(self._kernel, function, is_passing))
        names = run_file(path)
        function = kernel_among(names, path, self.op)
        is_passing = _needed_by(function) > len(self.definition.inputs)
        return Loaded(functools.partial(self._kernel, function, is_passing), names.get("DEVICE"))

    def _check_style(self, function: Callable[..., Any], is_passing: bool) -> None:
        inputs = len(self.definition.inputs)
        counts = {False: inputs, True: inputs + len(self.definition.outputs)}
        if not _takes(function, counts[is_passing]) and _takes(function, counts[not is_passing]):
            raise NoAnswerError(
                Status.LAUNCH_FAIL,
                f"its entry point {'does not take' if is_passing else 'takes'} the outputs as "
                f"arguments. Set destination_passing_style to {str(not is_passing).lower()} in "
                "its spec.",
            )

    def _kernel(self, function: Callable[..., Any], is_passing: bool, params: Params) -> Any:
        slots, axes = self.definition.outputs.values(), self._axes(params)
        forms = [(slot.shape(axes), _dtype(slot)) for slot in slots]

        def kernel(*inputs: Any) -> Any:
            if not is_passing:
                return self._as_returned(self._in_order(function(*inputs)))
            outputs = [torch.empty(shape, dtype=kind, device=self.device) for shape, kind in forms]
            function(*inputs, *outputs)
            return self._as_returned(outputs)

        return kernel


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):  # the second if it is compiled
        return False
    return True


def _needed_by(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it is compiled
        return 0
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _dtype(slot: Slot) -> Any:
    if not hasattr(torch, slot.dtype):
        raise UnsupportedError(f"torch {torch.__version__} cannot compute with {slot.dtype}")
    return getattr(torch, slot.dtype)


def _random(shape: tuple[int, ...], dtype: Any) -> Any:
    """From the distributions that FlashInfer-Bench draws from."""
    if dtype.is_floating_point:
        values = torch.randn(shape)
        return (values.clamp(-2, 2) if dtype.itemsize == 1 else values).to(dtype)
    low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
    return torch.randint(low, high, shape, dtype=dtype)
