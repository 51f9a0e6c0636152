"""The files that a command writes its rows to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.report import terminal
from kernelproof.report.json_file import write_rows
from kernelproof.report.junit import junit
from kernelproof.report.page import html
from kernelproof.row import Row


@dataclass(frozen=True)
class Reports:
    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None

    def json_of(self, backend: str) -> Path:
        return self.json or Path("reports", f"{backend}.json")

    def check(self, backends: Sequence[str], read: Sequence[Path] = ()) -> None:
        """Refuses, before the work, a report that cannot be written or would replace another."""
        jsons = {self.json} if self.json else set(map(self.json_of, backends))
        others = [path for path in (self.junit, self.html) if path]
        for path in (*jsons, *others):
            check_writable(path)
        taken = {path.resolve() for path in (*jsons, *read)}
        for path in others:
            if path.resolve() in taken and (path.is_file() or not path.exists()):
                raise UsageError(f"{path} is named for two reports")
            taken.add(path.resolve())

    def write_and_print(self, rows: Sequence[Row], jsons: Mapping[Path, Sequence[Row]]) -> None:
        others = {path: form for path, form in ((self.junit, junit), (self.html, html)) if path}
        try:
            for path, own_rows in jsons.items():
                write_rows(path, own_rows)
            for path, form in others.items():
                write_whole(path, form(rows))
        finally:  # a full disk must not lose the verdict too
            print(terminal.outcome(rows), flush=True)
        if written := [*jsons, *others]:
            print(f"Report: {', '.join(map(str, written))}")
