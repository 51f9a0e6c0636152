"""A call that cannot be honoured names its fault, and writes nothing."""

import re

import numpy as np
import pytest

from kernelproof import ops


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def ints(*values):
    return np.array(values, np.int32)


def read_only(array):
    array.flags.writeable = False
    return array


def contiguous():
    arrays = {"q": zeros(2, 3, 4, 16), "k": zeros(2, 5, 2, 16), "v": zeros(2, 5, 2, 8)}
    return {"out": zeros(2, 3, 4, 8) + 7, **arrays}


def paged():
    return {
        "out": zeros(2, 4, 8) + 7,
        "q": zeros(2, 4, 16),
        "key_cache": zeros(3, 4, 2, 16),
        "value_cache": zeros(3, 4, 2, 8),
        "block_table": ints((0, 1), (2, -1)),
        "kv_lens": ints(7, 4),
    }


def refuses(op, arguments, error, message):
    with pytest.raises(error, match=re.escape(f"{op}: {message}")):
        getattr(ops, op)(**arguments)
    assert (arguments["out"] == 7).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": zeros(3, 4, 16)}, ValueError, "q has shape [3, 4, 16], expected [batch, queries,"),
        ({"q": zeros(2, 3, 4, 12)}, ValueError, "q has shape [2, 3, 4, 12], expected a head size"),
        ({"q": zeros(2, 3, 4, 584)}, ValueError, "q has shape [2, 3, 4, 584], expected a head"),
        ({"q": zeros(2, 3, 4, 0)}, ValueError, "q has shape [2, 3, 4, 0], expected a head size"),
        ({"q": zeros(2, 3, 4, 32)[..., ::2]}, ValueError, "q has strides [384, 128, 32, 2]"),
        ({"q": zeros(2, 3, 4, 16, dtype=float)}, TypeError, "q has dtype float64"),
        ({"k": zeros(1, 5, 2, 16)}, ValueError, "k has shape [1, 5, 2, 16], expected the batch"),
        ({"k": zeros(2, 5, 3, 16)}, ValueError, "k has shape [2, 5, 3, 16], expected a number of"),
        ({"k": zeros(2, 5, 0, 16)}, ValueError, "k has shape [2, 5, 0, 16], expected a number of"),
        ({"k": zeros(2, 5, 2, 8)}, ValueError, "k has shape [2, 5, 2, 8], expected the head size"),
        ({"k": zeros(2, 5, 2, 16, dtype="f4")}, TypeError, "k has dtype float32, expected float16"),
        ({"k": None}, TypeError, "k has type NoneType"),
        ({"v": zeros(2, 6, 2, 8)}, ValueError, "v has shape [2, 6, 2, 8], expected the first axes"),
        ({"v": zeros(2, 5, 8, 2).swapaxes(2, 3)}, ValueError, "v has stride 2 on its last axis"),
        ({"out": zeros(2, 3, 4, 16) + 7}, ValueError, "out has shape [2, 3, 4, 16], expected [2,"),
        ({"out": read_only(zeros(2, 3, 4, 8) + 7)}, ValueError, "out is read-only"),
        ({"scale": float("nan")}, ValueError, "scale is nan, expected a finite"),
        ({"mask": "upper"}, ValueError, "mask is 'upper', expected one of 'none', 'causal',"),
        ({"mask": True}, TypeError, "mask has type bool"),
        ({"window": -1}, ValueError, "window is -1, expected at least 0"),
        ({"prefix": 1.5}, TypeError, "prefix has type float"),
        ({"sink": zeros(4)}, TypeError, "sink has dtype float16, expected float32"),
        ({"sink": zeros(2, dtype="f4")}, ValueError, "sink has shape [2], expected [4] or [2, 4]"),
        ({"sink": zeros(dtype="f4")}, ValueError, "sink has shape [], expected [4] or [2, 4]"),
        ({"lse": zeros(2, 4, 3, dtype="f4")}, ValueError, "lse has shape [2, 4, 3], expected [2,"),
        ({"lse": zeros(2, 3, 4)}, TypeError, "lse has dtype float16, expected float32"),
        ({"kv_lens": ints(5)}, ValueError, "kv_lens has shape [1], expected [2]"),
        ({"kv_lens": zeros(2)}, TypeError, "kv_lens has dtype float16, expected int32 or int64"),
        ({"kv_lens": ints(5, 6)}, IndexError, "kv_lens[1] is 6, expected 0 to 5"),
        ({"kv_lens": ints(-1, 5)}, IndexError, "kv_lens[0] is -1, expected 0 to 5"),
    ],
)
def test_attention(change, error, message):
    refuses("attention", contiguous() | change, error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": zeros(3, 4, 16)}, ValueError, "q has shape [3, 4, 16], expected one token for each"),
        ({"key_cache": zeros(12, 2, 16)}, ValueError, "key_cache has shape [12, 2, 16], expected"),
        ({"value_cache": zeros(4, 3, 2, 8)}, ValueError, "value_cache has shape [4, 3, 2, 8]"),
        ({"block_table": ints(0, 1)}, ValueError, "block_table has shape [2], expected [batch,"),
        ({"block_table": ints((0, 3), (2, 2))}, IndexError, "block_table[0][1] is 3, expected 0"),
        ({"kv_lens": ints(7, 5)}, IndexError, "block_table[1][1] is -1, expected 0 to 2"),
        ({"kv_lens": ints(9, 4)}, IndexError, "kv_lens[0] is 9, expected 0 to 8"),
        ({"kv_lens": None}, TypeError, "kv_lens has type NoneType"),
        ({"q_starts": ints(0, 2)}, ValueError, "q_starts has shape [2], expected [3]"),
        ({"q_starts": ints(0, 2, 1)}, IndexError, "q_starts[2] is 1, expected 2 to 2"),
        ({"q_starts": ints(0, 1, 3)}, IndexError, "q_starts[2] is 3, expected 1 to 2"),
    ],
)
def test_paged_attention(change, error, message):
    refuses("paged_attention", paged() | change, error, message)


def test_an_output_may_not_overlap_anything():
    arguments = contiguous()
    q = arguments["q"] + 7
    refuses("attention", arguments | {"q": q, "out": q[..., 8:]}, ValueError, "out overlaps q")
    lse = arguments["out"].view(np.float32)[..., 0]
    refuses("attention", arguments | {"lse": lse}, ValueError, "out overlaps lse")


def test_a_cache_with_no_slots_gives_zeros():
    empty = {"key_cache": zeros(0, 0, 2, 16), "value_cache": zeros(0, 0, 2, 8)}
    arguments = paged() | empty | {"kv_lens": ints(0, 0)}
    ops.paged_attention(**arguments)
    assert (arguments["out"] == 0).all()
