"""The form of block_copy that takes the caches."""

import numpy as np
import pytest

from kernelproof import ops as library


def i32(*values):
    return np.array(values, np.int32)


INDICES = i32(3, 7), i32(1, 2, 5), i32(2, 3)

# Each cuts caches of 8 blocks from memory of [2, 3, 8, 4, 2, 6].
LAYOUTS = {
    "contiguous": lambda m: (list(m[0]), list(m[1])),
    "tuples-of-one-axis": lambda m: ((m.ravel()[:8],), (m.ravel()[9:17],)),
    "interleaved": lambda m: [list(m.reshape(8, 3, 2, 48)[:, :, i].swapaxes(0, 1)) for i in (0, 1)],
    "narrower-values": lambda m: (list(m[0]), list(m[1, ..., :5])),
    "head-major": lambda m: [[each.reshape(3, 8, 48).swapaxes(0, 1)] for each in m],
    "reversed": lambda m: (list(m[0, :, ::-1]), list(m[1, :, :, ::-1, ::-1])),
    "other-dtypes": lambda m: ([m[0, 0].view(np.uint8)], [m[1, 2, :, 1:].view(np.float32)]),
}


def memory():
    return np.arange(2 * 3 * 8 * 48, dtype=np.uint16).view(np.float16).reshape(2, 3, 8, 4, 2, 6)


@pytest.mark.parametrize("cut", LAYOUTS.values(), ids=LAYOUTS)
def test_it_copies_the_blocks_and_nothing_else(each_isa, cut):
    due = memory()
    for cache in (cache for kind in cut(due) for cache in kind):
        cache[[1, 2, 5]] = cache[[3, 3, 7]]
    for ops in (*each_isa, library):
        found = memory()
        ops.block_copy(*cut(found), *INDICES)
        assert found.tobytes() == due.tobytes() != memory().tobytes()


@pytest.mark.parametrize("cut", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("name", ["src_block_indices", "dst_block_indices"])
@pytest.mark.parametrize("block", [8, 2**31 - 1, -1])
def test_a_block_that_does_not_exist_is_refused_before_any_write(cut, name, block):
    found = memory()
    arguments = dict(zip(("key_caches", "value_caches"), cut(found), strict=True))
    arguments |= {"src_block_indices": i32(3, 7), "dst_block_indices": i32(1, 2)}
    arguments[name][1] = block
    with pytest.raises(IndexError, match=rf"block_copy: {name}\[1\] is {block}, expected 0 to 7"):
        library.block_copy(cum_sum=i32(1, 2), **arguments)
    assert found.tobytes() == memory().tobytes()


def test_empty_caches(ops):
    ops.block_copy([], [], *INDICES)
    keys = np.arange(8.0)[:, None]
    ops.block_copy([keys], [np.ones((8, 0))], *INDICES)
    assert keys.ravel().tolist() == [0, 3, 3, 3, 4, 7, 6, 7]
    with pytest.raises(IndexError, match="is 3, expected no valid index"):
        ops.block_copy([np.ones((0, 4))], [np.ones((0, 4))], *INDICES)


@pytest.mark.parametrize(
    ("values", "error", "said"),
    [
        (lambda m: m[1], TypeError, " has type numpy.ndarray, expected a list or tuple of arrays"),
        (lambda m: [m[1, 0]], ValueError, " has length 1, expected 2 like key_caches"),
        (lambda m: [m[1, 0], 64], TypeError, r"\[1\] has type int"),
        (lambda m: [m[1, 0], m[1, 1, :7]], ValueError, r"\[1\] has shape \[7, .* the 8 blocks of"),
        (lambda m: [m[1, 0], np.array(1.0)], ValueError, r"\[1\] has shape \[\]"),
        (lambda m: [m[1, 0], m[1, 1, ..., ::2]], ValueError, r"\[1\] has strides"),
        (lambda m: [m[1, 0], m[0, 1, :, 3]], ValueError, r"\[1\] overlaps key_caches\[1\]"),
        (lambda m: [m[1, 0], np.broadcast_to(1.0, (8, 1))], ValueError, r"\[1\] is read-only"),
    ],
)
def test_caches_that_cannot_be_taken(ops, values, error, said):
    found = memory()
    with pytest.raises(error, match=f"block_copy: value_caches{said}"):
        ops.block_copy(list(found[0, :2]), values(found), *INDICES)
    assert found.tobytes() == memory().tobytes()


def test_the_library_refuses_addresses_and_says_what_to_pass():
    found = memory()
    keys, values = (np.array([kind.ctypes.data]) for kind in found)
    sizes = {"numel_per_block": 48, "cache_dtype": np.float16}
    for args, kwargs in ((sizes.values(), {}), ((), sizes)):
        with pytest.raises(TypeError, match="Pass the lists of caches in place of their addresses"):
            library.block_copy(keys, values, *INDICES, *args, **kwargs)
    assert found.tobytes() == memory().tobytes()
