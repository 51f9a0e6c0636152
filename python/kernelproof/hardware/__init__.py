"""All that a host with a GPU or an NPU can show, step by step.

Each step is a command of its own, as compute-sanitizer must start the one that it watches.
"""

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
from kernelproof.builder.build import Say, build_all, require_checkout
from kernelproof.builder.toolchains import Recipe
from kernelproof.errors import BuildError, DeviceError, UsageError
from kernelproof.files import check_writable
from kernelproof.hardware import sanitizer
from kernelproof.hardware.library import compile_library
from kernelproof.impls import npu
from kernelproof.prebuilt.choose import fitting, none_fits, runs_on
from kernelproof.prebuilt.gpus import survey
from kernelproof.prebuilt.target import Target
from kernelproof.row import DECLINED
from kernelproof.verify.select import Selection, select

OPTIONAL = ("torch", "sanitizer", *sanitizer.TOOLS, "bench")
# The tools slow a call many times, so they get a few hundred small cases, of every op.
SANITIZED = Selection(
    only=("settings", "alignment", "indices", "masks", "splits", "head-sizes"),
    skip=("offsets", "grid", "long-keys", "longest-keys", "combinations"),
)

Outcome = tuple[int, str]  # the exit status, and what the summary says


@dataclass(frozen=True)
class Session:
    out: Path
    backend: str | None = None
    arch: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[], Outcome]
    words: tuple[str, ...] = ()  # those of --without that leave it out
    absence: Callable[[], str] = str  # why it cannot run here


def run_steps(session: Session, say: Say) -> dict[str, Outcome]:
    """Builds first. Returns each step's outcome, by its name."""
    for word in session.without:
        if word not in OPTIONAL:
            raise UsageError(f"--without {word!r} is none of {', '.join(OPTIONAL)}")
    backend, root = _backend_with_device(session.backend, session.arch), require_checkout()
    check_writable(session.out / "verify.json")
    archs = ("cann",) if backend == "npu" else tuple(dict.fromkeys(session.arch))
    if any(each.status == "BUILD_FAIL" for each in build_all([backend], archs, None, say)):
        raise BuildError(f"the {backend} back end did not build")
    recipes = toolchains.toolchain(backend).recipes(archs)
    targets = [Target.at(root / "prebuilt" / recipe.target) for recipe in recipes]
    devices = [_devices_for(target, targets) for target in targets]

    outcomes: dict[str, Outcome] = {}
    with tempfile.TemporaryDirectory(prefix="kernelproof-") as scratch:
        for recipe, target, own in zip(recipes, targets, devices, strict=True):
            part = target.name if len(targets) > 1 else ""
            out = session.out.absolute() / part
            out.mkdir(parents=True, exist_ok=True)
            library = cache(partial(compile_library, recipe, Path(scratch)))
            for step in _steps(recipe, target, own, out, ",".join(session.only), library):
                name = f"{part} {step.name}".strip()
                outcomes[name] = _take(step, name, session.without, say)
    return outcomes


def _backend_with_device(named: str | None, archs: tuple[str, ...]) -> str:
    if named == "npu" or (not named and npu.sign_of_npu()):
        if set(archs) - {"cann"}:
            raise UsageError("an NPU runs only the architecture 'cann'")
        if not npu.visible_devices():
            raise DeviceError("there is no NPU")
        return "npu"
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


def _devices_for(target: Target, targets: list[Target]) -> list[int]:
    """Those that would choose it among the targets, or else any that can run it."""
    if target.manifest.backend == "npu":
        return list(range(len(npu.visible_devices())))
    gpus = survey(target.manifest.backend).gpus
    for among in (targets, [target]):
        if found := [index for index, gpu in enumerate(gpus) if target in fitting(among, gpu)]:
            return found
    raise none_fits([target], gpus[0])


