"""Build for this host's GPU, then verify, sanitize and benchmark on it.

It installs nothing and needs no network. Exits with the worst status of its steps.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelproof.builder.toolchains import _nvcc
from kernelproof.cli import _arguments
from kernelproof.cli._building import build_and_say, require_checkout
from kernelproof.errors import BuildError, DeviceError
from kernelproof.prebuilt.gpus import survey

_SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
_SANITIZED_CASES = "settings,alignment,indices,masks,splits,ragged,head-sizes"


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    absence: str = ""  # why it cannot run here


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=("cuda", "hip"), help="default: the one that has a device")
    add("--out", type=_arguments.path, default=Path("reports/hardware"), metavar="DIR")
    _arguments.add_list(parser, "--only", "run only the cases that match, in every step")


def run(args: argparse.Namespace) -> int:
    backend, root = _backend_with_device(args.backend), require_checkout()
    outcomes = build_and_say(root, [backend], [], root / "prebuilt")
    if any(outcome.status == "BUILD_FAIL" for outcome in outcomes):
        raise BuildError(f"the {backend} back end did not build")
    target = root / "prebuilt" / outcomes[0].target  # of the oldest chip, if there are several
    args.out.mkdir(parents=True, exist_ok=True)

    summary, worst = [], 0
    for step in _steps(backend, target, args.out.absolute(), ",".join(args.only)):
        if step.absence:
            summary.append(f"{step.name}: SKIPPED, as {step.absence}")
            continue
        print(f"\n== {step.name}", flush=True)
        start = time.monotonic()
        status = subprocess.run(step.command, check=False).returncode
        verdict = f"FAILED with status {status}" if status else "passed"
        summary.append(f"{step.name}: {verdict} in {time.monotonic() - start:.0f} s")
        worst = max(worst, status if 0 <= status <= DeviceError.exit_status else 1)
    print("", *summary, f"Reports and logs: {args.out}", sep="\n")
    return worst


def _backend_with_device(named: str | None) -> str:
    causes = []
    for backend in [named] if named else ["cuda", "hip"]:
        if survey(backend).gpus:
            return backend
        causes.append(f"{backend}: {survey(backend).cause}")
    raise DeviceError(f"there is no GPU ({'; '.join(causes)})")


def _steps(backend: str, target: Path, out: Path, only: str) -> Iterator[Step]:
    def command(name: str, report: str, cases: str, *flags: str) -> list[str]:
        chosen = ["--only", only or cases] if only or cases else []
        json = ["--json", str(out / f"{report}.json")]
        return [sys.executable, "-m", "kernelproof", name, *flags, *chosen, *json]

    staged = ("--backend", backend, "--prebuilt", str(target), "--on", "hardware")
    yield Step("verify", command("verify", "verify", "", *staged))

    no_torch = "" if _torch_has_gpu() else "there is no torch that sees a GPU"
    by_torch = command("verify", "torch", "settings", "--impl", str(target))
    yield Step("verify on torch tensors", by_torch, no_torch)

    sanitizer = _find_sanitizer()
    for tool in _SANITIZER_TOOLS if backend == "cuda" else ():
        options = [f"--tool={tool}", "--target-processes=all", "--error-exitcode=1"]
        options += ["--require-cuda-init=no", "--launch-timeout=0", f"--log-file={out / tool}.log"]
        verify = command("verify", tool, _SANITIZED_CASES, *staged, "--skip", "offsets,grid")
        absence = "" if sanitizer else "there is no compute-sanitizer"
        yield Step(f"compute-sanitizer {tool}", [sanitizer or "", *options, *verify], absence)

    # torch.compile would take longer than all the rest.
    quickly = ("--dtype", "bf16", "--peers", "torch,vllm,flashinfer", "--seconds", "0.05")
    yield Step("bench", command("bench", "bench", "", *staged, *quickly))


def _torch_has_gpu() -> bool:
    ask = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return bool(importlib.util.find_spec("torch")) and not (
        subprocess.run([sys.executable, "-c", ask], capture_output=True, check=False).returncode
    )


def _find_sanitizer() -> str | None:
    folders = os.get_exec_path()
    folders += [str(Path(nvcc).resolve().parent) for nvcc in _nvcc.find_paths()]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
