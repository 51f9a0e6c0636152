"""Where the arguments lie in memory."""

import itertools
from collections.abc import Iterator
from functools import partial

from kernelproof.numerics.formats import BF16, FP16, FP32
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.kinds import any_dtype
from kernelproof.specs.spec import Spec


def _tags(layout: str) -> list[str]:
    is_common = layout in ("padded", "permuted")
    return ["offsets" if layout == "far" else "strides", *[HARDENING] * (not is_common)]


def contiguous(spec: Spec) -> Iterator[Case]:
    dtypes, grouped = any_dtype(), partial(spec.case, group=2, mask="causal")
    for queries, storage in itertools.product((4, 1, 40), ("head-major", "transposed-v", "fused")):
        keys = queries if storage == "fused" else 77 if queries == 4 else 136
        case = partial(grouped, keys=keys, storage=storage, lse=queries == 4)
        yield case(f"{storage}-q{queries}", next(dtypes), (2, queries, 4, 64), "strides")
    case = partial(spec.case, keys=72, kv_lens=(72, 13), group=4, storage="transposed-v")
    for size, dtype in ((128, BF16), (256, BF16), (40, FP32)):
        yield case(f"transposed-v-{size}", dtype, (2, 1, 4, size), "strides", "nan")

    names, counts = ("out", "q", "k", "v"), itertools.cycle((2, 18))
    layouts = ("padded", "ragged", "shifted", "backwards", "far", "permuted", "broadcast")
    for name, layout in itertools.product(names, layouts):
        if (name, layout) != ("out", "broadcast"):
            shape, case = (2, next(counts), 2, 64), partial(spec.case, layouts={name: layout})
            yield case(f"{name}-{layout}", next(dtypes), shape, *_tags(layout), keys=19)
    for layout, queries in itertools.product(("ragged", "shifted"), (1, 18)):
        together = dict.fromkeys((*names, "lse", "sink"), layout)
        case = partial(grouped, layouts=together, keys=35, sink="sequences", lse=True)
        label, shape = f"all-{layout}-q{queries}", (2, queries, 4, 128)
        yield case(label, next(dtypes), shape, "alignment", HARDENING)
    for name in names:
        case = partial(spec.case, layouts={name: "transposed"}, refusal=ValueError, keys=5)
        yield case(f"{name}-transposed", FP32, (1, 2, 2, 16), "strides", HARDENING)


def bad_lengths(spec: Spec) -> Iterator[Case]:
    shape, case = (2, 2, 2, 64), partial(spec.case, keys=30, kv_lens=(30, 11))
    yield case("int64-kv-lens", BF16, shape, "forms", HARDENING, int64=True)
    for label, length in (("too-long", 31), ("negative", -1)):
        refused = partial(case, refusal=IndexError, bad_index=("kv_lens", length))
        yield refused(f"kv-len-{label}", FP16, shape, "indices", HARDENING)


def paged(spec: Spec) -> Iterator[Case]:
    dtypes, counts = any_dtype(), itertools.cycle((1, 18))
    case = partial(spec.case, keys=35, kv_lens=(35, 20), block_size=8)
    names = ("block_table", "out", "q", "key_cache", "value_cache")
    for name in names:
        for layout in ("padded", "ragged", "backwards", *["far"] * name.endswith("cache")):
            label, shape = f"{name}-{layout}", (2, next(counts), 2, 64)
            yield case(label, next(dtypes), shape, *_tags(layout), layouts={name: layout})
    for storage, queries in itertools.product(("head-major", "fused"), (1, 18)):
        label, shape = f"{storage}-q{queries}", (2, queries, 4, 64)
        yield case(label, next(dtypes), shape, "strides", storage=storage, group=2)
    strided = partial(case, layouts={"lse": "padded"}, lse=True)
    yield strided("lse-padded", FP16, (2, 3, 2, 64), "strides", HARDENING)
    shifted = partial(case, layouts=dict.fromkeys((*names, "kv_lens", "lse"), "shifted"), lse=True)
    yield shifted("all-shifted", BF16, (2, 1, 2, 128), "alignment", HARDENING)
