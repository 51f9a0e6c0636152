"""Runs `verify` under compute-sanitizer, and believes its silence only on evidence.

The tool reports no error for a process that it never watched, and only recent releases can list the
launches that they saw. So the one worker that runs the cases launches a planted fault after the
last of them. The log must show that fault, and nothing else.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelproof.builder.toolchains import Recipe
from kernelproof.prebuilt.find import find_cuda_program
from kernelproof.verify.workers.keeper import LAST_CALL

TOOLS = ("memcheck", "racecheck", "synccheck")
_PLANTED = "kernelproof_planted_"
_PREFIX = "========="
_OPTIONS = (
    *("--target-processes=all", "--require-cuda-init=no", "--launch-timeout=0"),
    "--destroy-on-device-error=kernel",  # or each later call would count as one more error
)


class NoEvidenceError(Exception):
    """The tool found a fault of ours, or did not show that it was watching."""


def find(recipe: Recipe) -> str | None:
    beside = Path(recipe.defines["KP_GPU_COMPILER"]).resolve().parent
    return find_cuda_program("compute-sanitizer", beside)


@dataclass(frozen=True)
class Sanitizer:
    program: str
    tool: str
    planted: Path

    def check(self, trial: list[str], cases: list[str], out: Path) -> None:
        """Both commands are of `verify`, on one device. `trial` is short, and comes first."""
        log = out / f"{self.tool}.log"
        for earlier in (log, log.with_suffix(".json")):
            earlier.unlink(missing_ok=True)
        alone = self._watch(trial, out / f"{self.tool}-planted.log")
        if (summary := self._watch(cases, log)) != alone:
            raise NoEvidenceError(
                f"it counts other errors than the planted fault's ({summary}). See {log}"
            )

    def _watch(self, command: list[str], log: Path) -> str:
        """Returns the tool's summary."""
        log.unlink(missing_ok=True)
        options = [f"--tool={self.tool}", *_OPTIONS, f"--log-file={str(log).replace('%', '%%')}"]
        environment = os.environ | {LAST_CALL: f"{self.planted}:{self.tool}"}
        try:
            done = subprocess.run([self.program, *options, *command], env=environment, check=False)
        except OSError as error:
            raise NoEvidenceError(f"{self.program} does not run: {error.strerror}") from error
        try:
            summary = self._summary(log.read_text(errors="replace") if log.exists() else "")
            if done.returncode:
                raise NoEvidenceError(f"verify under it ended with status {done.returncode}")
        except NoEvidenceError as error:
            raise NoEvidenceError(f"{error}. See {log}") from None
        return summary

    def _summary(self, text: str) -> str:
        # A record is a line, and the indented ones after it.
        records = re.split(rf"^{_PREFIX} (?=\S)", text, flags=re.MULTILINE)[1:]
        word = "RACECHECK" if self.tool == "racecheck" else "ERROR"
        summaries = re.findall(rf"^{_PREFIX} ({word} SUMMARY: \d.*)", text, re.MULTILINE)
        for record in records:
            if _PLANTED in record:
                break
            if not re.match(r"COMPUTE-SANITIZER$|\w+ SUMMARY: ", record.splitlines()[0]):
                raise NoEvidenceError(f"it reports: {record.splitlines()[0].rstrip('.')}")
        if not summaries:
            raise NoEvidenceError("it gave no summary, so it may have checked nothing")
        if _PLANTED not in text or not re.search(r"[1-9]", "".join(summaries)):
            raise NoEvidenceError("it missed the planted fault, so it did not watch the worker")
        return "; ".join(summaries)
