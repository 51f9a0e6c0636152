"""Other people's kernels are held to the mathematics, and to our extra promises under --strict."""

import itertools

import pytest
import torch

from kernelproof import testing
from kernelproof.specs import promises
from soak import sampled
from verifier import kernels
from verifier.tools import ONLY_PLAIN, norm_file, write

# Each with the promises that it breaks, and the terms that keep its run short.
VALID = {
    "atomic combine": (
        *(kernels.combine_with_atomics, "moe_combine_result", {"skip": "edges,model,grid"}),
        {promises.SAME_BITS},
    ),
    "atomic sort": (
        *(kernels.sort_with_atomics, "moe_compute_index", {}),
        {promises.SAME_BITS, promises.STABLE_ORDER, promises.BAD_INDICES},
    ),
    "torch.topk, and 1e-20 in the sum": (
        *(kernels.router(1e-20), "moe_fused_topk", {}),
        {promises.TIES, promises.NON_FINITE, promises.UNDERFLOW},
    ),
    "SDPA with a padding mask": (
        *(kernels.padded_sdpa, "attention", {"only": "attention/ragged-,-evicted"}),
        {promises.UNREAD_PADDING},
    ),
    "a cache write that raises half way": (
        *(kernels.cache_write(), "reshape_paged_cache", {"only": "indices,padding"}),
        {promises.BAD_INDICES},
    ),
}


@pytest.mark.parametrize("name", sampled(list(VALID), 2))
def test_it_passes_with_notes_and_fails_under_strict(name):
    kernel, op, terms, broken = VALID[name]
    rows = testing.assert_passes(kernel, testing.checks(op, **terms))
    assert {note for row in rows for note in row.extra.get("notes", ())} == {p.name for p in broken}
    noted = [f"/{row.name}/" for row in rows if "notes" in row.extra]
    with pytest.raises(AssertionError, match=r"DRIFT|FAULT"):
        testing.assert_passes(kernel, testing.checks(op, only=noted[:20], strict=True))


def test_other_bits_must_still_be_right_on_every_call():
    calls = itertools.count()

    def flaky(*arguments):
        return kernels.combine_with_atomics(*arguments) * (1 + (next(calls) == 3))

    [check] = testing.checks("moe_combine_result", only="/plain/fp32/")
    with pytest.raises(AssertionError, match=r"(?s)FAULT.*constant factor of 2"):
        check(flaky)


def test_reading_finite_padding_is_wrong_all_the_same():
    def unpadded(out, q, k, v, kv_lens, **options):
        kernels.padded_sdpa(out, q, k, v, **options)

    with pytest.raises(AssertionError, match="DRIFT"):
        testing.checks("attention", only="batch-of-70")[0](unpadded)


def test_wrong_values_from_odd_strides_are_no_mere_note():
    def contiguous(output, input, weight, eps):
        rows = input.as_strided(input.shape, torch.empty(input.shape).stride())
        output.copy_(torch.rms_norm(rows, weight.shape, weight, eps))

    for layout in ("ragged", "transposed"):
        with pytest.raises(AssertionError, match="DRIFT"):
            testing.checks("rms_norm", only=f"input-{layout}/fp32")[0](contiguous)


UNCHECKED = """
    import ctypes
    ARRAYS = "numpy"

    def rotary_embedding(positions, query, key, table):
        ctypes.string_at(8 if positions.max() >= len(table) else table.ctypes.data, 1)

    def reshape_paged_cache(slots, keys, values, key_cache, value_cache):
        for source, cache in ((keys, key_cache), (values, value_cache)):
            for slot, row in zip(slots.tolist(), source):
                to = cache.ctypes.data + slot * row.nbytes
                ctypes.memmove(to, row.ctypes.data, row.nbytes * (slot >= 0))
"""


def test_a_bad_index_may_crash_a_kernel_but_not_make_it_write_elsewhere(cli):
    words = (
        "--impl",
        write("kernels.py", UNCHECKED),
        "--only",
        "position-past,/reshape_paged_cache/slot-past",
    )
    statuses = {row["family"]: row["status"] for row in cli.verify(*words).rows}
    assert statuses == {"rotary_embedding": "SKIPPED", "reshape_paged_cache": "FAULT"}
    statuses = {row["family"]: row["status"] for row in cli.verify(*words, "--strict").rows}
    assert statuses == {"rotary_embedding": "LAUNCH_FAIL", "reshape_paged_cache": "FAULT"}


def test_the_summary_has_the_note_and_strict_is_replayed(cli):
    kernel = norm_file("y[0, 0] *= 1 + np.float32(np.random.randint(-8, 9)) * 2**-23")
    only = ("--only", "/rms_norm/width-1536/fp32,/rms_norm/plain/fp32")
    run = cli.verify("--impl", kernel, *only)
    assert (run.status, "the same bits on every call" in run.out) == (0, True), run.out
    run = cli.verify("--impl", kernel, *only, "--strict")
    assert (run.status, "--strict" in run.rows[0]["replay"]) == (1, True)
    assert cli.verify("--impl", norm_file(), *ONLY_PLAIN, "--strict").status == 0


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_16_bit_scores_are_named_as_the_cause(dtype):
    checks = testing.checks("attention", only=f"sharp-decode/{dtype},far-decode/{dtype}")
    with pytest.raises(AssertionError, match=r"Cause of 2 failures.*scores are rounded to 16 bits"):
        testing.assert_passes(kernels.eager, checks)


def test_another_error_is_not_blamed_on_16_bit_scores():
    def slightly_off(out, q, k, v):
        kernels.dense()(out, q, k, v, scale=1.004 * q.shape[-1] ** -0.5)

    with pytest.raises(AssertionError, match="DRIFT") as failure:
        testing.checks("attention", only="sharp-decode/fp16")[0](slightly_off)
    assert "16 bits" not in str(failure.value)


def test_other_16_bit_roundings_are_named_too():
    def combine(gemm2, weights, tokens, topk):
        terms = gemm2.view(tokens, topk, -1) * weights[..., None]
        return terms.float().sum(1).to(gemm2.dtype)

    def rope(positions, query, key, table):
        cos, sin = table[positions].to(query.dtype)[:, None].chunk(2, -1)
        for heads in (query, key):
            a, b = heads.chunk(2, -1)
            heads.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))

    with pytest.raises(AssertionError, match="Each product is rounded to 16 bits"):
        testing.checks("moe_combine_result", only="/16-bit-weights/bf16")[0](combine)
    [check] = testing.checks(
        "rotary_embedding", only="/rotary_embedding/with+tens-of-tokens+many-heads+wide-table/bf16"
    )
    with pytest.raises(AssertionError, match="fp32 table is rounded to 16 bits"):
        check(rope)


def test_a_result_of_another_shape_for_a_bad_index_is_a_note():
    def counting_it(ids, experts):
        *maps, _ = kernels.sort_with_atomics(ids, experts)
        return *maps, ids.bincount(minlength=experts).int()

    rows = testing.assert_passes(
        counting_it, testing.checks("moe_compute_index", only="/plain/,id-past")
    )
    assert rows[-1].extra["notes"].keys() == {promises.BAD_INDICES.name}
