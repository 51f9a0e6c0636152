"""Runs `verify --reference` without workers, each of which would import torch again."""

import sys

import pytest

from kernelproof.verify import pipeline, shrink
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.trial.rows import answer
from verifier.tools import CommandLine


class WorkerInThisProcess:
    losses, cannot_open, host, device, memory = 0, None, "", "here", 1 << 40

    def __init__(self, subject, index, options):
        self.subject, self.options, self.impl = subject, options, None

    def answer(self, case):
        self.impl = self.impl or self.subject.open(0)
        return answer(spec_of(case), case, self.subject, self.impl, self.options)

    def close(self):
        pass


@pytest.fixture
def with_workers(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return CommandLine(capsys)


@pytest.fixture
def cli(with_workers, monkeypatch):
    def finishing(plan, task, cases):
        worker = WorkerInThisProcess(task.subject, 0, task.options)
        yield from map(worker.answer, cases)

    monkeypatch.setattr(pipeline, "_finishing", finishing)
    monkeypatch.setattr(shrink, "LocalWorker", WorkerInThisProcess)
    return with_workers


def statuses(run):
    """By the label in each case's name."""
    return {row["name"].split("/")[1]: row["status"] for row in run.rows}


def assert_refused(run, said):
    assert (run.status, said in run.err, "Traceback" in run.err) == (2, True, False), run
