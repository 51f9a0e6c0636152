"""Torch tensors as arguments, by the exchange API and as a torch without it passes them."""

import sys
from pathlib import Path

import numpy as np
import pytest

from kernelproof.numerics.formats import FLOATS

from .calls import FORMS, Call
from .compiler import compile_program

torch = pytest.importorskip("torch")


class OlderTensor(torch.Tensor):
    __dlpack_c_exchange_api__ = None


KINDS = {
    "tensor": lambda tensor: tensor,
    "parameter": lambda tensor: torch.nn.Parameter(tensor, tensor.is_floating_point()),
    "older": lambda tensor: tensor.as_subclass(OlderTensor),
    "older-parameter": lambda tensor: tensor.as_subclass(OlderTensor).requires_grad_(
        tensor.is_floating_point()
    ),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def as_torch(value):
    if isinstance(value, np.dtype):
        return getattr(torch, value.name)
    return torch.from_numpy(value.view(f"i{value.itemsize}")).view(as_torch(value.dtype))


@each_kind
@torch.no_grad()
def test_tensors_give_what_numpy_arrays_do(ops, kind):
    for form, dtype in ((form, dtype) for form in FORMS for dtype in FLOATS):
        call = Call(form, dtype, 3, 21)
        expected = call.run(ops)
        keywords, written = call.place(lambda size, itemsize: np.zeros(size, np.uint8))
        for name, value in keywords.items():
            if isinstance(value, np.ndarray):
                keywords[name] = kind(as_torch(value))
            elif isinstance(value, np.dtype):
                keywords[name] = as_torch(value)
        returned = getattr(ops, call.op)(**keywords)
        returned = returned if isinstance(returned, tuple) else (returned,)
        for name, tensor in zip(call.spec.returns, returned, strict=False):
            if not name:
                continue
            assert tensor.dtype == getattr(torch, expected[name].dtype.library_name)
            written[name] = tensor.detach().contiguous().view(torch.uint8).numpy()
        assert {n: bits.tobytes() for n, bits in written.items()} == {
            n: result.bits.tobytes() for n, result in expected.items()
        }, call.case.name


@each_kind
@torch.no_grad()
def test_views_keep_their_offsets_and_strides(ops, kind):
    qkv = torch.randn(2, 2, 768).half()
    q, weight = qkv[..., 128:256].transpose(0, 1), qkv[0, 0, :128]
    out, dense = torch.empty(2, 2, 2, 128).half()
    ops.rms_norm(kind(out), kind(q), kind(weight))
    ops.rms_norm(dense, q.contiguous(), weight.clone())
    assert torch.equal(out, dense)


@each_kind
@torch.no_grad()
def test_float8_is_copied_bit_for_bit(ops, kind):
    keys = torch.arange(256, dtype=torch.uint8).view(1, 2, 128)
    caches = torch.zeros(2, 1, 2, 2, 128, dtype=torch.uint8)
    arrays = (kind(each.view(torch.float8_e4m3fn)) for each in (keys, keys, *caches))
    ops.reshape_paged_cache(torch.tensor([1]), *arrays)
    assert torch.equal(caches[:, 0, 1], keys.expand(2, -1, -1))
    assert not caches[:, 0, 0].any()


@each_kind
@torch.no_grad()
def test_a_call_keeps_no_reference(ops, kind):
    x = kind(torch.ones(2, 4))
    counts = sys.getrefcount(x), x._use_count()
    weights, _ = ops.moe_fused_topk(x, 2)
    with pytest.raises(ValueError, match="topk is 5"):
        ops.moe_fused_topk(x, 5)
    assert (sys.getrefcount(x), x._use_count()) == counts
    alone = torch.ones(1)
    assert sys.getrefcount(weights) == sys.getrefcount(alone)


def test_results_are_ordinary_tensors_on_the_arguments_device(ops):
    ids = torch.tensor([1, 0, 1])
    with torch.device("meta"):
        _, order, sizes = ops.moe_compute_index(ids, 2)
    assert (order.tolist(), sizes.tolist()) == ([1, 0, 2], [1, 2])
    assert sizes.resize_(1000)[:2].tolist() == [1, 2]
    assert ops.moe_fused_topk(torch.ones(0, 4), 2)[1].shape == (0, 2)


@pytest.mark.parametrize(
    ("make", "error", "said"),
    [
        (lambda: torch.ones(2, 4, device="meta"), TypeError, "cannot be exported"),
        (lambda: torch.ones(2, 4).to_sparse(), TypeError, "cannot be exported"),
        (lambda: torch.ones(4, 2).T, ValueError, r"has strides \[1, 2\], expected stride 1"),
        (lambda: torch.ones(2, 4).double(), TypeError, "has dtype float64"),
        (lambda: torch.ones(2, 4).bool(), TypeError, "has dtype bool"),
        (lambda: torch.ones(2, 4).cfloat(), TypeError, "has dtype complex64"),
    ],
)
def test_tensors_that_cannot_be_read(ops, make, error, said):
    with pytest.raises(error, match=f"moe_fused_topk: gating_output {said}"):
        ops.moe_fused_topk(make(), 2)


def test_our_dlpack_structs_are_torchs():
    include = Path(torch.__file__).parent / "include"
    compile_program("dlpack_layout.cpp", f"-I{include}", "-fsyntax-only")
