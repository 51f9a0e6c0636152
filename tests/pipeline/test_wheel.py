"""A wheel of what is staged, GPU targets included, installed in a clean environment."""

import sys
import zipfile

import pytest

from installed import Environment
from kernelproof.prebuilt.find import PREFIXES, staged_targets
from needs import need
from programs import ROOT, kernelproof


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    kernelproof("build", "--wheel", folder, cwd=ROOT)
    (wheel,) = folder.iterdir()
    return wheel


@pytest.fixture(scope="module")
def user(wheel, tmp_path_factory):
    environment = Environment(sys.executable, tmp_path_factory.mktemp("user"))
    environment.install(wheel)
    return environment


def test_it_carries_the_staged_files_themselves(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = [name for name in archive.namelist() if name.startswith("kernelproof/staged/")]
        for name in packed:
            staged = ROOT / name.replace("kernelproof/staged", "prebuilt")
            assert archive.read(name) == staged.read_bytes()
    assert any("/cpu-" in name for name in packed)
    assert f"-cp3{sys.version_info.minor}-" in wheel.name


def test_the_library_computes(user):
    user.check_that_ops_computes()


def test_the_cpu_is_verified(user):
    rows = user.verify("cpu", "--only", "moe_compute_index", "--html", "report.html")
    assert all(str(user.folder) in row["replay"] for row in rows)


@pytest.mark.parametrize("backend", sorted(set(PREFIXES) - {"sim"}))
def test_every_back_end_runs_from_it(user, backend):
    need(staged_targets(backend, ROOT / "prebuilt"), f"the {backend} toolchain")
    said = user.kernelproof("doctor", "--backend", backend).stdout
    assert f"{user.folder}/venv" in said
    assert "is GREEN on" in said


def test_only_building_needs_a_checkout(user):
    assert "Run it in a checkout" in user.kernelproof("build", status=2).stderr
