"""Pad samples with the real planner and writer, and compare what they compute."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.pad.plan import make_job
from kernelproof.pad.proof.engine import Engine
from kernelproof.pad.proof.samples import FAMILIES, FORMATS, sample_config, write_sample
from kernelproof.pad.proof.shards import Array, LoadError
from kernelproof.pad.writer import write_job

# On 6/2 heads: 2 pads only the MLP, 3 adds KV groups, 4 and 8 widen them and share KV heads.
RANKS = (2, 3, 4, 8)
MAX_RANKS = 16
# Both sides use the same weights in float64, and differ only in the order of their sums.
TOLERANCE = 1e-11
_TABLES = ("embed_tokens.weight", "head.weight")

Run = tuple[Engine, dict[str, Array]]
Runner = Callable[[Path, int], Run]


class ProofError(Exception):
    """The padded model does not load, or computes something else."""


def _run(folder: Path, ranks: int) -> Run:
    try:
        with np.errstate(all="ignore"):  # `compare` reports a NaN
            engine = Engine(folder, ranks)
            return engine, engine.run()
    except LoadError as error:
        raise ProofError(f"it would not load: {error}") from error


def compare(original: Path, padded: Path, ranks: int, run: Runner = _run) -> float:
    """The largest difference, relative to the largest output."""
    (whole, expected), (split, actual) = run(original, 1), _run(padded, ranks)
    if split.window != whole.window:
        raise ProofError(f"it attends within a window of {split.window}, not {whole.window}")
    worst = 0.0
    for name, wanted in expected.items():
        if not np.isfinite(actual[name]).all():
            raise ProofError(f"the {name} hold NaN or infinity")
        real = actual[name][:, : wanted.shape[1]]  # dummy tokens may follow
        difference = float(np.abs(real - wanted).max() / np.abs(wanted).max())
        if not difference <= TOLERANCE:
            raise ProofError(f"the {name} differ by {difference:.1e} of the largest")
        worst = max(worst, difference)

    # The outputs cannot show a dummy weight that is not zero if it only ever meets a zero.
    for name, (before, _) in whole.weights.decoded.items():
        after = split.weights.whole(name)
        if name.endswith(_TABLES):
            after = after[: len(before)]
        if np.count_nonzero(after) != np.count_nonzero(before):
            raise ProofError(f"the dummy entries of {name} are not exactly zero")
    return worst


def prove(original: Path, ranks: int, run: Runner = _run) -> float:
    padded = original.with_name(f"{original.name}-tp{ranks}")
    try:
        if not (job := make_job(original, ranks)).needs_padding:
            raise ProofError("nothing was padded, so nothing would be proved")
        write_job(job, padded, sync=False)
        return compare(original, padded, ranks, run)
    finally:
        shutil.rmtree(padded, ignore_errors=True)


def prove_all(ranks: int | None = None) -> list[str]:
    """Print a line for each family, and return the failures."""
    if ranks is not None and not 2 <= ranks <= MAX_RANKS:
        raise UsageError(f"the self-check runs on 2 to {MAX_RANKS} ranks, not {ranks}")
    counts = RANKS if ranks is None else (ranks,)
    print(f"Formats: {', '.join(FORMATS)}")
    print(
        f"Padded, split over {', '.join(map(str, counts))} ranks and summed, against the original:"
    )
    failures: list[str] = []
    for family in FAMILIES:
        differences = []
        for storage in FORMATS:
            with _sample(family, storage, counts[0]) as sample:
                run_once = cache(_run)  # the original is the same for every count
                for count in counts:
                    try:
                        differences.append(prove(sample, count, run_once))
                    except (ProofError, UsageError) as error:
                        failures.append(f"{family} in {storage} on {count} ranks: {error}")
        passed = len(differences) == len(FORMATS) * len(counts)
        verdict = f"ok, differs by {max(differences):.0e}" if passed else "FAILED"
        print(f"  {family:13} {verdict}", flush=True)
    return failures


@contextmanager
def _sample(family: str, storage: str, ranks: int) -> Iterator[Path]:
    config = sample_config(family, storage)
    if family == "gemma3" and ranks not in RANKS:
        # Its loader allows only head counts that divide the hidden size.
        config["hidden_size"] *= ranks
        config.setdefault("head_dim", 32)
    with tempfile.TemporaryDirectory() as scratch:
        yield write_sample(Path(scratch, "sample"), config, storage)
