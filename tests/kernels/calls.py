"""Calls an op on a spec's inputs, with each array wherever a test wants it."""

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import INT32, INT64, DType, dtype_named
from kernelproof.numerics.judge import judge
from kernelproof.specs.operand import OMITTED, Addresses, Operand, Role, operands_of

GUARD, CANARY = 128, 0xA5

# Each op with `rows` rows of `n` elements: a case's shape and parameters.
FORMS = {
    "rotary_embedding": lambda rows, n: ((rows, 1, 2 * n), {"positions": 4}),
    "rotary_embedding/interleaved": lambda rows, n: (
        (rows, 1, 2 * n),
        {"positions": 4, "is_neox": False},
    ),
    "reshape_paged_cache": lambda rows, n: ((rows, 1, n), {"block_size": 2}),
    "block_copy": lambda rows, n: ((1, rows, n), {}),
    "moe_fused_topk": lambda rows, n: ((rows, min(n, 1024)), {"topk": min(n, 4)}),
    "moe_compute_index": lambda rows, n: ((rows * n,), {"experts": 7}),
    "moe_combine_result": lambda rows, n: ((rows, n), {"topk": 3, "out": True}),
}
# Any other op that works on rows takes the parameters of its first case.
for op, spec in all_specs().items():
    first = next(iter(spec.cases()), None)
    if first and len(first.shape) == 2:
        FORMS.setdefault(op, lambda rows, n, params=first.params: ((rows, n), params))


class Call:
    def __init__(self, form, dtype, rows, n, **params):
        self.op = form.partition("/")[0]
        self.spec = all_specs()[self.op]
        if self.op == "moe_compute_index":
            dtype = INT32 if dtype.itemsize == 2 else INT64
        shape, usual = FORMS[form](rows, n)
        self.case = self.spec.case(f"{rows}x{n}", dtype, shape, **usual | params)
        self.arguments = self.spec.arguments(self.case, 0)
        self.operands = operands_of(self.arguments)

    def place(self, memory_for):
        """The keyword arguments, and the bits of each array that the call writes."""
        arrays = {}
        for operand in self.operands.values():
            memory = memory_for(operand.bits.size * operand.dtype.itemsize, operand.dtype.itemsize)
            arrays[operand] = memory.view(operand.dtype.raw).reshape(operand.shape)
            if operand.role is not Role.WRITTEN:
                arrays[operand][...] = operand.bits

        def value_of(value):
            if isinstance(value, Addresses):
                return np.array([arrays[each].ctypes.data for each in value.operands], np.int64)
            if isinstance(value, Operand):
                return arrays[value].view(value.dtype.numpy)
            return value.numpy if isinstance(value, DType) else value

        self.arrays = arrays  # block_copy's caches have no other owner
        keywords = {n: value_of(v) for n, v in self.arguments.items() if v is not OMITTED}
        return keywords, {n: arrays[o] for n, o in self.operands.items() if o.role is not Role.READ}

    def run(self, ops, memory_for=lambda size, itemsize: np.full(size, CANARY, np.uint8)):
        keywords, written = self.place(memory_for)
        returned = getattr(ops, self.op)(**keywords)
        results = {name: Operand(self.operands[name].dtype, bits) for name, bits in written.items()}
        returned = returned if isinstance(returned, tuple) else (returned,)
        for name, array in zip(self.spec.returns, returned, strict=False):
            dtype = dtype_named(array.dtype.name, array.itemsize)
            results[name] = Operand(dtype, array.view(dtype.raw))
        return results

    def assert_right(self, results):
        with np.errstate(all="ignore"):
            expected = self.spec.expect(self.case, self.arguments, results)
        assert results
        for name, result in results.items():
            assert not judge(name, result.bits, expected[name]).complaint, self.case.name


def as_bytes(results):
    return {name: result.bits.tobytes() for name, result in results.items()}


class Shifted:
    """Memory that starts `shift` elements past a cache line, between guards."""

    def __init__(self, shift):
        self.shift, self.guards = shift, []

    def __call__(self, size, itemsize):
        whole = np.full(size + 2 * GUARD + 128, CANARY, np.uint8)
        start = GUARD + -whole.ctypes.data % 64 + self.shift * itemsize % 64
        self.guards += [whole[:start], whole[start + size :]]
        return whole[start : start + size]

    def is_intact(self):
        return not b"".join(self.guards).strip(bytes([CANARY]))
