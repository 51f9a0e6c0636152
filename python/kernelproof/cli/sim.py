"""Run a CUDA, HIP or PyTorch program on the simulator, and report what its kernels did wrong.

For source lines, build with `nvcc -lineinfo -g` or `hipcc -g`. Exits 1 on a finding, 2 if the
program cannot be simulated or some of its work went unchecked, and otherwise as the program did.
"""

import argparse
import sys
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--counters", action="store_true", help="print the counters of each launch")
    add("--json", type=Path, metavar="F", help="save the findings and the counters")
    add("--devices", type=int, default=2, metavar="N", help="simulated devices (default 2)")
    add("--threads", type=int, metavar="N", help="host threads (default: every core)")
    about = "such as h100, sm_86 or mi300x (default: sm_80, or the chip that the code needs)"
    add("--chip", "--arch", metavar="NAME", help=about)
    about = "have Triton's autotuner take its first configuration that fits, not check them all"
    add("--first-config", action="store_true", help=about)
    add("--prebuilt", type=Path, metavar="DIR", help="where the simulator is staged")
    about = "pass a program that means some of its launches to be refused"
    add("--allow-refused", action="store_true", help=about)
    add("program", nargs=argparse.REMAINDER, metavar="-- PROGRAM [ARGUMENTS]")


def run(args: argparse.Namespace) -> int:
    # Imported here, so that `kernelproof --help` works without numpy.
    from kernelproof.sim.program import run_program
    from kernelproof.sim.verdict import Verdict

    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command:
        raise UsageError("name a program: kernelproof sim -- ./program")
    if not 0 <= args.devices <= 64 or (args.threads is not None and not 1 <= args.threads <= 1024):
        raise UsageError("--devices takes 0 to 64, and --threads 1 to 1024")
    if args.json:
        check_writable(args.json)
    outcome = run_program(
        command,
        args.devices,
        args.threads,
        args.prebuilt,
        args.chip,
        first_config=args.first_config,
    )
    verdict = Verdict(outcome, command[0], args.allow_refused)
    print(*verdict.lines(args.counters), sep="\n", file=sys.stderr)  # stdout is the program's
    if args.json:
        write_whole(args.json, verdict.as_json())
    return verdict.exit_status()
