"""The manual's examples work. pages.py says how a page is followed.

verifier/test_your_kernels.py runs the files that your-kernels.md shows.
"""

import pytest

from manual.pages import PAGES, follow, name_of


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_can_be_followed(page, tmp_path):
    follow(page.read_text("utf-8"), tmp_path)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "assert 1 + 1 == 3"),
        ("python", "# python/kernelproof/ops.py\nno_such_line = 1"),
        ("sh", "kernelproof list --only no_such_op"),
        ("sh", "echo DRIFT  # exits 1 with DRIFT"),
        ("sh", "false  # exits 1 with DRIFT"),
        ("sh no-run", "kernelproof verify --no-such-flag"),
        ("sh", "nox -s no-such-session"),
        ("sh", "nox -s verify-cpu -- --suite no-such-suite"),
        ("sh", "nox -s wheelhouse -- --no-such-flag"),
        ("sh", "make no-such-target"),
        ("sh", "make hardware FLAGS=--no-such-flag"),
        ("sh no-run", "python examples/no_such_script.py"),
    ],
)
def test_a_wrong_example_fails(language, code, tmp_path):
    with pytest.raises(AssertionError):
        follow(f"```{language}\n{code}\n```\n", tmp_path)
