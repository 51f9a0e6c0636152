"""A run's rows, written as they finish so that it can be resumed.

Each line is a JSON object. The first holds the format's version. Then, for each target, one line
says what its verdicts depend on, and one line holds each row.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import Row, Status
from kernelproof.specs import all_specs
from kernelproof.specs.case import Case
from kernelproof.verify.rows import Options

VERSION = 1

Facts = dict[str, Any]


def facts_of(subject: Subject, cases: Sequence[Case], options: Options) -> Facts:
    """All that a verdict depends on, beside its case."""
    ops = {*all_specs(), *(case.op for case in cases)}
    spec_files = sorted({case.spec_file for case in cases} - {""})
    return {
        "build": _digest([sorted(set(map(subject.artifact_sha256, ops))), subject.fingerprint()]),
        "seed": options.seed,
        "slack": options.slack,
        "place": "simulated" if subject.notice else "not simulated",
        "environment": subject.replay_environment(),
        "spec": _digest([sha256_of(Path(file)) for file in spec_files]),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _refusal(cause: str) -> UsageError:
    return UsageError(f"cannot resume: {cause}. Run without --resume to start again.")


class Journal:
    def __init__(self, path: Path) -> None:
        """Locks the file, and changes nothing in it yet."""
        self.path = path
        self._facts: dict[str, Facts] = {}
        self._rows: dict[str, dict[str, Row]] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise self._cannot_write(error) from error
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.close()
            raise UsageError(f"another run is writing {path}") from error
        except OSError:  # some network file systems have no locks
            pass

    def close(self) -> None:
        self._file.close()

    def start(self, facts: dict[str, Facts], resume: bool) -> None:
        """`facts` are by target. A resumed run is refused unless they are still the same."""
        self._file.seek(0)
        *lines, _cut_short = (self._file.read() if resume else b"").split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                self._take_in(json.loads(line), is_first=number == 1)
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise _refusal(f"line {number} of {self.path} is damaged") from error
        self._check(facts)

        # A kill or a full disk may have cut the last line short.
        self._file.truncate(sum(len(line) + 1 for line in lines))
        if not lines:
            self._append({"journal": VERSION})
        for target in facts:
            if target not in self._facts:
                self._append({"target": target, "facts": facts[target]})

    def rows_of(self, target: str, cases: Sequence[Case]) -> dict[str, Row]:
        """Those that are done, by name."""
        done = self._rows.get(target, {})
        return {case.name: done[key] for case in cases if done and (key := _digest(case)) in done}

    def add(self, target: str, case: Case, row: Row) -> None:
        self._append({"target": target, "case": _digest(case), "row": asdict(row)})

    def _take_in(self, entry: Any, is_first: bool) -> None:
        if is_first:
            if entry["journal"] > VERSION:
                raise _refusal(f"a newer kernelproof wrote {self.path}")
        elif "facts" in entry:
            self._facts[entry["target"]], self._rows[entry["target"]] = dict(entry["facts"]), {}
        else:
            row = Row(**{**entry["row"], "status": Status(entry["row"]["status"])})
            self._rows[entry["target"]][entry["case"]] = row

    def _check(self, facts: dict[str, Facts]) -> None:
        for target, earlier in self._facts.items():
            if target not in facts:
                raise _refusal(f"the build changed: {self.path} is of {target}")
            for name, now in facts[target].items():
                if earlier.get(name) != now:
                    change = f"the {name} changed from {earlier.get(name)} to {now}"
                    raise _refusal(f"{change} since {self.path} was written")

    def _append(self, entry: dict[str, Any]) -> None:
        data = json.dumps(entry).encode() + b"\n"
        try:
            while data:
                data = data[os.write(self._file.fileno(), data) :]
        except OSError as error:
            raise self._cannot_write(error) from error

    def _cannot_write(self, error: OSError) -> UsageError:
        return UsageError(f"cannot write the journal {self.path}: {error.strerror}")
