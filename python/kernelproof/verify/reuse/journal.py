"""A run's rows, written as they finish so that a later run can take them over.

Each line is a JSON object. The first holds the format's version. Each of the others holds a
target's facts, a batch of traces, or a row with its case's key and the names of its batches. Facts
and keys are what a verdict depends on that is known before it is reached. Traces are the rest.
"""

import fcntl
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.errors import UsageError, trying_to
from kernelproof.impls.base import Subject
from kernelproof.numerics.formats import DType
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Batch, Trace, batches_of, digest, with_batches
from kernelproof.verify.trial.rows import Options

VERSION = 2
Facts = dict[str, Any]

_ATOMS = (str, int, float, type, DType)  # whose repr says all


class Journal:
    def __init__(self, path: Path) -> None:
        """Locks the file, and changes nothing in it yet."""
        self.path, self._writing = path, f"write the journal {path}"
        self.is_outdated = False  # its format does not say what code gave its rows
        self._facts: dict[str, Facts] = {}
        self._rows: dict[tuple[str, str], tuple[str, Row]] = {}  # the latest, by target and name
        self._batches: dict[str, Batch] = {}
        self._size = 0  # of the whole lines that were read
        with trying_to(self._writing):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.close()
            raise UsageError(f"another run is writing {path}") from error
        except OSError:  # some network file systems have no locks
            pass

    def close(self) -> None:
        self._file.close()

    def _read(self, flag: str) -> None:
        self._file.seek(0)
        *lines, _cut_short = self._file.read().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if number > 1:
                    self._take_in(json.loads(line))
                elif (version := json.loads(line)["journal"]) > VERSION:
                    raise _refusal(flag, f"a newer kernelproof wrote {self.path}")
                elif version < VERSION:
                    self.is_outdated = True
                    return
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise _refusal(flag, f"line {number} of {self.path} is damaged") from error
        self._size = sum(len(line) + 1 for line in lines)

    def start(self, facts: dict[str, Facts], flag: str) -> None:
        """`facts` are by target. Earlier rows are kept if `flag` is --resume or --changed."""
        if flag:
            self._read(flag)
        for change in self._changes(facts) if flag == "--resume" else ():
            raise _refusal(flag, f"{change}. --changed keeps the verdicts that still hold")
        tidy = flag == "--changed"  # it leaves out the rows that later ones replaced
        rows = self._rows if tidy else {}
        if tidy:
            self._size, self._facts, self._batches = 0, {}, {}
        self._file.truncate(self._size)  # a kill or a full disk may have cut the last line short
        if not self._size:
            self._append({"journal": VERSION})
        for target in facts:
            if target not in self._facts:
                self._append({"target": target, "facts": facts[target]})
        for (target, _), (key, row) in rows.items():
            self.add(target, key, row)

    def standing(
        self,
        target: str,
        keys: Mapping[str, str],
        only_green: bool,
        changed_among: Callable[[set[Trace]], set[Trace]],
    ) -> tuple[dict[str, Row], list[str]]:
        """The rows that still stand, by name, and why others with the right key do not.

        A row without traces never does: its worker died before it could say what it had run.
        """
        found = (self._rows.get((target, name)) for name in keys)
        rows = [
            row for key, row in filter(None, found) if key == keys[row.name] and batches_of(row)
        ]
        rows = [row for row in rows if row.status is Status.GREEN or not only_green]
        batches = {batch for row in rows for batch in batches_of(row)}
        changed = changed_among({trace for batch in batches for trace in batch.traces})
        stale = {batch for batch in batches if not changed.isdisjoint(batch.traces)}
        standing = {row.name: row for row in rows if stale.isdisjoint(batches_of(row))}
        return standing, list(dict.fromkeys(map(str, sorted(changed))))

    def add(self, target: str, key: str, row: Row) -> None:
        for batch in batches_of(row):
            if batch.name not in self._batches:
                self._append({"batch": batch.name, "traces": batch.traces})
                self._batches[batch.name] = batch
        names = [batch.name for batch in batches_of(row)]
        self._append({"target": target, "case": key, "batches": names, "row": vars(row)})

    def _take_in(self, entry: Any) -> None:
        if "facts" in entry:
            self._facts[entry["target"]] = dict(entry["facts"])
        elif "batch" in entry:
            batch = self._batches[entry["batch"]] = Batch.of(entry["traces"])
            if batch.name != entry["batch"]:
                raise ValueError("the traces are not those that were written")
        else:
            row = Row(**{**entry["row"], "status": Status(entry["row"]["status"])})
            row = with_batches(row, [self._batches[name] for name in entry["batches"]])
            self._rows[entry["target"], row.name] = entry["case"], row

    def _changes(self, facts: dict[str, Facts]) -> Iterator[str]:
        for target, earlier in self._facts.items():
            if target not in facts:
                yield f"the build changed: {self.path} is of {target}"
            for name, now in facts.get(target, {}).items():
                if earlier.get(name) != now:
                    change = f"the {name} changed from {earlier.get(name)} to {now}"
                    yield f"{change} since {self.path} was written"

    def _append(self, entry: dict[str, Any]) -> None:
        data = json.dumps(entry).encode() + b"\n"
        with trying_to(self._writing):
            while data:
                data = data[os.write(self._file.fileno(), data) :]


def _refusal(flag: str, cause: str) -> UsageError:
    action = "resume" if flag == "--resume" else "tell what changed"
    return UsageError(f"cannot {action}: {cause}. Run without {flag} to start again.")


def facts_of(subject: Subject, cases: Sequence[Case], options: Options) -> Facts:
    """What makes two runs one, so that the second may resume the first."""
    ops = {*all_specs(), *(case.op for case in cases)}
    spec_files = sorted({case.spec_file for case in cases} - {""})
    return {
        "build": digest([sorted(set(map(subject.artifact_sha256, ops))), subject.fingerprint()]),
        **_settings(subject, options),
        "spec": digest([sha256_of(Path(file)) for file in spec_files]),
    }


def keys_of(subject: Subject, cases: Sequence[Case], options: Options) -> dict[str, str]:
    """By the cases' names."""
    shared = _settings(subject, options), subject.fingerprint(), sys.version
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return {
            case.name: digest([_plain(case), subject.artifact_sha256(case.op), shared])
            for case in cases
        }


def _settings(subject: Subject, options: Options) -> Facts:
    chosen = {name: value for name, value in _plain(options).items() if name != "timeout"}
    return {
        **json.loads(json.dumps(chosen, default=repr)),  # as it will be read back
        "place": "simulated" if subject.notice else "not simulated",
        "environment": subject.variables,
    }


def _plain(value: Any) -> Any:
    """With every field, and in an order that is the same in every process."""
    if value is None or isinstance(value, _ATOMS):
        return value
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    return value
