"""Pad samples with the real planner and writer, and compare what they compute."""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.pad.plan import make_job
from kernelproof.pad.proof.engine import Engine
from kernelproof.pad.proof.samples import FAMILIES, FORMATS, sample_config, write_sample
from kernelproof.pad.proof.shards import LoadError
from kernelproof.pad.writer import write_job

# On 6/2 heads: 2 pads only the MLP, 3 adds KV groups, 4 and 8 widen them and share KV heads.
RANKS = (2, 3, 4, 8)
MAX_RANKS = 16
# Both sides use the same weights in float64, and differ only in the order of their sums.
TOLERANCE = 1e-11


class ProofError(Exception):
    """The padded model does not load, or computes something else."""


def compare(original: Path, padded: Path, ranks: int) -> float:
    """The largest difference, relative to the largest output."""
    try:
        with np.errstate(all="ignore"):  # a NaN is reported below
            expected, actual = Engine(original, 1).run(), Engine(padded, ranks).run()
    except LoadError as error:
        raise ProofError(f"it would not load: {error}") from error
    worst = 0.0
    for name, wanted in expected.items():
        if not np.isfinite(actual[name]).all():
            raise ProofError(f"the {name} hold NaN or infinity")
        difference = float(np.abs(actual[name] - wanted).max() / np.abs(wanted).max())
        if not difference <= TOLERANCE:
            raise ProofError(f"the {name} differ by {difference:.1e} of the largest")
        worst = max(worst, difference)
    return worst


def prove(original: Path, ranks: int) -> float:
    padded = original.with_name(f"{original.name}-tp{ranks}")
    try:
        write_job(make_job(original, ranks), padded, sync=False)
        return compare(original, padded, ranks)
    finally:
        shutil.rmtree(padded, ignore_errors=True)


def prove_all(ranks: int | None = None) -> list[str]:
    """Print a line for each family and format, and return the failures."""
    if ranks is not None and not 2 <= ranks <= MAX_RANKS:
        raise UsageError(f"the self-check runs on 2 to {MAX_RANKS} ranks, not {ranks}")
    counts = RANKS if ranks is None else (ranks,)
    print(
        f"Padded, split over {', '.join(map(str, counts))} ranks and summed, against the original:"
    )
    failures: list[str] = []
    for family, storage in itertools.product(FAMILIES, FORMATS):
        differences = []
        for count in counts:
            try:
                differences.append(_prove_sample(family, storage, count))
            except (ProofError, UsageError) as error:
                failures.append(f"{family} in {storage} on {count} ranks: {error}")
        passed = len(differences) == len(counts)
        verdict = f"ok, differs by {max(differences):.0e}" if passed else "FAILED"
        print(f"  {family:8} {storage:11} {verdict}")
    return failures


def _prove_sample(family: str, storage: str, ranks: int) -> float:
    config = sample_config(family, storage)
    if family == "llama" and ranks not in RANKS:
        # Its loader allows only head counts that divide the hidden size.
        config["hidden_size"] *= ranks
        config.setdefault("head_dim", 32)
    with tempfile.TemporaryDirectory() as scratch:
        return prove(write_sample(Path(scratch, "sample"), config, storage), ranks)
