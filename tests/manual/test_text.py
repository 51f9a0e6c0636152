"""The manual is short, and what it names exists."""

import contextlib
import fnmatch
import functools
import io
import re

import pytest

from kernelproof import cli
from kernelproof.builder import wheelhouse
from manual.pages import FENCE, PAGES, check_command, name_of, parse, prose
from programs import ROOT

MOST_WORDS = 13_300  # without what is generated, and the pages that have limits of their own
OWN_LIMITS = {
    ("docs/matching.md", "docs/reference-files.md"): 1_800,
    ("docs/models.md", "docs/checking-a-model.md", "docs/patching.md"): 2_100,
    ("docs/padding.md", "docs/padding-support.md"): 1_900,
    ("docs/ascend.md",): 1_200,
    ("docs/cpu.md",): 500,
    ("docs/gpu-figures.md",): 550,
    ("docs/hopper.md",): 650,
    ("docs/pytorch.md",): 650,
    ("docs/races.md",): 950,
}
GENERATED = re.compile("<!-- ([a-z ]+): begin -->.*<!-- \\1: end -->", re.DOTALL)
SOURCE_FOLDERS = (".ci", "cmake", "csrc", "docs", "examples", "python", "requirements", "tests")
each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def text_of(page):
    return prose(page.read_text("utf-8"))


def in_backticks(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text_of(page))]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]+`", "", text_of(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def sources():
    found = (
        path for folder in SOURCE_FOLDERS for path in [ROOT / folder, *ROOT.glob(f"{folder}/**/*")]
    )
    return [path for path in found if "__pycache__" not in path.parts]


@functools.cache
def code():
    files = [path for path in sources() if path.relative_to(ROOT).parts[0] in ("csrc", "python")]
    return "".join(path.read_text("utf-8") for path in files if path.is_file())


@functools.cache
def flags():
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        parse(cli.main, ["--help"])
        for command in re.findall(r"^    (\w+)", shown.getvalue(), re.MULTILINE):
            parse(cli.main, [command, "--help"])
        parse(wheelhouse.main, ["--help"])
    return set(re.findall(r"--[\w-]+", shown.getvalue()))


def test_the_manual_is_short():
    words = {
        name_of(page): len(GENERATED.sub("", page.read_text("utf-8")).split()) for page in PAGES
    }
    for pages, limit in OWN_LIMITS.items():
        assert sum(map(words.pop, pages)) <= limit, pages
    assert sum(words.values()) <= MOST_WORDS, words


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert {ROOT / path for path, _ in links(readme)} >= {*others, ROOT / "CHANGELOG.md"}


@each_page
def test_every_fence_is_one_that_the_tests_understand(page):
    assert "```" not in text_of(page)
    languages = {language for language, _, _ in FENCE.findall(page.read_text("utf-8"))}
    assert languages <= {"python", "sh", "cpp", "cuda", "text"}


@each_page
def test_links_resolve(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_paths_exist(page):
    """A path may start at any folder of the sources, and `<op>` stands for any name."""
    ignored = {line.strip("/") for line in (ROOT / ".gitignore").read_text().split()}
    folders = {path.name for path in sources() if path.is_dir()}
    for span in in_backticks(page):
        first = span.partition("/")[0]
        if not re.fullmatch(r"[\w.-]+/[\w./<>*-]*", span) or first in ignored:
            continue
        if first in folders or span.endswith(("/", ".py", ".h", ".cpp", ".cu", ".cmake")):
            pattern = "*/" + re.sub(r"<\w+>", "*", span).rstrip("/")
            assert fnmatch.filter(map(str, sources()), pattern), span


@each_page
def test_commands_flags_and_variables_exist(page):
    for span in in_backticks(page):
        if re.match(r"(make|nox -s|python examples/)", span):
            check_command(span)
        elif span.startswith("kernelproof "):
            check_command(f"kernelproof {span.split()[1]} --help")
        if re.match(r"(kernelproof |replay |--)", span) and "=" not in span:
            assert set(re.findall(r"--[\w-]+", span)) <= flags(), span
        for variable in re.findall(r"\b(?:KERNELPROOF|RADIANCE|ACL|ASCEND|COREX)_\w+", span):
            assert variable in code(), span
