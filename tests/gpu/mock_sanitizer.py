"""A compute-sanitizer that writes the simulator's findings in the real one's form.

It learns of a process's findings only if that ends in good order. MOCK_SANITIZER names a defect.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

KINDS = {
    "memcheck": ("out-of-bounds", "Invalid __global__ write of size 4 bytes"),
    "racecheck": ("shared-race", "Error: Race reported between Write access"),
    "synccheck": ("barrier-divergence", "Barrier error detected. Invalid arguments"),
}
INJECTED = """
import atexit, ctypes, os, sys

@atexit.register
def report():
    if control := sys.modules.get("kernelproof.sim.control"):
        with open(os.environ["MOCK_FINDINGS"], "a") as file:
            for finding in control.Control(ctypes.CDLL(None)).take_findings():
                print(finding.kind, finding.kernel, file=file)
"""


def main(words):
    options = {}
    while words[0].startswith("--"):
        name, _, options[name] = words.pop(0).partition("=")
    tool, log = options["--tool"], Path(options["--log-file"].replace("%%", "%"))
    defect, _, when = os.environ.get("MOCK_SANITIZER", "").partition(" ")
    if when == "later" and log.stem.endswith("planted"):
        defect = ""

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(INJECTED)
        (findings := Path(folder, "findings")).touch()
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "MOCK_FINDINGS": str(findings)}
        status = subprocess.run(words, env=environment, check=False).returncode
        found = [line.split(" ", 1) for line in findings.read_text().splitlines()]

    own_kind, heading = KINDS[tool]
    kernels = [kernel for kind, kernel in found if kind == own_kind and defect != "blind"]
    kernels = ["kp::gpu::norm"] * (defect == "finding") + kernels
    lines = ["COMPUTE-SANITIZER"]
    for kernel in kernels:
        lines += [heading, f"    at {kernel}+0x40", ""]
    count = len(kernels) + (defect == "unlisted")
    if tool == "racecheck":
        lines += [f"RACECHECK SUMMARY: {count} hazards displayed ({count} errors, 0 warnings)"]
    else:
        lines += [f"ERROR SUMMARY: {count} error{'s' * (count != 1)}"]
    if defect == "cut":
        lines.pop()
    if defect != "silent":
        log.write_text("".join(f"========= {line}\n" for line in lines))
    return status or 3 * (defect == "status")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
