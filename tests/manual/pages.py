"""The manual's pages, and what a reader does with their code blocks.

A page is followed from top to bottom, in an empty folder that has the checkout's `prebuilt/`:

- A block whose first line is a comment with a file's name is saved as that file. If the name is a
  path in the checkout, the block is an excerpt of that file instead.
- Other `python` blocks run, and share their variables.
- Each line of an `sh` block runs, and must exit with 0, or do as its comment says:
  `# exits 1 with DRIFT`.

`no-run` after the language marks a block that needs a device, a download, minutes or a file that
the page does not show. `make`, `nox` and whatever else would change the checkout never run.
"""

import argparse
import functools
import os
import re
import shlex
import sys
from dataclasses import dataclass
from unittest import mock

from kernelproof import cli
from kernelproof.builder import wheelhouse
from programs import ROOT, run
from sim.tools import link_flags, nvcc

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)( no-run)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_CHANGES_THE_CHECKOUT = re.compile(
    r"(make|nox|pip|source|\.|kernelproof (build|toolchain|hardware))( |$)"
)
_COMMAND_OF_SESSION = {"verify-tp": "pad", "soak": "verify"}


@dataclass(frozen=True)
class Block:
    language: str
    runs: bool
    text: str

    @property
    def file_name(self):
        named = re.match(r"(?:#|//) ([\w./]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [line for line in lines if shlex.split(line, comments=True)]


def blocks(text):
    return [Block(language, not marked, code) for language, marked, code in FENCE.findall(text)]


def prose(text):
    return FENCE.sub("", text)


def follow(text, folder):
    """Does what the page shows, in the current folder, and gives its Python variables."""
    (folder / "prebuilt").symlink_to(ROOT / "prebuilt")
    variables = {"__name__": "__main__"}
    for block in blocks(text):
        if block.file_name and (ROOT / block.file_name).exists():
            _check_excerpt(block)
            continue
        code = block.language == "python" and compile(block.text, "<the page>", "exec")
        if block.file_name:
            (folder / block.file_name).write_text(block.text, "utf-8")
        elif code and block.runs:
            exec(code, variables)
        for line in block.commands:
            if block.runs and not _CHANGES_THE_CHECKOUT.match(line):
                _run(line, folder)
            else:
                check_command(line)
    return variables


def _check_excerpt(block):
    source = (line.strip() for line in (ROOT / block.file_name).read_text("utf-8").splitlines())
    for line in map(str.strip, block.text.splitlines()[1:]):
        is_gap = line.lstrip("#/ ") in ("", "...", "…")
        assert is_gap or line in source, f"{block.file_name} has no line {line!r} there"


def _run(line, folder):
    promise = re.search(r"# exits (\d) with (\S+)", line)
    status, said = promise.groups() if promise else (0, "")
    variables = {"KERNELPROOF_PREBUILT": ROOT / "prebuilt"}  # so that nothing is rebuilt
    if line.startswith("nvcc "):
        line = shlex.quote(nvcc()) + line.removeprefix("nvcc")
        variables["NVCC_APPEND_FLAGS"] = " ".join(link_flags())
    done = run("bash", "-c", line, status=int(status), cwd=folder, **variables)
    assert said in done.stdout + done.stderr, done


def check_command(line):
    """Our own commands must parse, and the sessions, targets and scripts must exist."""
    words = shlex.split(line, comments=True)
    while words and re.match(r"\w+=", words[0]):
        words.pop(0)
    match words:
        case ["kernelproof", *flags] | ["python", "-m", "kernelproof", *flags]:
            parse(cli.main, flags)
        case ["nox", "-s", *rest]:
            cut = rest.index("--") if "--" in rest else len(rest)
            assert set(rest[:cut]) <= _sessions(), line
            if flags := rest[cut + 1 :]:
                _check_session_flags(rest[0], flags)
        case ["make", *rest]:
            makefile = (ROOT / "Makefile").read_text()
            for name, is_variable, value in (word.partition("=") for word in rest):
                assert (f"$({name})" if is_variable else f"\n{name}:") in makefile, line
                if name == "FLAGS":
                    parse(cli.main, ["hardware", *shlex.split(value)])
        case ["python", script, *_] if script.endswith(".py") and os.sep in script:
            assert (ROOT / script).is_file(), line


def _check_session_flags(session, flags):
    if session == "wheelhouse":
        parse(wheelhouse.main, flags)
    elif session != "tests":
        parse(cli.main, [_COMMAND_OF_SESSION.get(session, session.partition("-")[0]), *flags])


@functools.cache
def _sessions():
    listed = run(sys.executable, "-m", "nox", "--list", cwd=ROOT).stdout
    return set(re.findall(r"^[*-] (\S+)", listed, re.MULTILINE))


class _ParsedError(BaseException):
    pass


def parse(main, flags):
    """Stops the program as soon as its parser has accepted the flags."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *arguments):
        parse_args(parser, *arguments)
        raise _ParsedError

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "argv", ["kernelproof", *flags]),
    ):
        try:
            main()
        except _ParsedError:
            return
        except SystemExit as stop:
            assert not stop.code, f"the parser refuses {shlex.join(flags)}"  # 0 after --help


def name_of(page):
    return str(page.relative_to(ROOT))
