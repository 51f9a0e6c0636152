"""The cases. Those that catch the most come first, and the quick ones suit a simulator."""

from collections.abc import Iterator

from kernelproof.specs.attention.cases import contiguous, paged, shared
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Spec


def of_attention(spec: Spec) -> Iterator[Case]:
    yield from shared.all_options(spec)
    yield from shared.data_kinds(spec)
    yield from shared.masks(spec)
    yield from shared.nothing_visible(spec)
    yield from shared.groups(spec, (2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 48))
    yield from contiguous.cases(spec)
    yield from shared.deepseek(spec)
    yield from shared.models(spec)


def of_paged_attention(spec: Spec) -> Iterator[Case]:
    yield from shared.all_options(spec, q_lens=(1000, 1, 2))
    yield from paged.cases(spec)
    yield from shared.data_kinds(spec, every_dtype=False)
    yield from shared.masks(spec, limits=((0, 0), (23, 5)))
    yield from shared.nothing_visible(spec)
    yield from shared.groups(spec, (3, 6, 7, 16))
    yield from shared.deepseek(spec)
    yield from shared.models(spec)
