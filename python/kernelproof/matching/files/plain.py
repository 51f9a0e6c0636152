"""Our own form: a file with `reference`, `inputs(**sizes)` and perhaps `SIZES`."""

import bisect
import copy
import inspect
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelproof.errors import UsageError
from kernelproof.matching.contents import modules_of
from kernelproof.matching.files.entry import kernel_among
from kernelproof.matching.files.sizing import tensors_in
from kernelproof.matching.files.source import refusing, run_file, seeded
from kernelproof.matching.files.spec import GIVEN, KINDS_OF_DATA, FileSpec, Inputs, Loaded, Params
from kernelproof.specs.case import FULL, QUICK, Case
from kernelproof.specs.peers import torch_device
from kernelproof.specs.reference import Reference

_DRAWS = {QUICK: 2, FULL: 16}  # of all the sizes at once. Each gets every kind of data


class Plain(FileSpec):
    def __init__(self, asked: Reference) -> None:
        super().__init__(asked, asked.file.stem)
        with refusing(f"cannot load {asked.file}"):
            names = run_file(asked.file)
        for name in ("reference", "inputs"):
            if not callable(names.get(name)) or inspect.isclass(names[name]):
                raise UsageError(
                    f"{asked.file} defines no function `{name}`. It needs `reference`, which may "
                    "be a module, and `inputs`, which returns its arguments."
                )
        self._reference, self._inputs = names["reference"], names["inputs"]
        self._settle_sizes(_declared(names.get("SIZES", {}), asked.file))

    def _settle_sizes(self, declared: dict[str, Sequence[int]]) -> None:
        file, pinned = self.asked.file.name, dict(self.asked.sizes)
        parameters = inspect.signature(self._inputs).parameters.values()
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            for name in (name for name in (*declared, *pinned) if name not in named):
                where = "--size" if name in pinned else "SIZES"
                takes = ", ".join(named) or "nothing"
                raise UsageError(f"{where} has {name}, and inputs() in {file} takes {takes}")
        usual = {name: p.default for name, p in named.items() if type(p.default) is int}
        self.declared = {name: values for name, values in declared.items() if name not in pinned}
        self.sizes = tuple(self.declared)
        middles = {name: _middle(values) for name, values in self.declared.items()}
        self._usual: dict[str, Any] = middles | usual | pinned
        for name in (n for n, p in named.items() if p.default is p.empty and n not in self._usual):
            raise UsageError(
                f"inputs() in {file} needs {name}: give it a default, an entry in SIZES, or --size"
            )

    def cases(self, seed: int = 0) -> list[Case]:
        cases = self.cases_at("", self._usual)
        for name, values in self.declared.items():
            for value in (value for value in _edges(values) if value != self._usual[name]):
                params = self._usual | {name: value}
                cases += self.cases_at(f"{name}={value}", params, "edges", kinds=[GIVEN])
        rng = random.Random(f"{seed} {self.op}")
        for suites in (suites for suites, count in _DRAWS.items() for _ in range(count)):
            drawn = {name: _drawn(values, rng) for name, values in self.declared.items()}
            if (params := self._usual | drawn) != self._usual:
                label = "-".join(f"{name}={value}" for name, value in drawn.items())
                cases += self.cases_at(label, params, "seeded", kinds=KINDS_OF_DATA, suites=suites)
        firsts: dict[str, Case] = {}
        return [case for case in cases if firsts.setdefault(case.name, case) is case]

    def allows(self, case: Case) -> bool:
        sizes = ((name, case.params[name]) for name in self.sizes)
        return all(size in self.declared[n] or size == self._usual[n] for n, size in sizes)

    def adjustable(self, params: Params) -> Params:
        return params

    def given(self, params: Params) -> Inputs:
        made = self._inputs(**params)
        if not tensors_in(made):
            raise TypeError(f"inputs() returned no tensor, but {type(made).__name__}")
        if isinstance(made, Mapping):
            return (), dict(made)
        return tuple(made) if isinstance(made, tuple | list) else (made,), {}

    def formula(self, params: Params) -> Any:
        if isinstance(self._reference, torch.nn.Module):
            return copy.deepcopy(self._reference)
        # A copy of a function would still name the same modules.
        has_modules = modules_of(self._reference)
        return run_file(self.asked.file)["reference"] if has_modules else self._reference

    def usual_device(self) -> Any:
        if torch_device() == "cpu":
            return "cpu"
        with seeded(0):
            return tensors_in(self.given(self._usual))[0].device

    def load(self, path: Path, scratch: Path) -> Loaded:
        names = run_file(path)
        kernel = kernel_among(names, path, self.op)
        return Loaded(lambda _: self.placed_with_modules(kernel, self.device), names.get("DEVICE"))


def _declared(sizes: Any, file: Path) -> dict[str, Sequence[int]]:
    example = 'such as {"rows": range(1, 300), "width": [64, 1000]}'
    if not isinstance(sizes, Mapping) or not all(isinstance(name, str) for name in sizes):
        raise UsageError(f"SIZES in {file} must be a dict by name, {example}")
    declared: dict[str, Sequence[int]] = {}
    for name, values in sizes.items():
        if isinstance(values, range):
            declared[name] = values if values.step > 0 else values[::-1]
        elif isinstance(values, list | tuple) and all(type(value) is int for value in values):
            declared[name] = sorted(set(values))
        if not declared.get(name) or declared[name][0] < 0:
            raise UsageError(
                f"SIZES[{name!r}] in {file} is {values!r}. It must be a list or a range of sizes, "
                f"{example}"
            )
    return declared


def _edges(values: Sequence[int]) -> list[int]:
    """All of a list. Of a range, its ends and what lies at and beside each power of two."""
    return sorted(set(_around_powers(values))) if isinstance(values, range) else list(values)


def _around_powers(values: range) -> Iterator[int]:
    yield from (values[0], values[-1])
    for power in (1 << exponent for exponent in range(values[-1].bit_length())):
        if power >= values[0]:
            at = bisect.bisect_left(values, power)
            yield from values[max(at - 1, 0) : at + 1 + (power in values)]


def _middle(values: Sequence[int]) -> int:
    edges = _edges(values)
    return edges[len(edges) * 2 // 3]


def _drawn(values: Sequence[int], rng: random.Random) -> int:
    """A range's small sizes come more often than its large ones, which cost more."""
    if not isinstance(values, range):
        return rng.choice(values)
    return values[math.floor(len(values) * rng.random() ** 2)]
