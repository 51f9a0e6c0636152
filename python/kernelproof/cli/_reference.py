"""`--reference`, and the flags that go with it."""

import argparse
import re

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.specs.reference import Reference, Size

_FLOATS = ("fp32", "fp16", "bf16")
_NEED_IT = ("size", "precision", "workloads", "grad", "tf32", "accumulator", "traces")
_EXCLUDE_IT = ("spec", "model", "tp", "backend", "exe", "hsaco", "ray")


def add_flags(parser: argparse.ArgumentParser, with_traces: bool = False) -> None:
    add = parser.add_argument_group("a reference of your own").add_argument
    about = "a torch reference, a KernelBench problem or a FlashInfer-Bench definition"
    add("--reference", type=_arguments.path, metavar="FILE", help=about)
    about = "instead of the file's own sizes. A tuple is written AxB"
    add("--size", type=_sizes, action="extend", metavar="NAME=N,...", help=about)
    add("--precision", choices=_FLOATS, help="cast the float inputs and weights to this")
    add("--grad", action="store_true", help="judge the gradients too")
    add("--tf32", action="store_true", help="let matrix products round fp32 operands to TF32")
    add("--accumulator", choices=_FLOATS, help="let sums be kept in this (default: fp32)")
    about = "a definition's workloads (default: those in its data set)"
    add("--workloads", type=_arguments.path, metavar="F.jsonl", help=about)
    if with_traces:
        about = "time each workload that passes, and write FlashInfer-Bench traces"
        add("--traces", type=_arguments.path, metavar="F.jsonl", help=about)


def _sizes(text: str) -> list[tuple[str, Size]]:
    sizes: list[tuple[str, Size]] = []
    for word in _arguments.words(text):
        if not (found := re.fullmatch(r"(\w+) *= *([0-9]{1,18}(?:x[0-9]{1,18})*)", word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not NAME=N, such as batch_size=16")
        first, *rest = map(int, found[2].split("x"))
        sizes.append((found[1], (first, *rest) if rest else first))
    return sizes


def gather(args: argparse.Namespace) -> None:
    """Turns `args.reference` into the record of all these flags."""
    given = {name for name, value in vars(args).items() if value}
    if not args.reference:
        if stray := [name for name in _NEED_IT if name in given]:
            raise UsageError(f"--{stray[0]} needs --reference")
        return
    if stray := [name for name in _EXCLUDE_IT if name in given]:
        raise UsageError(f"--{stray[0]} does not go with --reference")
    if "impl" in args and not args.impl:
        raise UsageError("--reference needs --impl, the file with the kernel to judge")
    args.reference = Reference(
        args.reference.absolute(),
        tuple(dict(args.size or ()).items()),
        args.precision,
        args.workloads and args.workloads.absolute(),
        args.grad,
        args.tf32,
        args.accumulator,
        is_timed="traces" in given,
    )
