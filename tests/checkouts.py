"""Copies of the checkout, for the tests that compile the kernels with another toolchain."""

import shutil

from programs import ROOT, run

# Between them they use the vectors, reductions, shuffles and atomics that all ops share.
FEW_OPS = ("norm", "moe_index", "moe_topk")
BINDINGS = ROOT / "build/bindings/libbindings.a"  # they serve every compiler of kernels


def copy_checkout(folder, ops=None):
    """The working tree's files, with only these folders of csrc/ops if any are named."""
    listed = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout.split("\0")
    for name in (name for name in listed if (ROOT / name).is_file()):
        if not (ops and name.startswith("csrc/ops/") and name.split("/")[2] not in ops):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def is_whole(checkout):
    return all((checkout / "csrc/ops" / op.name).exists() for op in (ROOT / "csrc/ops").iterdir())
