import ctypes
import functools
import os
import shutil
from types import SimpleNamespace

import pytest

from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_target
from kernelproof.prebuilt.target import load_module

ISA = "KERNELPROOF_CPU_ISA"

# On a few small graphs, inductor's probes, precompiled headers and workers only cost time.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


@pytest.fixture(scope="session")
def target():
    return find_target("cpu")


def functions_in(folder, target):
    modules = {name: load_module(folder / name) for name in set(target.manifest.ops.values())}
    ops = {op: getattr(modules[name], op) for op, name in target.manifest.ops.items()}
    return SimpleNamespace(variant=modules["xllm_norm.so"].__variant__, **ops)


@pytest.fixture(scope="session")
def ops(target):
    return functions_in(target.path, target)


@pytest.fixture(scope="session")
def ops_for(target, tmp_path_factory):
    """A module chooses its instruction set once, so each choice needs a copy of the files."""

    @functools.cache
    def load(isa):
        folder = shutil.copytree(target.path, tmp_path_factory.mktemp(isa), dirs_exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(ISA, isa)
            return functions_in(folder, target)

    return load


@pytest.fixture(scope="session")
def each_isa(ops_for):
    """The ops in every instruction set that this build has and this host runs."""
    with pytest.raises(BuildError, match=f"{ISA} is 'z80', but .* offer only: ") as refusal:
        ops_for("z80")
    names = str(refusal.value).rpartition(": ")[2].split(", ")
    loaded = [ops_for(name) for name in names]
    assert [each.variant for each in loaded] == names
    return loaded


@pytest.fixture
def set_threads(target):
    openmp = ctypes.CDLL(str(target.path / "liblimits.so"))
    before = openmp.kp_threads()
    yield openmp.kp_set_threads
    openmp.kp_set_threads(before)
