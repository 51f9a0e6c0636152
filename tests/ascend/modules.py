"""The staged modules on the stand-in, opened in this process."""

import math
from functools import cache

from ascend.tools import stand_in
from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import only_one, staged_subjects
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.select import Selection, select_each
from kernelproof.verify.trial.rig import NAN_POISON, Rig
from kernelproof.verify.trial.rows import Options, answer


@cache
def subject():
    return only_one(staged_subjects(Choice("npu", prebuilt=stand_in().parent, on="sim")))


@cache
def impl():
    return subject().open(0)


@cache
def _quick_cases():
    [cases] = select_each([subject()], Selection())
    own = [case for case in cases if subject().part_for(case) is subject()]
    return sorted(own, key=lambda case: math.prod(case.shape))


def cases_of(op, *words):
    """From the quick suite, smallest first."""
    return [c for c in _quick_cases() if c.op == op and all(word in c.name for word in words)]


def row_of(case, opened=None):
    return answer(spec_of(case), case, subject(), opened or impl(), Options())


def attempt(case, function=None, **changes):
    """One call with the case's arguments, but for these."""
    with Rig(impl().device, spec_of(case).arguments(case, 0) | changes) as rig:
        made = rig.attempt(function or impl().functions[case.op], NAN_POISON)
        is_untouched = all(rig.untouched(n, out.bits).all() for n, out in made.outputs.items())
    return made, is_untouched
