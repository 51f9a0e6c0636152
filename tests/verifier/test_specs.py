"""The references against torch in float64, and what every spec's cases must be like."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from kernelproof.catalog import all_specs
from kernelproof.catalog.activation.reference import act_and_mul
from kernelproof.catalog.moe_topk.reference import Routing
from kernelproof.catalog.norm.reference import rms_norm
from kernelproof.catalog.rope.reference import rotate
from kernelproof.errors import UsageError
from kernelproof.numerics.formats import FP32
from kernelproof.specs.operand import Operand
from kernelproof.specs.tabled import Tabled
from kernelproof.verify.select import Selection, every_case, select

RNG = np.random.default_rng(0)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-12, atol=1e-14)


def test_norm():
    x, weight = RNG.standard_normal((5, 33)), RNG.standard_normal(33)
    theirs = functional.rms_norm(torch.tensor(x), (33,), torch.tensor(weight), 0.1)
    close(rms_norm(x, weight, 0.1, FP32).value, theirs)


@pytest.mark.parametrize(
    ("mode", "function"),
    [
        ("silu", functional.silu),
        ("gelu", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
    ],
)
def test_activations(mode, function):
    bits = FP32.encode(3 * RNG.standard_normal((9, 40)))
    gate, up = torch.tensor(FP32.decode(bits)).chunk(2, -1)
    close(act_and_mul(mode, bits, FP32).value, function(gate) * up)


@pytest.mark.parametrize("is_neox", [True, False])
def test_rope_is_a_product_of_complex_numbers(is_neox):
    x, angles, positions = RNG.standard_normal((2, 3, 8)), RNG.random((5, 4)), np.array([4, 1])
    table = np.concatenate([np.cos(angles), np.sin(angles)], -1)

    def as_complex(heads):
        return heads[..., :4] + 1j * heads[..., 4:] if is_neox else heads.view(complex)

    turned = rotate(x, positions, table, is_neox, 8, FP32).value
    np.testing.assert_allclose(
        as_complex(turned), as_complex(x) * np.exp(1j * angles[positions, None])
    )


def test_routing_admits_either_order_only_of_scores_that_fp32_cannot_tell_apart():
    logits = np.array([[1, 1 + 1e-8, 0.999, -3]])
    routing = Routing(logits, 2, True, None)
    close(
        routing.weights(routing.best_ids(), False).value,
        torch.tensor(logits).softmax(-1).topk(2).values,
    )
    orders = [[1, 0], [0, 1], [1, 2], [1, 1], [1, 4], [1, -1]]
    assert [bool(routing.admits(np.array([ids]))[0]) for ids in orders] == [True] * 2 + [False] * 4


@pytest.mark.parametrize("op", [op for op, it in all_specs().items() if isinstance(it, Tabled)])
def test_every_array_with_rows_is_a_view_in_some_quick_case(op):
    """Else a kernel that ignores its strides would pass."""
    spec = all_specs()[op]
    on_axes = {a.name.removesuffix("_layout") for a in spec.axes() if a.name.endswith("_layout")}
    with_rows, views = set(), set()
    for case in spec.cases():
        if "quick" in case.suites and np.prod(case.shape) < 50_000:
            with np.errstate(all="ignore"):
                arguments = spec.arguments(case, 0)
            arrays = {n: it for n, it in arguments.items() if isinstance(it, Operand)}
            with_rows |= {name for name, it in arrays.items() if len(it.shape) > 1}
            views |= {name for name, it in arrays.items() if it.strides}
    assert with_rows
    assert with_rows - views - on_axes == set()


def test_selection():
    cases = every_case()
    assert len({case.name for case in cases}) == len(cases)
    chosen = select(Selection(only=("rotary", "grid"), skip=("hardening",)))
    assert all("hardening" not in case.tags for case in chosen)
    assert all(case.op == "rotary_embedding" or "grid" in case.tags for case in chosen)
    with pytest.raises(UsageError, match="Did you mean rms_norm"):
        select(Selection(only=("rotary", "rms_nrom")))