def _take(step: Step, name: str, without: tuple[str, ...], say: Say) -> Outcome:
    if given := [word for word in step.words if word in without]:
        return 0, f"left out by --without {given[0]}"
    if absence := step.absence():
        return 1, f"NOT RUN, as {absence}. To leave it out, pass --without {step.words[0]}"
    say("")
    say(f"== {name}")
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
    library: Callable[[str], Path],
) -> Iterator[Step]:
    def command(name: str, report: str, cases: str, *flags: str) -> list[str]:
        chosen = ["--only", cases] if cases else []
        json = ["--json", str(out / f"{report}.json")]
        return [sys.executable, "-m", "kernelproof", name, *flags, *chosen, *json]

    staged = ("--backend", recipe.backend, "--prebuilt", str(target.path), "--on", "hardware")
    on_all, on_one = ("--devices", ",".join(map(str, devices))), ("--devices", str(devices[0]))
    yield Step("verify", partial(_call, command("verify", "verify", only, *staged, *on_all)))

    # CANN's operators have limits, and make none of our extra promises.
    is_npu = recipe.backend == "npu"
    held_to = ("--skip", DECLINED) if is_npu else ("--strict",)
    as_foreign = ("--impl", str(target.path), *held_to, *on_one)
    by_torch = command("verify", "torch", only or "settings", *as_foreign)
    absence_of_torch = partial(_torch_is_absent, "NPU" if is_npu else "GPU")
    yield Step("verify on torch tensors", partial(_call, by_torch), ("torch",), absence_of_torch)

    def sanitize(program: str, tool: str) -> Outcome:
        skipped = (term for term in SANITIZED.skip if not (only and term == "combinations"))
        flags = (*staged, *on_one, "--skip", ",".join((*skipped, "second-device")))
        a_case = select(Selection(only=("settings",)))[0].name
        trial = command("verify", f"{tool}-planted", a_case, *flags)
        cases = command("verify", tool, only or ",".join(SANITIZED.only), *flags)
        try:
            sanitizer.Sanitizer(program, tool, library("planted_faults")).check(trial, cases, out)
        except (sanitizer.NoEvidenceError, BuildError) as error:
            return 1, str(error)
        return 0, "it caught the planted fault, and found nothing else"

    if recipe.arch.startswith("sm_"):  # the other vendors have no such tool
        program = sanitizer.find(recipe) or ""
        absence = "" if program else "the CUDA toolkit's compute-sanitizer is not installed"
        for tool in sanitizer.TOOLS:
            name, words = f"compute-sanitizer {tool}", ("sanitizer", tool)
            yield Step(name, partial(sanitize, program, tool), words, lambda: absence)

    # torch.compile would take longer than all the rest.
    quickly = ("--dtype", "bf16", "--peers", "torch,vllm,flashinfer", "--seconds", "0.05")
    bench = command("bench", "bench", only, *staged, *on_one, *quickly)
    yield Step("bench", partial(_call, bench), ("bench",))

    def time_hopper() -> Outcome:
        try:
            arguments = library("gemm"), devices[0], out / "hopper.json"
        except BuildError as error:
            return 1, str(error)
        return _call([sys.executable, "-m", f"{__name__}.hopper", *map(str, arguments)])

    if recipe.arch == "sm_90a":
        yield Step(
            "the H100's kernels beside their peers",
            time_hopper,
            ("torch", "bench"),
            _torch_is_absent,
        )


def _call(command: list[str]) -> Outcome:
    status = subprocess.run(command, check=False).returncode
    known = 0 <= status <= DeviceError.exit_status
    return status if known else 1, f"status {status}" if status else ""


def _torch_is_absent(kind: str = "GPU") -> str:
    plugin, module = (", torch_npu", "npu") if kind == "NPU" else ("", "cuda")
    code = f"import sys, torch{plugin}; sys.exit(not torch.{module}.is_available())"
    ask = [sys.executable, "-c", code]
    if not importlib.util.find_spec("torch"):
        return "torch is not installed"
    is_blind = subprocess.run(ask, capture_output=True, check=False).returncode
    return f"the installed torch sees no {kind}" if is_blind else ""
