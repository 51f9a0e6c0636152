"""Runs the command line in this process, and makes kernels and rows for it."""

import json
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

from kernelproof.cli import main
from kernelproof.row import Row, Status

# A right rms_norm on numpy arrays. `fault` is a statement that runs once `y` is computed.
NORM = """
import numpy as np
ARRAYS = "numpy"

def rms_norm(output, input, weight, eps=1e-6):
    x = input.astype(np.float32)
    y = x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + np.float32(eps))
    y *= weight.astype(np.float32)
    {fault}
    output[...] = y
"""
PLAIN = "rms_norm/plain/fp16"
ONLY_PLAIN = ("--only", f"/{PLAIN}", "--skip", "@")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


def norm_file(fault="pass", name="kernels.py"):
    return write(name, NORM.format(fault=fault))


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(Path("report.json").read_text())

    @property
    def row(self):
        [row] = self.rows
        return row


class CommandLine:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *words):
        status = main([str(word) for word in words])
        return Run(status, *self.capsys.readouterr())

    def verify(self, *words):
        return self("verify", *words, "--json", "report.json")

    def typed(self, command, *more):
        return self(*shlex.split(command)[1:], *more)


def row(name="op/a/fp16", status=Status.GREEN, target="cpu-x86_64", detail="", **extra):
    return Row(
        *(name.partition("/")[0], name, status, name.rpartition("/")[2], [2, 3]),
        detail=detail,
        extra={"target": target, **extra},
        backend=target.partition("-")[0],
        ran_on="simulator" if target.startswith("cuda") else "hardware",
        replay=f"kernelproof replay {shlex.quote(name)}",
    )
