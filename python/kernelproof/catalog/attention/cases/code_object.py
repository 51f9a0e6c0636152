"""The cases of fmha_fwd_mfma.hsaco. A ROCm target runs them through that; any other as usual."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kernelproof.numerics.formats import FP16
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Spec

TAG = "code-object"
_TOP_LEFT = "causal_top_left"

# Dashboards know these by name: [batch, queries, heads, head size], the group, and the mask.
_NAMED = {
    "fmha_mha_b2_h4_s64_d64": ((2, 64, 4, 64), 1, None),
    "fmha_mha_b1_h8_s128_d64": ((1, 128, 8, 64), 1, None),
    "fmha_causal_b2_h4_s64_d64": ((2, 64, 4, 64), 1, _TOP_LEFT),
    "fmha_gqa_b1_h8kv2_s64_d64": ((1, 64, 8, 64), 4, None),
}
# Queries and keys, with an odd number of sixteens on either side and either one the longer.
_LENGTHS = ((16, 112), (48, 16), (32, 80), (80, 48), (48, 48))


def cases(spec: Spec) -> Iterator[Case]:
    for name, (shape, group, mask) in _NAMED.items():
        case = spec.case(name, FP16, shape, TAG, spec.op, keys=shape[1], group=group, mask=mask)
        yield replace(case, name=name)

    kernels = itertools.product((64, 128), (1, 4, 8), (None, _TOP_LEFT))
    for (size, group, mask), (queries, keys) in zip(kernels, itertools.cycle(_LENGTHS)):
        label = f"code-object-d{size}-g{group}-{'causal' if mask else 'unmasked'}"
        shape = (2, queries, 2 * group, size)
        yield spec.case(label, FP16, shape, TAG, keys=keys, group=group, mask=mask)
