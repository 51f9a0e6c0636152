"""The ops as torch.library operators: opcheck, and torch.compile with no graph break."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from kernelproof import ops  # noqa: E402

from .torch_calls import i32, opchecks_for, operator_named, samples  # noqa: E402

SAMPLES = list(samples())


def test_every_op_is_registered_and_has_a_sample():
    assert {name.partition(".")[0] for name, _ in SAMPLES} == set(dir(ops)) - {
        "register_with_torch"
    }


@pytest.mark.parametrize(("name", "args"), SAMPLES, ids=[name for name, _ in SAMPLES])
def test_opcheck(name, args):
    results = torch.library.opcheck(operator_named(name), args, test_utils=opchecks_for(args))
    assert set(results.values()) == {"SUCCESS"}


def layer(x, residual, weight, positions, cos_sin, caches, table, lengths):
    ops.fused_add_rms_norm(x, residual, weight, epsilon=1e-5)
    q, k, v = (x * 2).view(len(x), 4, 8).split([2, 1, 1], 1)
    ops.rotary_embedding(positions, q, k, cos_sin)
    ops.reshape_paged_cache(positions, k, v, *caches)
    attended, active = q.new_empty(q.shape), x.new_empty(len(x), 8)
    ops.paged_attention(attended, q, *caches, table, lengths)
    ops.silu_and_mul(active, attended.flatten(1))
    weights, ids = ops.moe_fused_topk(active, 2)
    _, order, sizes = ops.moe_compute_index(ids, 8)
    mixed = ops.moe_combine_result(x[order // 2], weights, len(x), 2)
    return ops.moe_combine_result(x[order // 2], weights, len(x), 2, out=residual), mixed, sizes


def layer_arguments(tokens):
    torch.manual_seed(tokens)
    r, positions = torch.randn, torch.arange(tokens)
    table, lengths = i32(0, 1).repeat(tokens, 1), positions.int() + 1
    caches = [r(2, 4, 1, 8), r(2, 4, 1, 8)]
    return r(tokens, 32), r(tokens, 32), r(32), positions, r(8, 8), caches, table, lengths


def test_a_layer_compiles_whole_and_gives_the_same_bits():
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for tokens in (3, 5):
        eager_arguments, arguments = layer_arguments(tokens), layer_arguments(tokens)
        torch.testing.assert_close(compiled(*arguments), layer(*eager_arguments), rtol=0, atol=0)
        torch.testing.assert_close(arguments, eager_arguments, rtol=0, atol=0)


def test_block_copy_takes_the_caches_and_checks_them():
    keys, values = torch.arange(24.0).view(2, 3, 4)
    copy = torch.ops.kernelproof.block_copy
    with pytest.raises(IndexError, match=r"dst_block_indices\[0\] is 3, expected 0 to 2"):
        copy([keys], [values], i32(1), i32(3), i32(1))
    with pytest.raises(ValueError, match=r"expected the 3 blocks of key_caches\[0\]"):
        copy([keys], [values[:2]], i32(1), i32(0), i32(1))
    copy([keys], [values], i32(1), i32(0), i32(1))
    assert (keys[:, 0].tolist(), values[:, 0].tolist()) == ([4, 4, 8], [16, 16, 20])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_block_copy_compiles_whole(backend):
    def copy(keys, values, *indices):
        ops.block_copy(keys, values, *indices)
        return keys[1] + values[0]

    caches = [torch.arange(12.0).view(3, 4) + layer for layer in range(4)]
    due = [cache[[1, 1, 2]] for cache in caches]
    compiled = torch.compile(copy, fullgraph=True, backend=backend)
    total = compiled(caches[:2], tuple(caches[2:]), i32(1), i32(0), i32(1))
    torch.testing.assert_close([total, *caches], [due[1] + due[2], *due], rtol=0, atol=0)


BEFORE_TORCH = """
import sys
from kernelproof.ops import moe_fused_topk
assert "torch" not in sys.modules
import torch
route = torch.compile(lambda x: moe_fused_topk(-x, 1)[1], fullgraph=True, backend="eager")
print(route(torch.tensor([3.0, 1.0, 2.0])).tolist())
"""


def test_ops_that_were_imported_before_torch_compile_too():
    done = subprocess.run([sys.executable, "-c", BEFORE_TORCH], capture_output=True, text=True)
    assert done.stdout == "[1]\n", done.stderr
