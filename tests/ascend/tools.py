"""The staged stand-in, programs made from it, and runs of `kernelproof verify`."""

import json
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from kernelproof.cli import main
from kernelproof.prebuilt.find import staged_targets
from needs import need

ROOT = Path(__file__).parents[2]

# Twelve small cases that the six basic variables describe. Their KV_LEN tells them apart.
KEY_COUNTS = (1, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127)


def only(key_counts=KEY_COUNTS):
    return "--only", ",".join(f"attention/keys-{count}/" for count in key_counts), "--skip", "@"


def stand_in():
    targets = [target for target in staged_targets("npu") if target.manifest.arch == "standin"]
    return need(targets, "the staged ascend-standin")[0].path / "test_aclnn"


def script(folder, body, name="program"):
    """A user's own binary, in which `attend` runs the stand-in's test_aclnn."""
    path = folder / name
    path.write_text(f"#!/bin/sh\nattend() {{ {shlex.quote(str(stand_in()))}; }}\n{body}\n")
    path.chmod(0o755)
    return path


@dataclass
class Run:
    status: int
    rows: list
    out: str
    err: str

    def by_keys(self):
        rows = {int(row["name"].split("-")[1].split("/")[0]): row for row in self.rows}
        return dict(sorted(rows.items()))

    @property
    def statuses(self):
        return {row["status"] for row in self.rows}


def verify(capsys, *flags):
    """In the current folder, which the fixture `workplace` makes a temporary one."""
    report = Path("report.json")
    report.unlink(missing_ok=True)
    try:
        status = main(["verify", "--no-build", "--json", str(report), *map(str, flags)])
    except SystemExit as leaving:
        status = leaving.code
    rows = json.loads(report.read_text()) if report.exists() else []
    return Run(status, rows, *capsys.readouterr())


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def copy_of_checkout(folder):
    for name in ("cmake", "csrc", "python", "requirements"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, folder)
    return folder
