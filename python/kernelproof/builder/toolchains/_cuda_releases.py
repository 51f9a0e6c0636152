"""Which CUDA release suits which driver and which chip."""

from kernelproof.prebuilt.gpus import Release, driver_lacks, named

OLDEST = (12, 0)
_OLDEST_CHIP = {12: 50, 13: 75}
_FIRST_RELEASE = {
    **dict.fromkeys((100, 101, 120), (12, 8)),
    **dict.fromkeys((103, 121), (12, 9)),
    **dict.fromkeys((88, 110), (13, 0)),
}


def objection(release: Release, arch: str, driver: Release | None) -> str:
    """Why this release will not do, or "" if it will."""
    if release < OLDEST:
        return f"{named(OLDEST)} is the oldest that builds"
    chip = int(arch.removeprefix("sm_"))
    if chip < _OLDEST_CHIP[min(release[0], max(_OLDEST_CHIP))]:
        return f"it no longer builds for {arch}"
    if release < _FIRST_RELEASE.get(chip, OLDEST):
        return f"{arch} needs {named(_FIRST_RELEASE[chip])} or later"
    return driver_lacks(driver, release)
