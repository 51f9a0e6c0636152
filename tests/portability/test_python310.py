"""`pip install git+file://…` on the oldest Python and numpy that the package claims."""

import sys
from pathlib import Path

import pytest

from installed import Environment
from portability.hosts import installed_by_ci, verify_sample
from programs import kernelproof, run
from sim.tools import ptx_kernel

IMPORT_ALL = """
import importlib, pkgutil, kernelproof
for found in pkgutil.walk_packages(kernelproof.__path__, "kernelproof."):
    try:
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
    except ModuleNotFoundError as error:
        assert error.name in ("torch", "ray", "pytest", "packaging"), error
print("all imported")
"""


@pytest.fixture(scope="module")
def repository(checkout):
    """One commit with its files."""
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *settings, *step, cwd=checkout)
    return checkout


@pytest.fixture(scope="module")
def user(repository, tmp_path_factory):
    python = installed_by_ci("python3.10").resolve()
    environment = Environment(python, tmp_path_factory.mktemp("python310"))
    # Other tests cover the vector code, which takes most of the time to compile.
    lean = "-DKP_CPU_ISAS= -DCMAKE_CXX_FLAGS_RELEASE=-O1"
    oldest = ("numpy==1.22.*", "ml_dtypes==0.2.*", "rich==12.*")
    environment.install(f"git+file://{repository}", *oldest, CMAKE_ARGS=lean)
    return environment


@pytest.fixture(scope="module")
def target(user):
    return next(user.folder.glob("venv/lib/python3.10/site-packages/kernelproof/staged/cpu-*"))


def test_every_module_imports(user):
    """On the simulator, whose guest calls into it."""
    done = user.kernelproof("sim", "--", user.python, "-c", IMPORT_ALL, status=2)  # no kernel ran
    assert done.stdout == "all imported\n"


def test_the_library_computes(user):
    user.check_that_ops_computes()


def test_the_command_verifies(user):
    user.verify("cpu", "--only", "moe_compute_index", "--html", "r.html", "--junit", "r.xml")


def test_the_simulator_comes_with_it(user):
    kernel = ptx_kernel(".reg .b64 a; ld.param.u64 a, [out]; st.u32 [a], 7;", ".param .u64 out")
    launch = f"sim.launch({kernel!r}, 'k', 1, 1, out := np.zeros(1, 'i4')); assert out == 7"
    user.run(user.python, "-c", f"import numpy as np; from kernelproof import sim; {launch}")


def test_every_op_is_right(user, repository, target):
    ran = verify_sample([user.python], target, 60, 20_000, root=repository, PYTHONPATH=None)
    assert ran[1] == "baseline"


def test_older_torch(user):
    user.run(user.python, Path(__file__).with_name("older_torch.py"))


def test_padding(user):
    user.kernelproof("pad", "--self-check", "--tp", "3")


def test_another_python_refuses_this_build(target, tmp_path):
    if sys.version_info[:2] == (3, 10):
        pytest.skip("this is Python 3.10 too")
    said = kernelproof("verify", "--prebuilt", target, status=2, cwd=tmp_path).stderr
    assert "was built for another Python: cpython-310" in said
