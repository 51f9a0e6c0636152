"""Keeps what a kernel gave, for a bug report or to compare it with another kernel's."""

import hashlib
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kernelproof.numerics.expected import Bounded, Expected
from kernelproof.row import Versus
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Results


def _file(folder: Path, case: Case) -> Path:
    return folder / hashlib.sha256(f"{case.name} {case.shape}".encode()).hexdigest()


def keep(folder: Path, case: Case, results: Results) -> None:
    """`folder` is the run's own, and temporary. A worker on another host has none."""
    if folder.is_dir():
        _file(folder, case).write_bytes(pickle.dumps(results))


def kept(folder: Path, case: Case) -> Results:
    try:
        results: Results = pickle.loads(_file(folder, case).read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):  # its worker was lost before or meanwhile
        return {}
    return results


def difference(ours: Results, theirs: Results, expected: Mapping[str, Expected], to: str) -> Versus:
    """How many elements differ, and the most that two finite ones do. Any NaN equals any other."""
    elements, differing, largest, share = 0, 0, 0.0, 0.0
    for name, result in ours.items():
        due, unequal = expected[name], result.bits != theirs[name].bits
        a, b = (result.dtype.decode(each.bits[unequal]) for each in (result, theirs[name]))
        bound = np.broadcast_to(due.bound if isinstance(due, Bounded) else 0, unequal.shape)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        with np.errstate(all="ignore"):
            gaps = np.abs(a - b)[differs]
            shares = np.nan_to_num(gaps / bound[unequal][differs], nan=sys.float_info.max)
        elements, differing = elements + unequal.size, differing + gaps.size
        largest = max(largest, float(np.max(gaps, where=np.isfinite(gaps), initial=0)))
        share = max(share, float(shares.max(initial=0)))
    return Versus(
        target=to,
        elements=elements,
        differing=differing,
        max_abs_diff=largest,
        share_of_bound=share,
    )
