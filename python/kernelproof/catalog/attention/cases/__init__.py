"""The cases. A shape is [batch, queries, heads, head size], and the quick ones suit a simulator."""

import itertools
from collections.abc import Iterable, Iterator

from kernelproof.catalog.attention.cases import (
    code_object,
    forms,
    layouts,
    masks,
    models,
    numerics,
    pages,
    sizes,
)
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Spec


def _alternating(*kinds: Iterable[Case]) -> Iterator[Case]:
    """One of each kind in turn, so that a run that stops at its first failure stops early."""
    for turn in itertools.zip_longest(*kinds):
        yield from filter(None, turn)


def of_attention(spec: Spec) -> Iterator[Case]:
    yield from masks.all_options(spec)
    yield from _alternating(
        masks.combinations(spec, ((23, 5), (0, 0), (32, 0), (0, 37))),
        itertools.chain(masks.nothing_visible(spec), masks.windows(spec)),
        itertools.chain(numerics.extremes(spec), numerics.scores(spec, every_dtype=True)),
        itertools.chain(numerics.sums(spec), sizes.query_counts(spec), sizes.ragged(spec)),
        sizes.key_counts(spec),
        sizes.head_sizes(spec, sizes.OTHER_SIZES, every_dtype=False),
        itertools.chain(
            sizes.groups(spec, (3, 2, 4, 5, 6, 7, 8, 12, 16, 17, 32, 48)), sizes.grid_limits(spec)
        ),
        layouts.contiguous(spec),
    )
    yield from sizes.head_sizes(spec, sizes.TUNED_SIZES, every_dtype=True)
    yield from layouts.bad_lengths(spec)
    yield from forms.capped(spec)
    yield from code_object.cases(spec)
    yield from models.well_known(spec)


def of_paged_attention(spec: Spec) -> Iterator[Case]:
    yield from masks.all_options(spec, q_lens=(21, 1, 2))
    yield from _alternating(pages.blocks(spec), pages.batches(spec), layouts.paged(spec))
    yield from pages.indices(spec)
    yield from forms.capped(spec)
    yield from forms.fp8_caches(spec)
    yield from masks.combinations(spec, ((23, 5),))
    yield from masks.nothing_visible(spec)
    yield from masks.windows(spec)
    yield from numerics.extremes(spec)
    yield from numerics.scores(spec, every_dtype=False)
    yield from numerics.sums(spec)
    yield from sizes.head_sizes(spec, sizes.TUNED_SIZES + sizes.OTHER_SIZES[:3], every_dtype=False)
    yield from sizes.groups(spec, (3, 6, 7, 16))
    yield from sizes.grid_limits(spec, heads=False)
    yield from models.well_known(spec)
