"""Attention in fp32, right and wrong: each op's planted bugs and valid variants."""

from typing import Any

import numpy as np

from kernelproof.catalog.attention.mutants.bugs import BUGS
from kernelproof.catalog.attention.mutants.model import Flash
from kernelproof.catalog.attention.mutants.softmax import Softmax, in_splits_of
from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.faults import nearest, unrounded
from kernelproof.specs.spec import Kernel, Mutants

_RIGHT = Flash()


def _sevenths_backwards(keys: int) -> list[slice]:
    return in_splits_of(max(-(-keys // 7), 40))(keys)[::-1]


def _lazy_top(old: Array, new: Array) -> Array:
    """Weights may reach 256 before the maximum moves."""
    return np.where(new <= old + np.float32(5.5), old, new)


VARIANTS = {
    "16-bit weights, fast exponential, split keys": Flash(
        softmax=Softmax(tile=64, exp=faults.fast_exp, round_weights=nearest)
    ),
    "rounded weights in the total, lazy maximum, scaled q": Flash(
        softmax=Softmax(
            tile=32,
            splits=in_splits_of(1 << 30),
            next_top=_lazy_top,
            round_weights=nearest,
            totals_rounded_weights=True,
        ),
        round_scaled_q=unrounded,
    ),
    "16-bit weights and splits, merged backwards": Flash(
        softmax=Softmax(
            tile=1 << 30, splits=_sevenths_backwards, round_weights=nearest, round_split=nearest
        )
    ),
}

_LENGTH_BUGS = {
    "kv_lens of the first sequence for all": Flash(length=lambda kv_lens, b: int(kv_lens[0])),
    "reads one key past kv_lens": Flash(length=lambda kv_lens, b: int(kv_lens[b]) + 1),
    "takes a length of 0 for 1": Flash(length=lambda kv_lens, b: max(int(kv_lens[b]), 1)),
}
_STALE_BUGS = {
    "weighs values past the end by 0": Flash(read_past_end=4),
    "weighs values before the window by 0": Flash(skips_unseen=False),
}
_LOSING_NAN = Flash(round_result=lambda out, dtype: nearest(np.nan_to_num(out), dtype))

_PAGE_BUGS = {
    "table of the first sequence for all": Flash(
        block_of=lambda table, b, keys, n: table[0, keys // n]
    ),
    "takes blocks to be consecutive": Flash(
        block_of=lambda table, b, keys, n: table[b, :1] + keys // n
    ),
    "one lookup for each 16 keys": Flash(block_of=lambda t, b, keys, n: t[b, keys // 16 * 16 // n]),
    "a block's first key from the block before": Flash(
        block_of=lambda table, b, keys, n: table[b, np.maximum(keys - 1, 0) // n]
    ),
    "reads 256 entries of the table at most": Flash(
        block_of=lambda t, b, keys, n: t[b, keys // n % 256]
    ),
    "takes block 0 for none": Flash(
        block_of=lambda t, b, keys, n: np.where(t[b, keys // n] == 0, -1, t[b, keys // n])
    ),
    "block size taken for a power of two": Flash(slot_of=lambda keys, size: keys & (size - 1)),
    "slots in 7 bits": Flash(slot_of=lambda keys, size: keys % size % 128),
}

# These take other paths through a paged kernel, so they are planted in both ops.
_IN_BOTH = (
    "aligns every mask top-left",
    "places queries by the longest sequence",
    "window one too long",
    "splits overlap by a key",
    "16-bit sums",
    "truncates the result",
    "sink of the first sequence for all",
)


def _unmasked_by_default(*args: Any, **kwargs: Any) -> None:
    if len(args) < 9:
        kwargs.setdefault("mask", "none")
    _RIGHT.paged(*args, **kwargs)


def _inferring_decode(*args: Any, **kwargs: Any) -> None:
    if len(args) > 6 and len(args[1]) == len(args[4]):
        args = (*args[:6], None, *args[7:])
    _RIGHT.paged(*args, **kwargs)


def of_attention() -> Mutants:
    right, wrong = _RIGHT.contiguous, BUGS["sees one key ahead"].contiguous
    bugs: dict[str, Kernel] = {
        **{name: flash.contiguous for name, flash in (BUGS | _LENGTH_BUGS).items()},
        "wrong for head sizes 129 to 191": faults.in_band(right, wrong, -1, 129, 191),
        "stops at the grid limit": faults.leaving(right, 0, lambda out: out[:, :, 65_535:]),
        "ignores the strides of k": faults.reading_contiguously(2)(right),
        "ignores the cap": Flash(capped=lambda scores, cap: scores).contiguous,
        "clamps for the cap": Flash(capped=lambda scores, cap: scores.clip(-cap, cap)).contiguous,
        "caps after it masks": Flash(caps_after_masking=True).contiguous,
        "overwrites q": faults.clobbering(right, 1),
        "keeps the last call's k": faults.caching(right, 2),
    }
    variants, lapses = (
        {name: flash.contiguous for name, flash in flashes.items()}
        for flashes in (VARIANTS, {**_STALE_BUGS, "turns NaN into 0": _LOSING_NAN})
    )
    return Mutants(bugs, variants, lapses)


def of_paged_attention() -> Mutants:
    flashes = {name: BUGS[name] for name in _IN_BOTH} | _LENGTH_BUGS | _STALE_BUGS | _PAGE_BUGS
    bugs: dict[str, Kernel] = {
        **{name: flash.paged for name, flash in flashes.items()},
        "ignores the cap": Flash(capped=lambda scores, cap: scores).paged,
        "ignores k_scale": Flash(cache_scales=lambda of_k, of_v: (1, of_v)).paged,
        "takes k_scale for the values": Flash(cache_scales=lambda of_k, of_v: (of_k, of_k)).paged,
        "no mask by default": _unmasked_by_default,
        "ignores q_starts if tokens equal sequences": _inferring_decode,
        "ignores the strides of the table": faults.reading_contiguously(4)(_RIGHT.paged),
        "keeps the last call's table": faults.caching(_RIGHT.paged, 4),
    }
    return Mutants(bugs, {name: flash.paged for name, flash in list(VARIANTS.items())[::2]})
