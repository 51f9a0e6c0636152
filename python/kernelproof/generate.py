"""Renews what is written from the catalog: the type stubs of `ops`, and the manual's entries.

`nox -s generate` runs it in a checkout whose CPU back end is built.
"""

import inspect
from pathlib import Path

from kernelproof.catalog import signatures
from kernelproof.files import write_whole
from kernelproof.prebuilt.find import find_targets
from kernelproof.specs.signature import without_annotations

_BEGIN, _END = "<!-- generated: begin -->", "<!-- generated: end -->"


def _stubs() -> str:
    lines = sorted(f"from {s.__module__} import {op} as {op}\n" for op, s in signatures().items())
    return "# Written by `nox -s generate`.\n" + "".join(lines)


def _entries() -> str:
    files = find_targets("cpu")[0].manifest.ops
    by_module: dict[str, str] = {}
    for op, signature in signatures().items():
        module = files[op].removesuffix(".so") if op in files else "Not on the CPU"
        entry = f"`{op}{without_annotations(signature)}`\\\n{inspect.getdoc(signature)}\n\n"
        by_module[module] = by_module.get(module, f"### {module}\n\n") + entry
    return "".join(text for _, text in sorted(by_module.items()))


def generated(root: Path) -> dict[Path, str]:
    """What each file should hold."""
    manual = root / "docs/ops.md"
    before, _, rest = manual.read_text("utf-8").partition(_BEGIN)
    page = f"{before}{_BEGIN}\n\n{_entries()}{rest[rest.index(_END) :]}"
    return {root / "python/kernelproof/catalog/stubs.pyi": _stubs(), manual: page}


if __name__ == "__main__":
    for path, text in generated(Path()).items():
        write_whole(path, text)
