"""Build for this host's GPU, then verify, sanitize and benchmark on it.

It installs nothing and needs no network. Exits with the worst status of its steps, and with 1 if
one could not run.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from kernelproof.builder import toolchains
from kernelproof.builder.recipe import Recipe
from kernelproof.cli import _arguments, _sanitizer
from kernelproof.cli._building import build_and_say, require_checkout
from kernelproof.errors import BuildError, DeviceError, UsageError
from kernelproof.files import check_writable
from kernelproof.prebuilt.choose import fitting, none_fits, runs_on
from kernelproof.prebuilt.gpus import survey
from kernelproof.prebuilt.target import Target
from kernelproof.report.text import printable

_OPTIONAL = ("torch", "sanitizer", *_sanitizer.TOOLS, "bench")
_SANITIZED_CASES = "settings,alignment,indices,masks,splits,ragged,head-sizes"

Outcome = tuple[int, str]  # the exit status, and what the summary says


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[], Outcome]
    words: tuple[str, ...] = ()  # those of --without that leave it out
    absence: Callable[[], str] = str  # why it cannot run here


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=("cuda", "hip"), help="default: the one that has a device")
    _arguments.add_archs(parser, "build and run these. Default: the visible devices'")
    add("--out", type=_arguments.path, default=Path("reports/hardware"), metavar="DIR")
    _arguments.add_list(parser, "--only", "run only the cases that match, in every step")
    _arguments.add_list(parser, "--without", f"steps to leave out, of {', '.join(_OPTIONAL)}")


def run(args: argparse.Namespace) -> int:
    for word in args.without:
        if word not in _OPTIONAL:
            raise UsageError(f"--without {word!r} is none of {', '.join(_OPTIONAL)}")
    backend, root = _backend_with_device(args.backend, args.arch), require_checkout()
    check_writable(args.out / "verify.json")
    recipes = _build(root, backend, args.arch)
    targets = [Target.at(root / "prebuilt" / recipe.target) for recipe in recipes]
    devices = [_devices_for(target, targets) for target in targets]

    outcomes: dict[str, Outcome] = {}
    with tempfile.TemporaryDirectory(prefix="kernelproof-") as scratch:
        for recipe, target, own in zip(recipes, targets, devices, strict=True):
            part = target.name if len(targets) > 1 else ""
            out = args.out.absolute() / part
            out.mkdir(parents=True, exist_ok=True)
            planted = cache(partial(_sanitizer.compile_planted, recipe, Path(scratch)))
            for step in _steps(recipe, target, own, out, ",".join(args.only), planted):
                name = f"{part} {step.name}".strip()
                outcomes[name] = _take(step, name, args.without)
    lines = [printable(f"{name}: {said}") for name, (_, said) in outcomes.items()]
    print("", *lines, f"Reports and logs: {args.out}", sep="\n")
    return max(status for status, _ in outcomes.values())


def _backend_with_device(named: str | None, archs: list[str]) -> str:
    backends = [named] if named else ["cuda", "hip"]
    for arch in archs:
        if not (own := [name for name in backends if toolchains.toolchain(name).builds_for(arch)]):
            raise UsageError(f"{arch!r} is not an architecture of {' or '.join(backends)}")
        backends = own
    for backend in backends:
        if gpus := survey(backend).gpus:
            for arch in archs:
                if not any(runs_on(arch, gpu) for gpu in gpus):
                    visible = ", ".join(dict.fromkeys(f"{g.name} ({g.arch})" for g in gpus))
                    raise DeviceError(f"no visible GPU runs code for {arch}: there is {visible}")
            return backend
    causes = "; ".join(f"{backend}: {survey(backend).cause}" for backend in backends)
    raise DeviceError(f"there is no GPU ({causes})")


def _build(root: Path, backend: str, archs: list[str]) -> list[Recipe]:
    outcomes = build_and_say(root, [backend], archs, root / "prebuilt")
    if any(outcome.status == "BUILD_FAIL" for outcome in outcomes):
        raise BuildError(f"the {backend} back end did not build")
    return toolchains.toolchain(backend).recipes(tuple(dict.fromkeys(archs)))


def _devices_for(target: Target, targets: list[Target]) -> list[int]:
    """Those that would choose it among the targets, or else any that can run it."""
    gpus = survey(target.manifest.backend).gpus
    for among in (targets, [target]):
        if found := [index for index, gpu in enumerate(gpus) if target in fitting(among, gpu)]:
            return found
    raise none_fits([target], gpus[0])


def _take(step: Step, name: str, without: list[str]) -> Outcome:
    if given := [word for word in step.words if word in without]:
        return 0, f"left out by --without {given[0]}"
    if absence := step.absence():
        return 1, f"NOT RUN, as {absence}. To leave it out, pass --without {step.words[0]}"
    print(f"\n== {name}", flush=True)
    start = time.monotonic()
    status, said = step.run()
    verdict = "FAILED" if status else "passed"
    return status, f"{verdict} in {time.monotonic() - start:.0f} s{said and ': '}{said}"


def _steps(
    recipe: Recipe,
    target: Target,
    devices: list[int],
    out: Path,
    only: str,
    planted: Callable[[], Path],
) -> Iterator[Step]:
    def command(name: str, report: str, cases: str, *flags: str) -> list[str]:
        chosen = ["--only", cases] if cases else []
        json = ["--json", str(out / f"{report}.json")]
        return [sys.executable, "-m", "kernelproof", name, *flags, *chosen, *json]

    staged = ("--backend", recipe.backend, "--prebuilt", str(target.path), "--on", "hardware")
    on_all, on_one = ("--devices", ",".join(map(str, devices))), ("--devices", str(devices[0]))
    yield Step("verify", partial(_call, command("verify", "verify", only, *staged, *on_all)))

    as_foreign = ("--impl", str(target.path), "--strict", *on_one)
    by_torch = command("verify", "torch", only or "settings", *as_foreign)
    yield Step("verify on torch tensors", partial(_call, by_torch), ("torch",), _torch_is_absent)

    def sanitize(program: str, tool: str) -> Outcome:
        flags = (*staged, *on_one, "--skip", "offsets,grid,second-device,long-keys,longest-keys")
        trial = command("verify", f"{tool}-planted", _a_case(), *flags)
        cases = command("verify", tool, only or _SANITIZED_CASES, *flags)
        try:
            _sanitizer.Sanitizer(program, tool, planted()).check(trial, cases, out)
        except (_sanitizer.NoEvidenceError, BuildError) as error:
            return 1, str(error)
        return 0, "it caught the planted fault, and found nothing else"

    if recipe.arch.startswith("sm_"):  # the other vendors have no such tool
        program = _sanitizer.find(recipe) or ""
        absence = "" if program else "the CUDA toolkit's compute-sanitizer is not installed"
        for tool in _sanitizer.TOOLS:
            name, words = f"compute-sanitizer {tool}", ("sanitizer", tool)
            yield Step(name, partial(sanitize, program, tool), words, lambda: absence)

    # torch.compile would take longer than all the rest.
    quickly = ("--dtype", "bf16", "--peers", "torch,vllm,flashinfer", "--seconds", "0.05")
    bench = command("bench", "bench", only, *staged, *on_one, *quickly)
    yield Step("bench", partial(_call, bench), ("bench",))


def _call(command: list[str]) -> Outcome:
    status = subprocess.run(command, check=False).returncode
    known = 0 <= status <= DeviceError.exit_status
    return status if known else 1, f"status {status}" if status else ""


@cache
def _a_case() -> str:
    from kernelproof.verify.select import Selection, every_case, select

    return select(every_case(), Selection(only=("settings",)))[0].name


def _torch_is_absent() -> str:
    ask = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    if not importlib.util.find_spec("torch"):
        return "torch is not installed"
    is_blind = subprocess.run(ask, capture_output=True, check=False).returncode
    return "the installed torch sees no GPU" if is_blind else ""
