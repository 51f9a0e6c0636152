import json

import pytest

from kernelproof.cli import main
from pad.checkpoints import sample


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in ("MODELS", "SNAP", "DRAFTER", "RADIANCE_TP_PAD", "RADIANCE_TP_PAD_INTERMEDIATE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model(tmp_path):
    return sample(tmp_path / "model")


@pytest.fixture
def pad(capsys):
    """Run `kernelproof pad`, check its exit status, and give what it printed."""

    def run(*args, status=0):
        actual = main(["pad", *map(str, args)])
        printed = capsys.readouterr()
        assert actual == status, printed.out + printed.err
        return printed

    return run


@pytest.fixture
def refusal(pad):
    """The message with which a folder is refused."""
    return lambda folder, *args, tp=3: pad(folder, "--tp", tp, *args, status=2).err


@pytest.fixture
def planned(pad, tmp_path):
    """The plan that --json stores."""

    def run(folder, tp, *args):
        pad(folder, "--tp", tp, "--json", tmp_path / "plan.json", *args)
        return json.loads((tmp_path / "plan.json").read_text())

    return run
