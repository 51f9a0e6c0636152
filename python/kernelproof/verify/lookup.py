"""Finds a case's Spec: in the catalog, in a user's file, or made from a user's reference."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from kernelproof.catalog.lookup import specs_in
from kernelproof.errors import UsageError
from kernelproof.sim import takeover
from kernelproof.specs.case import Case
from kernelproof.specs.reference import Reference
from kernelproof.specs.spec import Spec

if TYPE_CHECKING:
    from kernelproof.matching.files.spec import FileSpec


def spec_of(case: Case) -> Spec:
    return reference_spec(case.reference) if case.reference else specs_in(case.spec_file)[case.op]


def shape_of(case: Case) -> list[int]:
    """A reference's case has only named sizes, and shows the shape of its first input."""
    return list(reference_spec(case.reference).shape(case) if case.reference else case.shape)


def reference_spec(reference: Reference) -> "FileSpec":
    if find_spec("torch") is None:
        raise UsageError("--reference needs torch, which is not installed")
    from kernelproof.matching.files.formats import spec_for

    takeover.stand_by()  # the file may make its inputs on "cuda"
    return spec_for(reference)
