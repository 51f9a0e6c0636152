"""A KernelBench problem, with `Model`, `get_init_inputs` and `get_inputs`, and a submission's
`ModelNew`."""

import ast
import inspect
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from kernelproof.errors import NotApplicableError, UsageError
from kernelproof.matching.files.sizing import Weightless
from kernelproof.matching.files.source import (
    WEIGHTS_SEED,
    bound_by,
    parsed,
    refusing,
    run_file,
    seeded,
)
from kernelproof.matching.files.spec import FileSpec, Inputs, Loaded, Params
from kernelproof.matching.files.weights import Filled, uneven_weights
from kernelproof.specs.case import Case
from kernelproof.specs.reference import Reference, Size, size_text

_LEAST_SHRUNK = 8  # a smaller number is more likely a stride, a window or an axis than a size
_UNEVEN = "uneven weights"  # the parameter of the case that varies them


class KernelBench(FileSpec):
    precision = "fp32"

    def __init__(self, asked: Reference) -> None:
        super().__init__(asked, asked.file.stem)
        with refusing(f"cannot load {asked.file}"):
            names = run_file(asked.file)
        needed = ("Model", "get_init_inputs", "get_inputs")
        if missing := [name for name in needed if not callable(names.get(name))]:
            raise UsageError(f"{asked.file} is no KernelBench problem: it has no {missing[0]}")

        self._own = {name: names[name] for name in _spelt_out(asked.file) if name in names}
        self._own = {name: value for name, value in self._own.items() if _is_size(value)}
        self._sizes: dict[str, Size] = {name: _as_size(v) for name, v in self._own.items()}
        for name, size in asked.sizes:
            is_number = type(names.get(name)) in (int, float)  # a float may be a rate of dropout
            if not (_is_size(names.get(name)) or is_number):
                known = f"It has {size_text(self._sizes)}." if self._own else "It has none."
                raise UsageError(f"--size: {asked.file.name} has no top-level size {name}. {known}")
            if is_number and not isinstance(size, int):
                raise UsageError(f"--size: {name} is one number in {asked.file.name}")
            self._own[name] = names[name]
            is_whole = isinstance(size, tuple) or is_number
            self._sizes[name] = size if is_whole else _as_size([size])
        self.sizes = tuple(
            name
            for name, size in self._sizes.items()
            if isinstance(size, int)
            if size >= _LEAST_SHRUNK
        )

    def cases(self, seed: int = 0) -> list[Case]:
        cases, uneven = self.cases_at("", self._sizes), self._sizes | {_UNEVEN: True}
        filled: Filled = []
        with suppress(Exception), Weightless():  # `check` says why a model cannot be built
            filled = self._filled(uneven)
        return cases + (self.cases_at("", uneven, kinds=["weights"]) if filled else [])

    def allows(self, case: Case) -> bool:
        return not self.estimate(case.params).fails

    def adjustable(self, params: Params) -> Params:
        return _sizes_in(params)

    def _overrides(self, params: Params) -> dict[str, Any]:
        """Only those that were changed: a submission may use a name for something of its own."""
        sizes = {name: type(self._own[name])(size) for name, size in _sizes_in(params).items()}
        asked = dict(self.asked.sizes)
        return {n: size for n, size in sizes.items() if n in asked or size != self._own[n]}

    def _problem(self, params: Params) -> dict[str, Any]:
        return run_file(self.asked.file, self._overrides(params))

    def given(self, params: Params) -> Inputs:
        return tuple(self._problem(params)["get_inputs"]()), {}

    def formula(self, params: Params) -> Any:
        return _without_statistics(self._built(self._problem(params)["Model"], params)[0])

    def _filled(self, params: Params) -> Filled:
        return self._built(self._problem(params)["Model"], params)[1]

    def _built(self, model: Any, params: Params) -> tuple[Any, Filled]:
        problem = self._problem(params)
        with seeded(WEIGHTS_SEED):
            arguments = self.placed(problem["get_init_inputs"](), self.device)
        weights = uneven_weights() if _UNEVEN in params else nullcontext(Filled())
        with seeded(WEIGHTS_SEED), torch.no_grad(), weights as filled:
            return model(*arguments), filled

    def load(self, path: Path, scratch: Path) -> Loaded:
        @lru_cache(maxsize=1)
        def submission(*sizes: tuple[str, Size]) -> dict[str, Any]:
            """As in KernelBench it sees the problem's names, but here those of a copy."""
            problem = self._problem(dict(sizes))
            names = run_file(path, self._overrides(dict(sizes)), problem)
            if not callable(names.get("ModelNew")):
                raise UsageError(f"{path.name} defines no ModelNew, as a submission must")
            borrowed.extend(_copies_of(problem["Model"], names))
            return names

        def build(params: Params) -> Any:
            model, filled = self._built(submission(*_sizes_in(params).items())["ModelNew"], params)
            if _UNEVEN in params and filled != self._filled(params):
                raise NotApplicableError("ModelNew makes its constant weights in its own way")
            return self.placed(model, self.device)

        borrowed: list[CodeType] = []
        return Loaded(build, submission(*self._sizes.items()).get("DEVICE"), borrowed)


def _sizes_in(params: Params) -> dict[str, Size]:
    return {name: size for name, size in params.items() if name != _UNEVEN}


def _without_statistics(model: Any) -> Any:
    """A norm in training writes them and never reads them. KernelBench does not ask for them, and
    a submission that does keep them may do so under any name."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm) and module.training:
            module.running_mean = module.running_var = module.num_batches_tracked = None
    return model


def _copies_of(model: Any, names: Mapping[str, Any]) -> list[CodeType]:
    """The problem's `forward`, and that of the submission's own `Model` if it is the same."""
    forwards = (inspect.unwrap(getattr(m, "forward", len)) for m in (model, names.get("Model")))
    codes = [forward.__code__ for forward in forwards if hasattr(forward, "__code__")]
    return [c for c in codes if (c.co_code, c.co_names) == (codes[0].co_code, codes[0].co_names)]


def _spelt_out(path: Path) -> list[str]:
    """The top-level names whose values are derived from no others."""
    names: dict[str, None] = {}
    for statement in parsed(path).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            is_derived = any(isinstance(node, ast.Name) for node in ast.walk(statement.value))
            for name in sorted(bound_by(statement)):
                names.pop(name, None) if is_derived else names.setdefault(name)
    return list(names)


def _is_one(value: Any) -> bool:
    return type(value) is int


def _is_size(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) and value else [value]
    return all(_is_one(part) and part >= 0 for part in parts)


def _as_size(value: Any) -> Size:
    return int(value) if _is_one(value) else tuple(value)
