"""A user's Spec with each member and helper that release 0.1.0 documented and its example left out.

`split(total, x, first=0)` adds x to total in place. It returns x's columns from `first` on, and the
column of each row's largest element.
"""

import numpy as np

import kernelproof
from kernelproof import testing as t

ARRAYS = "numpy"


def split(total, x, first=0):
    total[...] = total.astype(np.float32) + x.astype(np.float32)
    return x[:, first:].copy(), x.astype(np.float32).argmax(-1).astype(np.int32)


def ignores_first(total, x, first=0):
    return split(total, x)


def forgets_the_total(total, x, first=0):
    return split(total.copy(), x, first)


class Split(kernelproof.Spec):
    op = "split"
    returns = ("tail", "largest")
    sizes = ("first",)

    def cases(self):
        for dtype in t.FLOATS:
            yield self.case("whole", dtype, (3, 40), "settings", first=0)
        yield self.case("part", t.BF16, (3, 40), "mine", first=9)

    def cases_for(self, model):
        yield self.case("hidden", t.FP16, (1, model.hidden), first=1)

    def allows(self, case):
        return case.params["first"] < case.shape[-1]

    def inputs(self, case, rng):
        return {
            "total": t.updated(case.dtype, rng.standard_normal(case.shape)),
            "x": t.read(case.dtype, rng.standard_normal(case.shape)),
            "first": case.params["first"] or t.OMITTED,
        }

    def expect(self, case, arguments, results):
        x, dtype = arguments["x"].values, case.dtype
        total = arguments["total"].values + x
        error = t.after_rounding(total, abs(total) * t.accumulated(1), dtype)
        return {
            "total": t.Bounded(dtype, total, error, bias_scale=abs(total)),
            "tail": t.Exact(dtype, dtype.encode(x[:, case.params["first"] :])),
            "largest": t.Exact(t.INT32, t.INT32.encode(x.argmax(-1))),
        }

    def mutants(self):
        bugs = {"ignores first": ignores_first, "forgets the total": forgets_the_total}
        return t.Mutants(bugs, {"plain": split})


SPECS = [Split()]
