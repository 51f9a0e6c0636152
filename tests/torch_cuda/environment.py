"""Running things with torch's CUDA build, which has an environment of its own."""

import json
import os
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from needs import need
from programs import ROOT, run
from sim.tools import nvcc

HOME = ROOT / ".toolchains/torch-cuda"
INSIDE = Path(__file__).with_name("inside")


def python(*arguments, **options):
    """It finds kernelproof in the checkout. Compiled kernels stay in build/ for the next run."""
    need((HOME / "installed.txt").exists(), "torch's CUDA build (.ci/setup/40-torch-cuda.sh)")
    variables = {
        "PYTHONPATH": ROOT / "python",
        "PATH": os.pathsep.join([str(HOME / "bin"), str(Path(nvcc()).parent), os.environ["PATH"]]),
        "XDG_CACHE_HOME": ROOT / "build/cache",
        "KERNELPROOF_PREBUILT": ROOT / "prebuilt",
    }
    return run(HOME / "bin/python", *arguments, **variables | options)


def simulated(*arguments, flags=(), **options):
    return python("-m", "kernelproof", "sim", *flags, "--", "python", *arguments, **options)


class Session(NamedTuple):
    failures: dict[str, str]  # every test, with what it said if it failed
    report: dict  # the simulator's
    status: int


def session(name, folder, *selection, flags=()):
    """Runs a file of `inside` under pytest, on the simulator."""
    tests, report = folder / f"{name}.xml", folder / f"{name}.json"
    arguments = ("-m", "pytest", INSIDE / f"{name}.py", f"--junitxml={tests}", *selection)
    done = simulated(*arguments, flags=("--json", report, *flags), status=None)
    assert tests.exists(), done.stdout + done.stderr
    failures = {
        case.get("name"): "".join(part.text or part.tag for part in case)
        for case in ElementTree.parse(tests).iter("testcase")
    }
    return Session(failures, json.loads(report.read_text()), done.returncode)
