"""Tells which form a reference's file has."""

from functools import cache
from os.path import isfile

from kernelproof.errors import UsageError
from kernelproof.matching.files.flashinfer.spec import FlashInfer
from kernelproof.matching.files.kernelbench import KernelBench
from kernelproof.matching.files.plain import Plain
from kernelproof.matching.files.source import bound_by, parsed
from kernelproof.matching.files.spec import FileSpec
from kernelproof.specs.reference import Reference


@cache
def spec_for(reference: Reference) -> FileSpec:
    file = reference.file
    if not isfile(file):
        raise UsageError(f"--reference {file} is not a file")
    if file.suffix == ".json":
        return FlashInfer(reference)
    if file.suffix != ".py":
        raise UsageError(f"--reference {file}: expected a .py file, or a definition's .json file")
    if reference.workloads:
        raise UsageError("--workloads needs a FlashInfer-Bench definition as the reference")
    try:
        names = bound_by(parsed(file))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}") from error
    is_problem = "reference" not in names and names & {"Model", "get_inputs"}
    return KernelBench(reference) if is_problem else Plain(reference)
