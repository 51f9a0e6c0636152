"""The cases of `paged_attention` alone: blocks, tables and batches of unequal sequences."""

from collections.abc import Iterator
from functools import partial

from kernelproof.numerics.formats import BF16, FP16
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.kinds import any_dtype, half_dtypes
from kernelproof.specs.spec import Spec


def blocks(spec: Spec) -> Iterator[Case]:
    dtypes, shape = any_dtype(), (1, 1, 4, 64)
    yield spec.case("stale-slots", FP16, shape, "nan", keys=13, group=2, block_size=4)
    for keys, size in ((4100, 16), (1025, 13), (513, 256)):
        case = partial(spec.case, keys=keys, group=4, block_size=size)
        yield case(f"keys-{keys}", FP16, shape, "splits", lse=size == 13)
    for size in (1, 4, 13, 16, 32, 48, 64, 128, 256):
        lengths = (max(2 * size + 3, 70), size, size + 1, 2 * size - 1)
        case = partial(spec.case, keys=lengths[0], kv_lens=lengths, group=2, block_size=size)
        for phase, shape in (("prefill", (1, 20, 2, 64)), ("decode", (4, 1, 4, 64))):
            yield case(f"block-size-{size}-{phase}", next(dtypes), shape, "pages", "nan")
    vast = partial(spec.case, keys=70, group=2, gap=2**31 // (16 * 2 * 64))
    for phase, queries in (("decode", 1), ("prefill", 20)):
        yield vast(f"vast-pool-{phase}", BF16, (2, queries, 4, 64), "offsets", HARDENING)
    case = partial(spec.case, keys=70, kv_lens=(70, 33, 48), group=2, shared_blocks=2)
    yield case("shared-blocks", BF16, (3, 1, 4, 64), "pages")


def batches(spec: Spec) -> Iterator[Case]:
    dtypes = half_dtypes()
    for label, q_lens, kv_lens, group in (
        ("mixed", (1, 70, 1, 0, 5, 1), (200, 90, 1, 40, 64, 0), 2),
        ("as-many-tokens-as-sequences", (2, 0, 1), (20, 9, 33), 2),
        ("speculative", (4, 1, 8, 2, 3), (70, 16, 8, 129, 33), 4),
        ("prompts", (17, 64, 1, 33), (17, 64, 1, 33), 1),
        ("idle-ends", (0, 0, 3, 0), (9, 0, 20, 5), 2),
        ("long-beside-prompt", (1, 40), (1100, 40), 2),
        ("one-each", (1,), (5, 40, 17), 2),
    ):
        shape = (len(kv_lens), max(q_lens), max(group, 2), 64)
        case = partial(spec.case, keys=max(kv_lens), kv_lens=kv_lens, q_lens=q_lens, group=group)
        sink = "sequences" if label == "mixed" else ""
        yield case(f"batch-{label}", next(dtypes), shape, "ragged", lse=group == 2, sink=sink)
    # With no option that a kernel might decline.
    mixed = partial(spec.case, keys=300, kv_lens=(90, 300, 41), q_lens=(1, 300, 1))
    yield mixed("batch-decoding-beside-a-prompt", BF16, (3, 300, 1, 64), "ragged")
    yield spec.case("prompt-past-its-window", FP16, (1, 50, 2, 64), "prefill", keys=50, window=20)
    # As DeepSeek-V3 and gpt-oss are served, which is all that some libraries take of either.
    served = partial(spec.case, keys=40, kv_lens=(40, 19), block_size=16)
    for phase, q_lens in (("decode", (1, 1)), ("speculative", (3, 2))):
        latent = partial(served, q_lens=q_lens, group=32, value_size=512, storage="v-in-k")
        yield latent(f"batch-latent-{phase}", BF16, (2, q_lens[0], 32, 576), "ragged")
        sinking = partial(served, q_lens=q_lens, group=2, sink="heads", window=9)
        yield sinking(f"batch-sink-window-{phase}", BF16, (2, q_lens[0], 4, 64), "ragged")
    case = partial(spec.case, keys=9, kv_lens=(9, 3, 4, 7, 1), q_lens=(1, 3, 0, 2), block_size=4)
    yield case("batch-of-130", FP16, (130, 3, 1, 64), "ragged")
    yield spec.case("batch-of-515", BF16, (515, 1, 1, 16), "ragged", keys=3, block_size=4)
    yield spec.case("queries-1030", BF16, (1, 1030, 1, 64), "prefill", keys=20, mask="none")


def indices(spec: Spec) -> Iterator[Case]:
    """The cache has five blocks, and the table three columns."""
    shape, case = (2, 2, 2, 64), partial(spec.case, keys=48, kv_lens=(48, 11), group=2, lse=True)
    yield case("int64-indices", BF16, shape, "forms", HARDENING, int64=True)
    for name in ("block_table", "kv_lens", "q_starts"):
        yield case(f"int64-{name}", BF16, shape, "forms", HARDENING, int64=name)
    for label, tail in (("minus-one", -1), ("huge", 2**31 - 1)):
        yield case(f"table-ends-in-{label}", FP16, shape, "indices", HARDENING, table_tail=tail)
    for label, name, value in (
        ("block-past-the-cache", "block_table", 5),
        ("block-negative", "block_table", -1),
        ("block-beyond-int32", "block_table", 2**32),
        ("kv-len-too-long", "kv_lens", 49),
        ("kv-len-negative", "kv_lens", -1),
        ("q-start-past-the-tokens", "q_starts", 9),
    ):
        refused = partial(case, refusal=IndexError, bad_index=(name, value), int64=value == 2**32)
        yield refused(label, FP16, shape, "indices", HARDENING)
