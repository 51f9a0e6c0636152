"""What the GPU kernels promise beyond the cases, and paths that the cases are too small for."""

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import BF16, FP16, FP32, INT32, INT64

pytestmark = pytest.mark.parametrize("target", gpu_targets())


def at_each_offset(k):
    results = []
    for offset in (0, 1, 4):
        rng = np.random.default_rng(0)

        def array(dtype, *shape, offset=offset, rng=rng):
            return k.array(dtype, rng.standard_normal(shape), offset)

        outputs = [array(FP32, 3, 2048)]
        k.call("rms_norm", outputs[0], array(FP32, 3, 2048), array(FP32, 2048))
        for dtype, size in ((FP16, 64), (FP32, 40)):
            outputs.append(array(dtype, 1, 3, 4, size))
            inputs = [array(dtype, 1, n, heads, size) for n, heads in ((3, 4), (300, 1), (300, 1))]
            k.call("attention", outputs[-1], *inputs)
        results.append([k.bits(output) for output in outputs])
    return results


def test_the_bits_do_not_depend_on_the_address(target):
    aligned, *others = simulate(target, at_each_offset)
    for results in others:
        for found, due in zip(results, aligned, strict=True):
            np.testing.assert_array_equal(found, due)


def normalise_wide_rows(k, x, residual, weight):
    arrays = [k.array(BF16, values) for values in (x, residual, weight)]
    k.call("fused_add_rms_norm", *arrays)
    return [BF16.decode(k.bits(array)) for array in arrays[:2]]


@pytest.mark.parametrize("width", [32768 + 8, 40001])
def test_rows_wider_than_the_registers_hold(target, width):
    x, residual, weight = BF16.round(np.random.default_rng(width).standard_normal((3, 2, width)))
    out, total = simulate(target, normalise_wide_rows, x, residual, weight[0])
    np.testing.assert_array_equal(total, BF16.round(x + residual))
    due = total / np.sqrt(np.mean(total**2, -1, keepdims=True) + 1e-6) * weight[0]
    np.testing.assert_allclose(out, due, rtol=2.1 * BF16.unit_roundoff)


def sort_each(k, problems):
    results = [k.call("moe_compute_index", k.array(INT64, ids), n) for ids, n in problems]
    return [[k.bits(array) for array in result] for result in results]


def test_the_index_is_a_stable_sort_at_any_size(target):
    rng = np.random.default_rng(1)
    sizes = [(1024, 3), (1025, 300), (9000, 1), (2000, 5000), *rng.integers(1, 3000, (4, 2))]
    problems = [(rng.integers(-2, experts + 2, n), int(experts)) for n, experts in sizes]
    for (ids, experts), found in zip(problems, simulate(target, sort_each, problems), strict=True):
        kept = np.flatnonzero((ids >= 0) & (ids < experts))
        order = kept[np.argsort(ids[kept], kind="stable")]
        src_dst, dst_src = np.full((2, len(ids)), -1)
        src_dst[order], dst_src[: len(order)] = np.arange(len(order)), order
        due = src_dst, dst_src, np.bincount(ids[kept], minlength=experts)
        for array, expected in zip(found, due, strict=True):
            np.testing.assert_array_equal(array, expected)


def random_problem(seed):
    """A ragged batch whose values are one-hot in the key's number, so the output is the mask."""
    rng = np.random.default_rng(seed)
    batch = rng.integers(1, 5)
    return {
        "size": int(rng.choice([64, 72])),
        "group": int(rng.choice([1, 3, 7])),
        "queries": rng.integers(0, rng.choice([3, 60]), batch) + (np.arange(batch) == 0),
        "keys": rng.integers(0, 320, batch),
        "mask": str(rng.choice(["none", "causal", "causal_top_left"])),
        "window": int(rng.choice([0, rng.integers(1, 100), 2**62])),
        "prefix": int(rng.choice([0, rng.integers(1, 70)])),
    }


def count_visible(k, problems):
    results = []
    for p in problems:
        size, batch, tokens = p["size"], len(p["keys"]), int(p["queries"].sum())
        values = k.array(FP16, np.eye(size)[np.arange(320) % size].reshape(64, 5, 1, size))
        out, lse = k.zeros(FP16, tokens, p["group"], size), k.zeros(FP32, tokens, p["group"])
        k.call(
            "paged_attention",
            *(out, k.zeros(FP16, *out.shape), k.zeros(FP16, *values.shape), values),
            k.array(INT32, np.tile(np.arange(64), (batch, 1))),
            *(k.array(INT32, p["keys"]), k.array(INT32, np.append(0, np.cumsum(p["queries"])))),
            **{name: p[name] for name in ("mask", "window", "prefix")},
            lse=lse,
        )
        totals = np.exp(FP32.decode(k.bits(lse)))[..., None]
        results.append(np.rint(FP16.decode(k.bits(out)) * totals))
    return results


def visible_counts(p):
    for queries, keys in zip(p["queries"].tolist(), p["keys"].tolist(), strict=True):
        j = np.arange(keys)
        for i in range(queries):
            place = i if p["mask"] == "causal_top_left" else i + keys - queries
            seen = (j <= place) | (p["mask"] == "none")
            seen &= (j > place - p["window"]) | (p["window"] == 0)
            yield [np.bincount(j[seen | (j < p["prefix"])] % p["size"], minlength=p["size"])]


def test_each_query_sees_exactly_its_keys(target):
    problems = [random_problem(seed) for seed in range(40)]
    for p, found in zip(problems, simulate(target, count_visible, problems), strict=True):
        due = np.broadcast_to(list(visible_counts(p)), found.shape)
        np.testing.assert_array_equal(found, due, str(p))


def misuse(k):
    here, there = k.zeros(FP32, 2, 8), k.gpu.within("second-device").empty((8,), FP32)
    messages = []
    for weight in (there, np.ones(8, np.float32)):
        with pytest.raises(ValueError, match="weight") as refusal:
            k.call("rms_norm", here, here, weight)
        messages.append(str(refusal.value))
    return messages, k.launches("rms_norm", *[k.zeros(FP32, 0, 8)] * 2, k.zeros(FP32, 8))


def test_other_devices_are_refused_and_nothing_is_launched_for_no_rows(target):
    (other_gpu, host), launches = simulate(target, misuse)
    assert ":1" in other_gpu and ":0" in other_gpu and "cpu" in host
    assert launches == []
