"""kernelproof's own CUDA kernels, called from real torch."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch_calls import opchecks_for, operator_named, samples

from kernelproof import ops

SAMPLES = list(samples())
each_op = pytest.mark.parametrize(("name", "args"), SAMPLES, ids=[name for name, _ in SAMPLES])


def placed(args, device):
    return tree_map_only(torch.Tensor, lambda it: it.detach().to(device, copy=True), args)


def tensors_of(value):
    return [it for it in torch.utils._pytree.tree_leaves(value) if isinstance(it, torch.Tensor)]


def is_fp8(tensor):
    return tensor.dtype == torch.float8_e4m3fn


def check(name, args, results, given):
    on_the_host = placed(args, "cpu")
    expected = tensors_of([operator_named(name)(*on_the_host), on_the_host])
    for found, due in zip(placed(tensors_of([results, given]), "cpu"), expected, strict=True):
        if is_fp8(due):  # beside a tie, the two may round to neighbours
            assert_close(found.float(), due.float(), atol=2**-9, rtol=2**-3, equal_nan=True)
        else:
            assert_close(found, due, atol=1e-4, rtol=1e-2)


@each_op
def test_on_a_side_stream(name, args):
    with torch.cuda.stream(torch.cuda.Stream()):
        given = tree_map_only(torch.Tensor, torch.clone, placed(args, "cuda"))  # still pending
        check(name, args, operator_named(name)(*given), given)


@each_op
def test_on_device_1(name, args):
    given = placed(args, "cuda:1")
    check(name, args, operator_named(name)(*given), given)
    assert torch.cuda.current_device() == 0


@each_op
def test_in_a_graph(name, args):
    given, graph = placed(args, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = operator_named(name)(*given)
    assert_close(placed(tensors_of(given), "cpu"), tensors_of(args), atol=0, rtol=0, equal_nan=True)
    graph.replay()
    check(name, args, results, given)


@each_op
def test_opcheck(name, args):
    results = torch.library.opcheck(
        operator_named(name), placed(args, "cuda"), test_utils=opchecks_for(args)
    )
    assert set(results.values()) == {"SUCCESS"}


def test_the_functions_themselves():
    x, weight = torch.randn(3, 64, device="cuda"), torch.rand(64, device="cuda")
    ops.rms_norm(out := torch.empty_like(x), x, weight, 1e-6)
    assert_close(out, torch.nn.functional.rms_norm(x, [64], weight, 1e-6))
