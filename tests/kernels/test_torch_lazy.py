"""Tensors whose memory does not hold their values."""

import pytest

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_map_only  # noqa: E402

from .test_torch_tensors import OlderTensor  # noqa: E402
from .torch_calls import (  # noqa: E402
    each_sample,
    each_way,
    fresh,
    function_named,
    has_arithmetic,
    tensors_in,
    written_by,
)


def negated(tensor):
    """The same values, from memory that holds their negatives."""
    return (-tensor)._neg_view()


@each_way
@each_sample
@pytest.mark.parametrize("kind", [torch.Tensor, OlderTensor])
def test_a_negated_input_is_read_with_its_sign(ops, way, sample, kind):
    (name, plain), (_, args) = fresh(sample), fresh(sample)
    function, written = function_named(name, way, ops), set(written_by(name, args))
    args = tree_map_only(
        torch.Tensor,
        lambda t: t if t in written or t.itemsize == 1 else negated(t.as_subclass(kind)),
        args,
    )
    found, due = (tensors_in([function(*each), each]) for each in (args, plain))
    assert [tensor.tolist() for tensor in found] == [tensor.tolist() for tensor in due]


@each_way
def test_the_imaginary_part_of_a_conjugate(ops, way):
    logits = torch.tensor([1j, 3j, 2j]).conj()
    route = function_named("moe_fused_topk", way, ops)
    assert route(logits.imag, 3)[1].tolist() == [0, 2, 1]
    with pytest.raises(TypeError, match=r"gating_output (has dtype complex64|cannot be exported)"):
        route(logits, 3)


@each_way
@each_sample
def test_a_negated_output_is_refused_unwritten(ops, way, sample):
    name, args = fresh(sample)
    for output in filter(has_arithmetic, written_by(name, args)):
        given = tree_map_only(torch.Tensor, lambda t, o=output: negated(t) if t is o else t, args)
        with pytest.raises(ValueError, match="is a lazily negated"):
            function_named(name, way, ops)(*given)
        torch.testing.assert_close(tensors_in(given), tensors_in(fresh(sample)[1]), rtol=0, atol=0)


@each_way
@pytest.mark.parametrize("offset", [0, 4])
def test_zeros_without_memory_are_read_and_not_written(ops, way, offset):
    zeros, out = torch._efficientzerotensor(offset + 4)[offset:], torch.ones(2)
    gate = function_named("silu_and_mul", way, ops)
    gate(out, zeros)
    assert out.tolist() == [0, 0]
    with pytest.raises(ValueError, match="out is a lazily negated or all-zero tensor"):
        gate(zeros, torch.ones(8))


class Doubled(torch.Tensor):
    """Its memory holds half of each value."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


def freed():
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)  # as FSDP does between uses
    return tensor


@pytest.mark.parametrize("way", ["module", "library"])
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: torch.Tensor._make_subclass(Doubled, torch.ones(4)), "has type Doubled"),
        (lambda: torch.Tensor._make_wrapper_subclass(Doubled, [4], [1], 4), "has type Doubled"),
        (
            lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(8)[4:]),
            "has type Fake",
        ),
        (lambda: torch._to_functional_tensor(torch.ones(8)[4:]), "has no memory of its own"),
        (freed, "has no memory of its own"),
    ],
    ids=["subclass", "wrapper", "fake", "functional", "freed"],
)
def test_other_such_tensors_are_refused(ops, way, make, said):
    gate = function_named("silu_and_mul", way, ops)
    with pytest.raises(TypeError, match=f"silu_and_mul: input {said}"):
        gate(torch.ones(2), make())
    with pytest.raises(TypeError, match=f"silu_and_mul: out {said}"):
        gate(make(), torch.ones(8))
