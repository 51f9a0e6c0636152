"""A case: a small description from which a spec makes one call's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.numerics.formats import DType
from kernelproof.specs.models import Model
from kernelproof.specs.reference import Reference

# Tags that mean something to the verifier. Other tags are only for --only and --skip.
HARDENING = "hardening"  # tests a promise beyond the mathematics; a foreign kernel may decline
SETTINGS = "settings"  # is repeated in every setting, such as on a side stream

AFTER_OTHER_DATA = "after-other-data"  # the setting in which the same buffers were just used

QUICK = ("quick", "full")
FULL = ("full",)


@dataclass(frozen=True)
class Case:
    op: str
    name: str  # unique among all ops; it seeds the data
    dtype: DType
    shape: tuple[int, ...]
    tags: tuple[str, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)  # argument: a name in LAYOUTS
    suites: tuple[str, ...] = QUICK
    refusal: type[Exception] | None = None  # a right answer, if nothing is written first
    setting: str = ""
    spec_file: str = ""  # the user's file that holds its spec, if this package does not
    reference: Reference | None = None  # what makes its spec, if that file is a reference
    flags: tuple[str, ...] = ()  # what `replay` needs, beside the name, to make it again
    words: Mapping[str, str] = field(default_factory=dict)  # by axis, if it was made from axes
    model: Model | None = None  # whose axes those are
    is_strict: bool = True  # without it, inputs and answers leave out our extra promises
    # Arguments that the kernel rounds on entry, by its contract. They get values that lose nothing.
    rounded: Mapping[str, DType] = field(default_factory=dict)

    def within(self, setting: str) -> "Case":
        return replace(self, name=f"{self.name}@{setting}", setting=setting)
