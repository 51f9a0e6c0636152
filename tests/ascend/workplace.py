"""A fixture for every test that runs `kernelproof verify` in this process."""

import tempfile

import pytest


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """The current folder is the test's own, and so is the temporary one: tmp/ in it."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    for name in ("KERNELPROOF_ON", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
