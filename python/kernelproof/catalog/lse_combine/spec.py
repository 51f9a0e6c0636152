"""lse_combine, and its mutants. A case's shape is its output's, [rows..., width]."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import Case
from kernelproof.specs.faults import fp32
from kernelproof.specs.operand import OMITTED, given, read, written
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, flag

_PARTS = ("shared", "unshared")


class LseCombine(Tabled):
    op = "lse_combine"
    variants = ("by the greater", "by their total")
    bugs = (
        *("takes base e", "does not subtract the greater", "swaps the weights", "takes the mean"),
        *("truncates the result", "takes only the first part to be empty"),
        *("raises each lse to -10000", "drops a part below a thousandth"),
    )
    sliced = ("unshared_o", "shared_lse", "unshared_lse")

    def axes(self) -> list[Axis]:
        return [
            common_axes.dtypes("shared_o"),
            *common_axes.of_rows("output", "output", "shared_o"),
            common_axes.batched("output"),
            flag("natural_log", "base-e", faults.ignoring("natural_log")),
            Axis("has_last_axis", {"": True, "flat-lse": False}, hardening=("flat-lse",)),
        ]

    def cases(self) -> Iterator[Case]:
        yield from self.row_cases(["output"], ["shared_o", "unshared_o"])
        yield from self.slices((3, 2, 40), "unshared_o")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, rows = self.options(case), case.shape[:-1]
        parts = kinds.scaled_rows(rng, (2, *case.shape), 0.5)
        logs = np.stack([np.zeros(rows), kinds.factors(rng, rows)]) + rng.uniform(-9, 9, rows)
        if o.data == "range":
            logs = logs * rng.choice([1, 30], rows) + rng.choice([-400, 400], rows)
            logs[:, 2::8] -= 30_000  # as a finite mask leaves them
            logs[0, 3::8], logs[1, 3::8] = 0, 11  # the lesser part is small, and still counts
            logs[0, ::4], logs[1, 1::4] = -np.inf, -np.inf
        elif o.data == "non-finite":
            logs[0, ::2], logs[1, ::3], logs[1, 5], parts[0, ::2] = -np.inf, -np.inf, np.nan, np.nan
            parts[1, 1, 3] = np.inf
        arguments: Arguments = {"output": written(case.dtype, case.shape)}
        for name, part, log in zip(_PARTS, parts, logs, strict=True):
            arguments[f"{name}_o"] = read(case.dtype, part)
            arguments[f"{name}_lse"] = read(FP32, log[..., None] if o.has_last_axis else log)
        return arguments | {"natural_log": o.natural_log or OMITTED}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        first = arguments["shared_o"]
        logs = np.stack(
            [arguments[f"{n}_lse"].values.reshape(*first.shape[:-1], 1) for n in _PARTS]
        )
        parts = np.where(logs == -np.inf, 0, [arguments[f"{name}_o"].values for name in _PARTS])
        logs = np.where((logs == -np.inf).all(0), 0, logs)
        exponents: Any = Approx(logs) - Approx(logs.max(0))
        powers: Any = np.exp(exponents) if given(arguments, "natural_log") else np.exp2(exponents)
        out = (powers / powers.sum(0) * Approx(parts)).sum(0)
        return dict.fromkeys(results, out.stored(first.dtype, rows_round_alike=False))

    def kernel(self, way: str) -> Kernel:
        def call(
            output: Array,
            shared_o: Array,
            shared_lse: Array,
            unshared_o: Array,
            unshared_lse: Array,
            natural_log: bool = False,
        ) -> None:
            logs = np.stack(
                [each.reshape(*output.shape[:-1], 1) for each in (shared_lse, unshared_lse)]
            )
            parts = np.where(logs == -np.inf, 0, [fp32(shared_o), fp32(unshared_o)])
            logs = np.maximum(logs, -1e4) if way == "raises each lse to -10000" else logs
            if way == "takes only the first part to be empty":
                parts[1] += 0 * logs[1]
            logs = np.where((logs == -np.inf).all(0), 0, logs)
            power, log = (
                (np.exp, np.log) if natural_log or way == "takes base e" else (np.exp2, np.log2)
            )
            top = 0 if way == "does not subtract the greater" else logs.max(0)
            shares = power(logs - top) / power(logs - top).sum(0)
            if way == "by their total":
                shares = power(logs - (top + log(power(logs - top).sum(0))))
            if way == "drops a part below a thousandth":
                shares = shares * (shares > 1e-3)
            shares = shares[::-1] if way == "swaps the weights" else shares
            out = fp32((parts * (0.5 if way == "takes the mean" else shares)).sum(0))
            output[...] = (
                faults.truncated(out, output.dtype) if way == "truncates the result" else out
            )

        return call
