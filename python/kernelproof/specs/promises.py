"""What our kernels promise beyond the mathematics. Other people's are held to it under --strict."""

from dataclasses import dataclass

from kernelproof.specs.case import HARDENING, Case


@dataclass(frozen=True)
class Promise:
    name: str
    # Whether the case still tests the mathematics without it, which `Case.is_strict` then says.
    has_plain_form: bool = False


SAME_BITS = Promise("the same bits on every call", True)
TIES = Promise("the way that ties fall", True)
STABLE_ORDER = Promise("a stable sort", True)
UNREAD_PADDING = Promise("ignoring NaN in a dense tensor's padding", True)
UNDERFLOW = Promise("renormalising scores that underflow", True)
ZEROED_PADDING = Promise("zeros for a padded sequence", True)
NON_FINITE = Promise("the results for NaN and infinity")
BAD_INDICES = Promise("refusing or skipping an index out of range")
IN_PLACE = Promise("an output that is its own input")

_BY_TAG = {
    "indices": BAD_INDICES,
    "nan": NON_FINITE,
    "overflow": NON_FINITE,
    "ties": TIES,
    "stable-order": STABLE_ORDER,
    "aliasing": IN_PLACE,
}


def by_tags(case: Case) -> Promise | None:
    """A hardening case's. Odd strides are none: a kernel may decline them, but not misread them."""
    found = (promise for tag, promise in _BY_TAG.items() if tag in case.tags)
    return next(found, None) if HARDENING in case.tags else None
