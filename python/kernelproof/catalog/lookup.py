"""Finds an op's Spec: in this package, or in a user's own file."""

from functools import cache
from pathlib import Path

from kernelproof.catalog import all_specs
from kernelproof.errors import UsageError
from kernelproof.files import import_file
from kernelproof.specs.spec import Spec, specs_among


@cache
def specs_in(file: str) -> dict[str, Spec]:
    """With no file, our own."""
    if not file:
        return all_specs()
    if not Path(file).is_file():
        raise UsageError(f"--spec {file} is not a file")
    try:
        specs = {spec.op: spec for spec in specs_among(vars(import_file(Path(file))))}
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}") from error
    if not specs:
        raise UsageError(f"{file} defines no subclass of kernelproof.Spec that has an `op`")
    return specs
