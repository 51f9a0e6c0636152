"""The `kernelproof` command.

Every module here is the subcommand of its name. It has a docstring, whose first line is its help,
`add_arguments(parser)`, and `run(args)`, which returns the exit status.
"""

import argparse
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kernelproof.errors import KernelproofError
from kernelproof.report.text import warn

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

INTERRUPTED = 130
PIPE_CLOSED = 141
_DEPENDENCIES = ("numpy", "ml_dtypes", "rich")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelproof", description="Build, stage and verify LLM inference kernels."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_"]

    # Import only the command that runs: each needs a different part of the package.
    for name in argv[:1] if argv and argv[0] in names else names:
        module = importlib.import_module(f"{__name__}.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv, name = sys.argv[1:] if argv is None else argv, "kernelproof"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a kernel's message may be in any script
    try:
        args = _parser(argv).parse_args(argv)
        name += f" {args.command}"
        return int(args.run(args))
    except ModuleNotFoundError as error:
        # Device hosts often run a bare checkout, or an install with --no-deps.
        if error.name not in _DEPENDENCIES:
            raise
        warn(f"kernelproof: this needs {error.name}. Run `pip install {error.name}`.")
        return KernelproofError.exit_status
    except KernelproofError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        warn(f"{name}: interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED


@contextmanager
def interrupted_once() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal act as Ctrl-C does, and only the first of them
    counts, so that the clean-up finishes. A signal that is ignored, as under nohup, stays so."""
    is_stopping = False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
