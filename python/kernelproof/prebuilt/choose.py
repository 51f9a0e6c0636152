"""Which of a back end's targets serves a device."""

from kernelproof.prebuilt.find import find_targets
from kernelproof.prebuilt.target import Target


def target_for_device(backend: str, index: int) -> Target:
    return find_targets(backend)[0]
