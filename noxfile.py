"""The pipeline. Each session runs in nox's own interpreter, and installs only what that lacks."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import nox
from packaging.requirements import Requirement

nox.options.default_venv_backend = "none"
nox.options.sessions = ["build", "verify"]

ROOT = Path(__file__).parent
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "python"), os.getenv("PYTHONPATH")])),
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.getenv("PATH", os.defpath)]),
}
RUNTIME = ["numpy", "ml_dtypes", "rich"]
KEPT = ("numpy", "torch")
CXX_SUFFIXES = (".h", ".cpp", ".cu", ".cuh", ".hip")
IN_PARALLEL = (
    f"-n{min(len(os.sched_getaffinity(0)) + 1, 8)}",  # one to spare, as many tests wait
    *("--dist=loadfile", "--no-loadscope-reorder"),  # a file's tests share its builds
    "--durations=20",
)


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _listed(group: str) -> list[str]:
    lines = (ROOT / f"requirements/{group}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _is_met(line: str) -> bool:
    requirement = Requirement(line)
    found = _version(requirement.name)
    if found is None:
        return bool(requirement.marker and not requirement.marker.evaluate())
    return requirement.name in KEPT or requirement.specifier.contains(found, prereleases=True)


def _need(session: nox.Session, requirements: list[str]) -> None:
    """Installs those that are not met. The user's torch and numpy stay as they are."""
    unmet = [line for line in dict.fromkeys(requirements) if not _is_met(line)]
    # torch goes first and alone: its CUDA builds pin a triton, and the tests need their own.
    torch = [line for line in unmet if Requirement(line).name == "torch"]
    for batch in filter(None, [torch, [line for line in unmet if line not in torch]]):
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
            constraints.writelines(f"{name}=={_version(name)}\n" for name in KEPT if _version(name))
            constraints.flush()
            pip = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check")
            _python(session, *pip, "--constraint", constraints.name, *batch)


def _need_build_tools(session: nox.Session) -> None:
    programs = [p for p in ("cmake", "ninja") if not shutil.which(p, path=ENVIRONMENT["PATH"])]
    if programs == ["ninja"] and shutil.which("make"):
        programs = []
    _need(session, [*_listed("build"), *programs])


def _program(name: str) -> str:
    """nox itself would look on PATH alone, and this environment need not be activated."""
    return shutil.which(name, path=ENVIRONMENT["PATH"]) or name


def _python(session: nox.Session, *arguments: str, **variables: str) -> None:
    session.run(sys.executable, *arguments, env=ENVIRONMENT | variables, external=True)


def _kernelproof(session: nox.Session, *arguments: str) -> None:
    command = [sys.executable, "-m", "kernelproof", *arguments, *session.posargs]
    # Paths among the flags are relative to where the user stands.
    done = subprocess.run(
        command, cwd=session.invoked_from, env={**os.environ, **ENVIRONMENT}, check=False
    )
    if done.returncode:  # nox would fold it into 1
        session.error(f"kernelproof {arguments[0]} exited with status {done.returncode}")


@nox.session
def build(session: nox.Session) -> None:
    """Build every back end whose toolchain is here, and stage it in prebuilt/."""
    _need_build_tools(session)
    _kernelproof(session, "build")


@nox.session
def verify(session: nox.Session) -> None:
    """Verify every staged back end."""
    if "--build" in session.posargs:
        _need_build_tools(session)
    _need(session, ["numpy", "ml_dtypes"])
    _kernelproof(session, "verify")


def _add_verify_session(backend: str, requirements: list[str]) -> None:
    def run(session: nox.Session) -> None:
        _need(session, requirements)
        _kernelproof(session, "verify", "--backend", backend)

    run.__doc__ = f"Verify the staged {backend} back end."
    nox.session(name=f"verify-{backend}")(run)


_add_verify_session("cpu", ["numpy", "ml_dtypes"])
for _backend in ("cuda", "hip", "npu"):
    _add_verify_session(_backend, ["numpy"])


@nox.session(name="verify-tp")
def verify_tp(session: nox.Session) -> None:
    """Prove tensor-parallel padding on small models, and check MODELS, SNAP and DRAFTER."""
    _need(session, RUNTIME)
    _kernelproof(session, "pad", "--self-check")


@nox.session
def bench(session: nox.Session) -> None:
    """Time the staged kernels against this machine's limits."""
    _need(session, RUNTIME)
    _kernelproof(session, "bench")


@nox.session
def toolchain(session: nox.Session) -> None:
    """Install a GPU compiler that this host lacks, in .toolchains/."""
    _kernelproof(session, "toolchain")


@nox.session
def wheelhouse(session: nox.Session) -> None:
    """Download the wheels that `make WHEELHOUSE=DIR` needs on a host with no network."""
    runtime = nox.project.load_toml(ROOT / "pyproject.toml")["project"]["dependencies"]
    lines = (*_listed("venv"), *runtime, *_listed("build"), "cmake", "ninja")
    wanted = [f"--with={line}" for line in lines]
    with session.chdir(session.invoked_from):
        _python(session, "-m", "kernelproof.builder.wheelhouse", *wanted, *session.posargs)


@nox.session
def generate(session: nox.Session) -> None:
    """Renew the ops' type stubs and their entries in the manual, from the catalog."""
    _python(session, "-m", "kernelproof.generate")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, import-linter and clang-format."""
    _need(session, [*RUNTIME, *_listed("build"), *_listed("lint")])
    folders = (ROOT / name for name in ("csrc", "tests", "examples"))
    sources = [path for folder in folders for path in folder.rglob("*")]
    cxx = sorted(str(path.relative_to(ROOT)) for path in sources if path.suffix in CXX_SUFFIXES)
    _python(session, "-m", "ruff", "check")
    _python(session, "-m", "ruff", "format", "--check")
    _python(session, "-m", "mypy")
    session.run(_program("lint-imports"), "--no-cache", env=ENVIRONMENT, external=True, silent=True)
    session.log("clang-format --dry-run --Werror")
    session.run(_program("clang-format"), "-n", "--Werror", *cxx, external=True, log=False)


def _pytest(session: nox.Session, *arguments: str) -> None:
    _need(session, [*RUNTIME, *_listed("build"), *_listed("test")])
    # The workers share the cores, so one's idle threads must not spin.
    no_spin = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    _python(session, "-m", "pytest", *arguments, **no_spin)


@nox.session
def tests(session: nox.Session) -> None:
    """Run pytest on what is staged."""
    _pytest(session, *(session.posargs or IN_PARALLEL))


@nox.session
def soak(session: nox.Session) -> None:
    """Run the long sweeps: the tests marked `soak`, more seeds, and the full suite."""
    _need_build_tools(session)
    run = ("-m", "kernelproof")
    _python(session, *run, "build")
    if any(ROOT.glob("prebuilt/rocm-*")):
        _python(session, *run, "build", "--backend", "hip", "--arch", "gfx942,gfx950")
    _pytest(session, "-m", "soak", *IN_PARALLEL)
    seeds = ("--seed", "1", "--seeds", "3")  # the tests have seed 0
    _python(session, *run, "mutants", *seeds, "--json", "reports/soak-mutants.json")
    verify = (*run, "verify", "--no-build", *session.posargs)
    for seed in range(1, 4):
        _python(session, *verify, "--seed", str(seed), "--json", f"reports/soak-{seed}.json")
    _python(session, *verify, "--suite", "full", "--json", "reports/soak-full.json")
