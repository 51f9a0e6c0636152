"""Writes a run's rows as traces, one for each workload and solution."""

import importlib.metadata
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import torch

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.matching.files.flashinfer.records import lines_of, read_solution
from kernelproof.matching.files.flashinfer.spec import FlashInfer
from kernelproof.matching.files.spec import FileSpec
from kernelproof.row import Row, Status

_STATUSES = {
    Status.DRIFT: "INCORRECT_NUMERICAL",
    Status.BAD_SHAPE: "INCORRECT_SHAPE",
    Status.BUILD_FAIL: "COMPILE_ERROR",
    Status.TIMEOUT: "TIMEOUT",
}
_ONLY_THE_DTYPE = re.compile(r" is \S+ (\[[\d, ]*\]), expected \S+ \1")


class Traces:
    def __init__(self, path: Path, spec: FileSpec, solutions: Mapping[str, Path]) -> None:
        """`solutions` are by their rows' target. What cannot be written is refused now."""
        if not isinstance(spec, FlashInfer) or any(p.suffix != ".json" for p in solutions.values()):
            raise UsageError("--traces needs a FlashInfer-Bench definition and solution")
        self._path, self._spec = path, spec
        self._names = {t: read_solution(p, spec.definition).name for t, p in solutions.items()}
        if len(set(self._names.values())) < len(solutions):
            raise UsageError("--traces cannot tell two solutions of the same name apart")
        check_writable(path)
        self._earlier()

    def _earlier(self) -> list[tuple[tuple[str, str, str], Any]]:
        """A data set keeps all of a definition's traces in one file, so the others must stay."""
        try:
            return [
                (
                    (
                        line.get("definition", str),
                        line.get("solution", str),
                        line.part("workload").get("uuid", str),
                    ),
                    line.values,
                )
                for line in (lines_of(self._path) if self._path.is_file() else ())
            ]
        except UsageError as error:
            raise UsageError(f"--traces names a file that holds no traces: {error}") from error

    def write(self, rows: Sequence[Row]) -> str:
        """Says what it wrote."""
        spec, groups = self._spec, dict[tuple[str, str, str], list[Row]]()
        workloads = {case.name: spec.workload(case.params) for case in spec.cases()}
        for row in rows:
            solution, uuid = self._names[row.extra["target"]], workloads[row.name].uuid
            groups.setdefault((spec.definition.name, solution, uuid), []).append(row)
        traces = [
            {
                "definition": definition,
                "workload": workloads[own[0].name].entry,
                "solution": solution,
                "evaluation": evaluation,
            }
            for (definition, solution, _), own in groups.items()
            if (evaluation := _evaluation(own))
        ]
        kept = [values for key, values in self._earlier() if key not in groups]
        write_whole(self._path, "".join(f"{json.dumps(trace)}\n" for trace in kept + traces))
        said = f"Traces: {len(traces)} in {self._path}."
        if missing := len(groups) - len(traces):
            said += f" None for {missing} workloads that were not verified on their own data."
        return said


def _evaluation(rows: Sequence[Row]) -> dict[str, Any] | None:
    """None without a verdict, for which the format has no status."""
    failed = [row for row in rows if row.failed and "spec_error" not in row.extra]
    timed = [row for row in rows if row.status is Status.GREEN and "latency_ms" in row.extra]
    if not failed and (not timed or any(row.failed or row.is_unverified for row in rows)):
        return None
    row = (failed or timed)[0]
    status = _STATUSES.get(row.status, "RUNTIME_ERROR") if failed else "PASSED"
    if row.status is Status.BAD_SHAPE and _ONLY_THE_DTYPE.search(row.detail):
        status = "INCORRECT_DTYPE"
    log = [f"{each.status} {each.name} {each.detail}".strip() for each in rows]
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": row.device or "unknown", "libs": _libraries()},
        "timestamp": datetime.now(timezone.utc).isoformat(),
        "log": "\n".join([*log, row.replay]),
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        evaluation["correctness"] = {
            "max_relative_error": row.max_rel_diff,
            "max_absolute_error": row.max_abs_diff,
            "extra": {key: row.extra.get(key) for key in ("share_of_bound", "seed", "slack")},
        }
    if status == "PASSED":
        ours, theirs = row.extra["latency_ms"], row.extra["reference_latency_ms"]
        evaluation["performance"] = {
            "latency_ms": ours,
            "reference_latency_ms": theirs,
            "speedup_factor": theirs / ours,
        }
    return evaluation


def _libraries() -> dict[str, str]:
    versions = {"torch": str(torch.__version__)}
    for name in ("triton", "kernelproof"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions | ({"cuda": torch.version.cuda} if torch.version.cuda else {})
