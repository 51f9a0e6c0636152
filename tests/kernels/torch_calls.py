"""A call of each op on torch tensors, and the ways to make it."""

import inspect

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from kernelproof import ops as library
from kernelproof.catalog import all_specs, signatures
from kernelproof.numerics.formats import DType
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.operand import OMITTED, Arrays, Operand


def i32(*values):
    return torch.tensor(values, dtype=torch.int32)


def _by_hand():
    torch.manual_seed(0)
    r = torch.randn
    qk = r(3, 3, 8)
    q, k = qk[:, :2], qk[:, 2:]
    caches = r(2, 4, 1, 8), r(2, 4, 1, 8)
    paged = r(3, 2, 8), r(3, 2, 8), *caches, i32([1, 0]), i32(6)
    yield "rms_norm", (r(3, 8), r(3, 8), r(8))
    yield "fused_add_rms_norm", (r(3, 8), r(3, 8), r(8), 0.5)
    for mode in ("silu", "gelu", "gelu_tanh"):
        yield f"{mode}_and_mul", (r(3, 4), r(3, 8))
    yield "act_and_mul", (r(3, 4), r(3, 8), "gelu")
    yield "rotary_embedding", (i32(0, 4, 2), q, k, r(5, 8))
    yield "rotary_embedding", (i32(0, 4, 2), r(3, 16), None, r(5, 4), False, 8)
    yield "reshape_paged_cache", (i32(5, -1, 0), r(3, 1, 8), r(3, 1, 8), *caches)
    yield "block_copy", ([r(3, 8), r(3, 8)], [r(3, 8), r(3, 8)], i32(1), i32(0, 2), i32(2))
    yield "moe_fused_topk", (r(3, 8).bfloat16(), 2)
    yield "moe_fused_topk", (r(2, 3, 8), 2, False, r(8), "sigmoid")
    yield "moe_compute_index", (i32([2, 0], [-1, 2]), 3)
    yield "moe_combine_result", (r(6, 8).half(), r(3, 2), 3, 2)
    yield "moe_combine_result.into", (r(6, 8), r(3, 2), 3, 2, r(3, 8))
    experts = r(3, 8), i32(0, 1, 1)[:, None], r(3, 1), r(2, 8, 8), r(2, 8, 4), torch.float32, []
    yield (
        "cutlass_fused_moe.into",
        (*experts, 1, 0, 1, 0, 1, 0, *[None] * 3, *r(3, 2).abs(), r(3, 8)),
    )
    yield "attention", (r(1, 3, 2, 8), r(1, 3, 2, 8), r(1, 5, 1, 8), r(1, 5, 1, 8))
    yield "paged_attention", (*paged, i32(0, 3), 0.3, "causal", 4, 1, r(2), r(3, 2))


def _from_its_spec(spec):
    listed = (case for case in spec.cases() if case.dtype.name == "fp32")
    case = Combinations(spec).at({"dtype": "fp32"}) or next(listed)
    arguments = spec.arguments(case, 0)
    parameters = inspect.signature(signatures()[spec.op]).parameters
    return tuple(
        parameters[name].default if value is OMITTED else _in_torch(value)
        for name, value in arguments.items()
        if name not in ("out", "output") or value is not OMITTED
    )


def _in_torch(value):
    if isinstance(value, DType):
        return getattr(torch, value.library_name)
    if isinstance(value, Operand):
        bits = value.bits.view(f"i{value.dtype.itemsize}").copy()
        return torch.from_numpy(bits).view(_in_torch(value.dtype))
    return list(map(_in_torch, value.operands)) if isinstance(value, Arrays) else value


def samples():
    """An op with none of its own gets its spec's plainest case."""
    by_hand = list(_by_hand())
    others = [spec for op, spec in all_specs().items() if op not in dict(by_hand)]
    return [*by_hand, *((spec.op, _from_its_spec(spec)) for spec in others)]


NAMES = [name for name, _ in samples()]
each_sample = pytest.mark.parametrize("sample", range(len(NAMES)), ids=NAMES)
each_way = pytest.mark.parametrize("way", ["module", "library", "operator"])


def operator_named(name):
    library.register_with_torch()
    op, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.kernelproof, op), overload or "default")


def function_named(name, way, modules):
    if way == "operator":
        return operator_named(name)
    return getattr(modules if way == "module" else library, name.partition(".")[0])


def fresh(sample):
    """Its name, and arguments that share no memory."""
    name, args = list(samples())[sample]
    return name, list(tree_map_only(torch.Tensor, torch.clone, args))


def tensors_in(tree):
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


def has_arithmetic(tensor):
    """Torch has none for FP8."""
    return tensor.is_floating_point() and tensor.itemsize > 1


def opchecks_for(args):
    """The check of the schema cannot compare FP8. The test of versions does its job."""
    has_fp8 = any(tensor.dtype == torch.float8_e4m3fn for tensor in tensors_in(args))
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    return checks + ["test_schema"] * (not has_fp8)


def written_by(name, args):
    parameters = operator_named(name)._schema.arguments
    return tensors_in([arg for arg, it in zip(args, parameters, strict=False) if it.alias_info])
