"""Each refusal names the op, the argument, what came and what was expected, and writes nothing."""

import numpy as np
import pytest

V, T, X = ValueError, TypeError, IndexError


def f16(*shape):
    return np.full(shape, 3, np.float16)


def f32(*shape):
    return np.full(shape, 0.5, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def valid(op):
    if op == "block_copy":
        caches = np.arange(64, dtype=np.float16).reshape(2, 4, 8)
        addresses = [np.array([cache.ctypes.data]) for cache in caches]
        return dict(zip(("key_cache_ptrs", "value_cache_ptrs"), addresses, strict=True)) | {
            "src_block_indices": i32(0, 1),
            "dst_block_indices": i32(2, 3),
            "cum_sum": i32(1, 2),
            "numel_per_block": 8,
            "cache_dtype": np.float16,
            "reached": caches,
        }
    gated = {"out": f16(3, 4), "input": f16(3, 8)}
    return {
        "rms_norm": {"output": f16(3, 8), "input": f16(3, 8), "weight": -f16(8)},
        "fused_add_rms_norm": {"input": f16(3, 8), "residual": f16(3, 8), "weight": -f16(8)},
        "act_and_mul": gated | {"act_mode": "gelu"},
        "rotary_embedding": {
            "positions": i32(0, 1, 4),
            "query": f16(3, 2, 8),
            "key": f16(3, 1, 8),
            "cos_sin_cache": f16(5, 8),
        },
        "reshape_paged_cache": {
            "slot_ids": i32(0, 1, 7),
            "keys": -f16(3, 2, 8),
            "values": -f16(3, 2, 8),
            "key_cache": f16(2, 4, 2, 8),
            "value_cache": f16(2, 4, 2, 8),
        },
        "moe_fused_topk": {
            "gating_output": f16(3, 8),
            "topk": 2,
            "correction_bias": f32(8),
            "scoring_func": "sigmoid",
        },
        "moe_compute_index": {"expert_id": i32(0, 3, 1), "num_experts": 4},
        "moe_combine_result": {
            "gemm2": -f16(6, 8),
            "reduce_weight": f32(3, 2),
            "N": 3,
            "topk": 2,
            "out": f16(3, 8),
        },
    }.get(op, gated)


OUTPUTS = {
    "rms_norm": ["output"],
    "fused_add_rms_norm": ["input", "residual"],
    **{f"{mode}_and_mul": ["out"] for mode in ("silu", "gelu", "gelu_tanh", "act")},
    "rotary_embedding": ["query", "key"],
    "reshape_paged_cache": ["key_cache", "value_cache"],
    "block_copy": [],
    "moe_fused_topk": [],
    "moe_compute_index": [],
    "moe_combine_result": ["out"],
}
ARRAYS = [
    (op, name)
    for op in OUTPUTS
    for name, value in valid(op).items()
    if isinstance(value, np.ndarray) and name != "reached"
]

# op: (argument, its value or a function of the valid arguments, error, what came, what is expected)
FAULTS = {
    "rms_norm": [
        ("output", f32(3, 8), T, "has dtype float32", "float16 like input"),
        ("output", f16(3, 7), V, "has shape [3, 7]", "[3, 8] like input"),
        ("input", f16(), V, "has shape []", "[..., hidden]"),
        ("weight", f16(1, 8), V, "has shape [1, 8]", "[8]"),
        ("output", lambda a: a["input"][::-1], V, "overlaps input", "no overlap"),
        ("eps", -1.0, V, "is -1.0", "at least 0"),
        ("eps", np.nan, V, "is nan", "a finite fp32 number"),
        ("eps", 1e39, V, "is 1e+39", "a finite fp32 number"),
        ("eps", "small", T, "has type str", "a number"),
    ],
    "fused_add_rms_norm": [
        ("residual", f16(2, 8), V, "has shape [2, 8]", "[3, 8] like input"),
        ("weight", f32(8), T, "has dtype float32", "float16 like input"),
        ("input", lambda a: a["residual"], V, "overlaps residual", "no overlap"),
        ("epsilon", None, T, "has type NoneType", "a number"),
    ],
    "silu_and_mul": [
        ("input", f16(3, 7), V, "has shape [3, 7]", "[..., 2 * d]"),
        ("out", f16(3, 8), V, "has shape [3, 8]", "[3, 4]"),
        ("out", f16(12), V, "has shape [12]", "[3, 4]"),
        ("out", lambda a: a["input"][:, :4], V, "overlaps input", "no overlap"),
    ],
    "act_and_mul": [
        ("act_mode", "relu", V, "is 'relu'", "one of 'silu', 'gelu', 'gelu_tanh', 'gelu_pytorch"),
        ("act_mode", "silu\0x", V, "is 'silu\\x00x'", "one of 'silu'"),
        ("act_mode", 0, T, "has type int", "one of 'silu'"),
    ],
    "rotary_embedding": [
        ("positions", i32(0, 1, 5), X, "[2] is 5", "0 to 4"),
        ("positions", i32(0, -1, 2), X, "[1] is -1", "0 to 4"),
        ("positions", i32([[0, 1, 2]]), V, "has shape [1, 1, 3]", "[tokens] or [batch, sequence]"),
        ("query", f16(4, 2, 8), V, "has shape [4, 2, 8]", "[3] like positions, then [heads, 8]"),
        ("key", f16(3, 12), V, "has shape [3, 12]", "[3] like positions"),
        ("key", f32(3, 1, 8), T, "has dtype float32", "float16 like query"),
        ("query", lambda a: a["key"], V, "overlaps key", "no overlap"),
        ("cos_sin_cache", f16(5, 7), V, "has shape [5, 7]", "[max_positions, rot] with rot even"),
        ("cos_sin_cache", f16(5, 10), V, "has shape [5, 10]", "rows no longer than the head size"),
        ("is_neox", "yes", T, "has type str", "True or False"),
    ],
    "reshape_paged_cache": [
        ("slot_ids", i32(0, 1, 8), X, "[2] is 8", "0 to 7"),
        ("slot_ids", np.array([0, 1, 2**32]), X, "[2] is 4294967296", "0 to 7"),
        ("keys", f16(4, 2, 8), V, "has shape [4, 2, 8]", "[tokens, heads, head_size]"),
        ("key_cache", f16(2, 4, 3, 8), V, "has shape [2, 4, 3, 8]", "[blocks, block_size, 2, 8]"),
        ("value_cache", f16(4, 2, 2, 8), V, "has shape [4, 2, 2, 8]", "the blocks of key_cache"),
        ("value_cache", f32(2, 4, 2, 8), T, "has dtype float32", "float16 like values"),
        ("key_cache", lambda a: a["value_cache"], V, "overlaps value_cache", "no overlap"),
    ],
    "block_copy": [
        ("value_cache_ptrs", np.zeros(2, np.int64), V, "has shape [2]", "[1] like key_cache_ptrs"),
        ("cum_sum", i32(1), V, "has shape [1]", "[2] like src_block_indices"),
        ("cum_sum", i32(1, 3), X, "[1] is 3", "1 to 2"),
        ("cum_sum", i32(2, 1), X, "[1] is 1", "2 to 2"),
        ("src_block_indices", i32(0, -1), X, "[1] is -1", "0 to"),
        ("dst_block_indices", i32(2, -1), X, "[1] is -1", "0 to"),
        ("dst_block_indices", i32([2, 3]), V, "has shape [1, 2]", "[destinations]"),
        ("numel_per_block", -1, V, "is -1", "0 to"),
        ("cache_dtype", "wide", T, "is 'wide'", "a torch or numpy dtype"),
        ("cache_dtype", None, T, "is None", "a torch or numpy dtype"),
    ],
    "moe_fused_topk": [
        ("gating_output", f16(3, 1025), V, "has shape [3, 1025]", "[..., experts] with at most"),
        ("topk", 9, V, "is 9", "0 to 8"),
        ("topk", 10**30, V, f"is {10**30}", "0 to 8"),
        ("topk", 2.0, T, "has type float", "an integer"),
        ("renormalize", None, T, "has type NoneType", "True or False"),
        ("correction_bias", f32(7), V, "has shape [7]", "[8]"),
        ("scoring_func", "tanh", V, "is 'tanh'", "one of 'softmax', 'sigmoid'"),
    ],
    "moe_compute_index": [
        ("expert_id", i32(0, 4, 1), X, "[1] is 4", "0 to 3"),
        ("num_experts", -1, V, "is -1", "0 to 2147483647"),
    ],
    "moe_combine_result": [
        ("gemm2", f16(5, 8), V, "has shape [5, 8]", "[6, hidden]"),
        ("reduce_weight", f32(2, 3), V, "has shape [2, 3]", "[3, 2]"),
        ("N", -3, V, "is -3", "0 to"),
        ("topk", -1, V, "is -1", "at least 0"),
        ("out", f16(3, 9), V, "has shape [3, 9]", "[3, 8]"),
        ("out", f32(3, 8), T, "has dtype float32", "float16 like gemm2"),
        ("out", lambda a: a["gemm2"][:3], V, "overlaps gemm2", "no overlap"),
    ],
}


def assert_refused(ops, op, name, value, error, came, expected):
    arguments = valid(op)
    arguments[name] = value(arguments) if callable(value) else value
    arrays = [each for each in arguments.values() if isinstance(each, np.ndarray)]
    before = [array.tobytes() for array in arrays]
    arguments.pop("reached", None)
    with pytest.raises(error) as refusal:
        getattr(ops, op)(**arguments)
    start, _, end = str(refusal.value).partition(", expected ")
    assert start.startswith(f"{op}: {name}{'' if came[0] == '[' else ' '}{came}")
    assert end.startswith(expected)
    assert [array.tobytes() for array in arrays] == before


@pytest.mark.parametrize("op", OUTPUTS)
def test_the_valid_calls_are_taken_and_write(ops, op):
    arguments, before = valid(op), valid(op)
    getattr(ops, op)(**{name: value for name, value in arguments.items() if name != "reached"})
    for name in ["reached"] if op == "block_copy" else OUTPUTS[op]:
        assert not np.array_equal(arguments[name], before[name])


@pytest.mark.parametrize(
    ("op", "fault"),
    [pytest.param(op, f, id=f"{op}-{f[0]}-{f[3]}") for op, each in FAULTS.items() for f in each],
)
def test_a_fault_of_one_op(ops, op, fault):
    assert_refused(ops, op, *fault)


@pytest.mark.parametrize(("op", "name"), ARRAYS)
def test_the_faults_of_any_array(ops, op, name):
    good = valid(op)[name]
    misaligned = np.zeros(good.nbytes + 1, np.uint8)[1:].view(good.dtype).reshape(good.shape)
    is_float = good.dtype.kind == "f"
    faults = [
        (good.tolist(), T, "has type list", "a torch tensor, a numpy array"),
        (good.astype(np.float64), T, "has dtype float64", "float" if is_float else "int"),
        (good.astype(np.int16), T, "has dtype int16", "float" if is_float else "int"),
        (good.astype(good.dtype.newbyteorder()), T, "has dtype >", "little-endian"),
        (good.astype(object), T, "has dtype object", "little-endian floats or integers"),
        (misaligned, V, "is misaligned", f"every element at a multiple of {good.itemsize}"),
    ]
    if good.shape[-1] > 1:
        faults += [(good.repeat(2, -1)[..., ::2], V, "has strides", "stride 1 on its last axis")]
    if name in OUTPUTS[op]:
        strides = (0, *good.strides[1:])
        repeated = np.ndarray(good.shape, good.dtype, good, 0, strides)
        faults += [(repeated, V, "overlaps itself", "an address for each element")]
        faults += [(np.broadcast_to(good, good.shape), V, "is read-only", "a writable array")]
    for fault in faults:
        assert_refused(ops, op, name, *fault)
