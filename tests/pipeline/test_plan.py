"""Which targets a build makes, on hosts with and without toolchains."""

import pytest

from kernelproof.builder import toolchains
from kernelproof.builder.build import Outcome, plan
from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.trees import source_files
from kernelproof.errors import BuildError
from programs import ROOT


@pytest.fixture
def cuda(monkeypatch):
    """Makes the CUDA toolchain raise this error, or work."""

    def behave(error=None):
        def recipes(archs):
            if error:
                raise error
            return [Recipe("cuda", arch, arch, "", companions=("sim",)) for arch in archs]

        monkeypatch.setattr(toolchains.toolchain("cuda"), "recipes", recipes)
        monkeypatch.setattr(toolchains, "names", lambda: ["cpu", "cuda", "sim"])

    return behave


def planned(backends=(), archs=()):
    return [(s.backend, s.status if isinstance(s, Outcome) else "") for s in plan(backends, archs)]


def test_a_missing_toolchain_fails_only_if_it_was_asked_for(cuda):
    cuda(MissingToolchainError("no nvcc"))
    assert planned() == [("cpu", ""), ("cuda", "SKIPPED")]
    assert planned(["cuda", "cpu"]) == [("cuda", "BUILD_FAIL"), ("cpu", "")]
    assert planned(archs=["sm_90"]) == [("cpu", ""), ("cuda", "BUILD_FAIL")]


def test_a_broken_toolchain_is_never_skipped(cuda):
    cuda(BuildError("nvcc is too old"))
    assert planned() == [("cpu", ""), ("cuda", "BUILD_FAIL")]


def test_one_target_an_architecture_and_the_simulator_once(cuda):
    cuda()
    steps = planned(["cuda", "cuda"], ["sm_80", "sm_90", "sm_80"])
    assert steps == [("cuda", ""), ("cuda", ""), ("sim", "")]


def test_every_source_counts_towards_some_targets_hash():
    hashed = {name for backend in toolchains.names() for name in source_files(ROOT, backend)}
    files = [path for folder in ("csrc", "cmake") for path in (ROOT / folder).rglob("[!.]*")]
    assert {str(path.relative_to(ROOT)) for path in files if path.is_file()} - hashed == set()
