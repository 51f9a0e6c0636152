import shutil

import pytest

from kernelproof.cli import main
from kernelproof.prebuilt.find import find_target


@pytest.fixture
def prebuilt(tmp_path):
    """A prebuilt folder with a copy of the staged CPU target, free to be damaged."""
    target = find_target("cpu")
    shutil.copytree(target.path, tmp_path / "prebuilt" / target.name)
    return tmp_path / "prebuilt"


@pytest.fixture
def target(prebuilt):
    return next(prebuilt.iterdir())


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `kernelproof` in this process, checks its exit status, and gives what it printed."""

    def run(*arguments, status, cwd=tmp_path):
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            actual = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert actual == status, printed.out + printed.err
        return printed

    return run
