"""Loading the staged modules, the arrays that they take, and `kernelproof.ops`."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kernelproof.device.array import ExchangingArray, GpuArray
from kernelproof.numerics.formats import BF16, FP32
from kernelproof.prebuilt.target import load_module

BY_PATH_ALONE = """
import importlib.util, sys
sys.modules["kernelproof"] = sys.modules["torch"] = None

def load(name):
    spec = importlib.util.spec_from_file_location(name, f"{sys.argv[1]}/{name}.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

modules = [load("xllm_moe"), load("xllm_moe")]
assert modules[0] is not modules[1] and "numpy" not in sys.modules
import numpy as np
for module in modules:
    _, ids = module.moe_fused_topk(np.float32([1, 3, 2]), 2, True, np.float32([9, 0, 0]))
    print(module.__backend__, ids.tolist())
"""


def test_a_copied_module_loads_twice_by_its_path_alone(target, tmp_path):
    shutil.copy(target.path / "xllm_moe.so", tmp_path)
    command = [sys.executable, "-c", BY_PATH_ALONE, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout.splitlines(), done.stderr) == (["cpu [0, 1]"] * 2, "")


def test_a_second_file_of_the_same_name_is_its_own_module(each_isa, target):
    assert len({ops.rms_norm for ops in each_isa}) == len(each_isa)
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    only_if_asked = {"amxtwin"} if is_amd else {"amxtwin", "avx512bf16"}
    best = next(ops.variant for ops in each_isa if ops.variant not in only_if_asked)
    chosen = os.environ.get("KERNELPROOF_CPU_ISA") or best
    assert load_module(target.path / "xllm_norm.so").__variant__ == chosen


SIGNATURES = {
    "rms_norm": "(output, input, weight, eps=1e-06)",
    "fused_add_rms_norm": "(input, residual, weight, epsilon=1e-06)",
    "silu_and_mul": "(out, input)",
    "gelu_and_mul": "(out, input)",
    "gelu_tanh_and_mul": "(out, input)",
    "act_and_mul": "(out, input, act_mode)",
    "rotary_embedding": "(positions, query, key, cos_sin_cache, is_neox=True, head_size=None)",
    "reshape_paged_cache": "(slot_ids, keys, values, key_cache, value_cache)",
    "block_copy": "(key_caches, value_caches, src_block_indices, dst_block_indices, cum_sum)",
    "moe_fused_topk": "(gating_output, topk, renormalize=True, correction_bias=None, "
    "scoring_func='softmax')",
    "moe_compute_index": "(expert_id, num_experts)",
    "moe_combine_result": "(gemm2, reduce_weight, N, topk, out=None)",
}


def test_a_star_import_gives_every_op_and_nothing_internal(target):
    script = "from kernelproof.ops import *; print(*(n for n in dir() if n[0] != '_'))"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(names) == {*target.manifest.ops, "register_with_torch"}


def test_the_library_offers_each_op_with_its_signature():
    from kernelproof import ops

    assert {op: str(inspect.signature(getattr(ops, op))) for op in SIGNATURES} == SIGNATURES
    assert set(SIGNATURES) < set(dir(ops))
    with pytest.raises(AttributeError, match="has no op 'layer_norm'"):
        _ = ops.layer_norm

    x = np.array([[3, 4]], BF16.numpy)
    ops.rms_norm(eps=12.5, weight=np.full(2, 5, x.dtype), input=x, output=x)
    assert x.tolist() == [[3, 4]]
    assert ops.moe_combine_result(x, np.float32([2]), 1, 1).tolist() == [[6, 8]]
    with pytest.raises(TypeError, match="moe_compute_index: expert_id has type list"):
        ops.moe_compute_index([0], 1)


class Exported:
    """An array of some other library, which has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class ExportedBeforeVersion1(Exported):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("kind", [Exported, ExportedBeforeVersion1])
def test_any_array_with_dlpack_is_taken_and_given_back(ops, kind):
    memory = np.arange(24, dtype=np.float32).reshape(3, 8)
    x, out, expected = memory[::-1, 2:6], np.empty((3, 2), np.float32), np.empty((3, 2), np.float32)
    references = sys.getrefcount(x)
    ops.silu_and_mul(kind(out), kind(x))
    ops.silu_and_mul(expected, x.copy())
    assert np.array_equal(out, expected)
    assert ops.moe_fused_topk(kind(x), 2)[1].tolist() == [[3, 2]] * 3
    with pytest.raises(ValueError, match="out has shape"):
        ops.silu_and_mul(kind(out[:2]), kind(x))
    assert sys.getrefcount(x) == references


def test_a_read_only_export_is_not_written(ops):
    out = np.zeros(2, np.float32)
    out.flags.writeable = False
    with pytest.raises((ValueError, TypeError), match=r"out (is read-only|cannot be exported)"):
        ops.silu_and_mul(Exported(out), np.ones(4, np.float32))  # numpy 1.x does not export it
    assert not out.any()


def test_a_broken_export_is_named(ops):
    with pytest.raises(TypeError, match="expert_id exported no DLPack capsule"):
        ops.moe_compute_index(SimpleNamespace(__dlpack__=lambda **options: 7), 1)
    with pytest.raises(TypeError, match=r"expert_id cannot be exported \(division by zero\)"):
        ops.moe_compute_index(SimpleNamespace(__dlpack__=lambda **options: 1 / 0), 1)


@pytest.mark.parametrize("kind", [GpuArray, ExchangingArray])
@pytest.mark.parametrize(("device", "name"), [((2, 1), "cuda:1"), ((10, 0), "rocm:0")])
def test_an_array_on_a_gpu_is_refused_untouched(ops, kind, device, name):
    nowhere = kind(SimpleNamespace(dlpack_device=device, stream=0), 256, FP32, (4,), (1,))
    with pytest.raises(ValueError, match=f"input is on {name}, expected memory of the cpu back"):
        ops.silu_and_mul(np.zeros(2, np.float32), nowhere)
