"""The compiler that is chosen or installed must suit this host's driver and chip."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpu import mock_driver
from gpu.simulated import cuda_target
from kernelproof.prebuilt import gpus
from kernelproof.prebuilt.choose import fitting

# Runs a command on a host that has no toolkit in the usual folder, and whose pip is a mock.
BARE_HOST = """
import pathlib, sys
from kernelproof.builder.toolchains import cuda
from kernelproof.cli import main
from kernelproof.prebuilt import find

find._TOOLKITS = pathlib.Path("toolkits").absolute()
sys.path[:] = [each for each in sys.path if not any(pathlib.Path(each).glob("nvidia"))]
if sys.argv[1] != "plan":
    sys.exit(main(sys.argv[1:]))
for recipe in cuda.recipes(tuple(sys.argv[2:])):
    print(recipe.target, *recipe.defines["KP_GPU_FLAGS"].split(";"))
"""
INSTALLER = """
import pathlib, re, sys
words = " ".join(sys.argv)
folder = pathlib.Path(re.search(r"--(?:target|prefix) (\\S+)", words)[1])
[release] = set(re.findall(r"=(\\d+\\.\\d+)", words))
folder /= "nvidia/cu13" if "--target" in words else ""
for part in ("bin", "lib"):
    (folder / part).mkdir(parents=True)
(folder / f"lib/libcudart.so.{release[:2]}").touch()
(folder / "bin/nvcc").write_text(f"#!/bin/sh\\necho 'release {release}, V{release}.1'")
(folder / "bin/nvcc").chmod(0o755)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return mock_driver.install(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def host(tmp_path, driver):
    """Runs a command in an empty checkout, on a host with one GPU."""
    for folder in ("csrc/bindings", "python/kernelproof"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "pip.py").write_text(INSTALLER)
    mock_driver.script(tmp_path / "bin/micromamba", f'exec {sys.executable} pip.py "$@"')

    def run(*words, chip, cuda=13000, path=(), **variables):
        variables = {"MOCK_DEVICES": 1, "MOCK_ARCH": chip, "MOCK_DRIVER": cuda, **variables}
        variables |= {"LD_LIBRARY_PATH": driver, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        variables["PATH"] = ":".join(str(tmp_path / each / "bin") for each in (*path, ""))
        done = subprocess.run(
            [sys.executable, "-c", BARE_HOST, *words],
            cwd=tmp_path,
            env={name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout + done.stderr

    return run


def toolkit(folder, release):
    (folder / "lib64").mkdir(parents=True)
    (folder / f"lib64/libcudart.so.{release[:2]}").touch()
    return mock_driver.script(folder / "bin/nvcc", f"echo 'release {release}, V{release}.1'")


@pytest.mark.parametrize(
    ("chip", "cuda", "release"),
    [
        (90, 13000, "13.0"),
        (75, 13020, "13.0"),
        (80, 12020, "12.4"),
        (90, 12080, "12.4"),
        (90, 12090, "12.9"),
        (70, 13000, "12.9"),  # V100
        (70, 12040, "12.4"),
        (120, 12080, "12.9"),
    ],
)
def test_the_release_that_is_installed_runs_here(host, tmp_path, chip, cuda, release):
    toolkit(tmp_path / "old", "11.8")
    status, said = host("toolchain", "--backend", "cuda", chip=chip, cuda=cuda, path=["old"])
    assert (status, said.split()[-1]) == (0, f"{release}.1"), said
    arch = "90a" if chip == 90 else chip
    assert host("plan", chip=chip, cuda=cuda)[1].startswith(f"cuda-{release}-sm{arch} ")
    assert len(list((tmp_path / ".toolchains").iterdir())) == 1


def test_an_installed_nvcc_that_does_not_suit_is_no_reason_to_install_nothing(host, tmp_path):
    toolkit(tmp_path / "new", "13.0")
    flags = ("toolchain", "--backend", "cuda")
    assert host(*flags, chip=80, cuda=12040, path=["new"])[1].endswith(" 12.4.1\n")
    assert host(*flags, "--arch", "sm_70", chip=0, MOCK_DEVICES=0, path=["new"])[0] == 0


def test_a_driver_counts_though_no_device_is_visible(host):
    status, said = host("toolchain", "--backend", "cuda", chip=0, cuda=12040, MOCK_STATUS=100)
    assert (status, said.split()[-1]) == (0, "12.4.1"), said


@pytest.mark.parametrize(
    ("chip", "cuda", "cause"),
    [(80, 11080, "driver 525 or later"), (37, 12040, "no longer builds for sm_37")],
)
def test_nothing_is_installed_where_nothing_would_run(host, tmp_path, chip, cuda, cause):
    status, said = host("toolchain", "--backend", "cuda", chip=chip, cuda=cuda)
    assert status == 2 and cause in said, said
    assert not list(tmp_path.glob(".toolchains/*"))


def test_cuda_12_without_conda_or_with_one_that_fails(host, tmp_path):
    mock_driver.script(tmp_path / "bin/micromamba", f'{sys.executable} pip.py "$@"; exit 1')
    status, said = host("toolchain", "--backend", "cuda", chip=70)
    assert status == 2 and "could not install CUDA 12.9" in said, said
    (tmp_path / "bin/micromamba").unlink()
    status, said = host("toolchain", "--backend", "cuda", chip=70)
    assert status == 2 and "Install micromamba" in said, said
    assert not list(tmp_path.glob(".toolchains/*"))


@pytest.mark.parametrize(
    ("chip", "cuda", "target"),
    [(90, 13000, "13.0-sm90a"), (90, 12040, "12.10-sm90a"), (70, 13000, "12.10-sm70")],
)
def test_the_first_nvcc_that_suits_is_chosen(host, tmp_path, chip, cuda, target):
    toolkit(tmp_path / "new", "13.0")
    for release in ("11.8", "12.4", "12.10"):
        toolkit(tmp_path / f"toolkits/cuda-{release}", release)
    assert host("plan", chip=chip, cuda=cuda, path=["new"])[1].startswith(f"cuda-{target} ")


@pytest.mark.parametrize(
    ("release", "chip", "cuda", "cause"),
    [
        ("13.0", 80, 12040, "needs driver 580 or later, and this host's is for CUDA 12.4"),
        ("13.0", 70, 13000, "no longer builds for sm_70"),
        ("12.4", 100, 13000, "sm_100 needs CUDA 12.8 or later"),
    ],
)
def test_an_nvcc_that_does_not_suit_is_named(host, tmp_path, release, chip, cuda, cause):
    nvcc = toolkit(tmp_path / "only", release)
    for variables in ({"path": ["only"]}, {"CUDACXX": nvcc}):
        status, said = host("build", "--backend", "cuda", chip=chip, cuda=cuda, **variables)
        assert status == 1 and cause in said and "nox -s toolchain" in said, said


def test_a_build_for_another_host_does_not_heed_this_driver(host, tmp_path):
    nvcc = toolkit(tmp_path / "new", "13.0")
    assert host("plan", "sm_90", chip=80, cuda=12040, path=["new"])[0] == 0
    assert host("plan", "sm_80", chip=80, cuda=12040, path=["new"])[0] == 1
    assert host("plan", "sm_80", chip=80, cuda=12040, CUDACXX=nvcc)[0] == 0


def corex(folder, version):
    mock_driver.script(folder / f"corex-{version}/bin/clang++", "echo clang version 18")
    (folder / f"corex-{version}/lib64").mkdir()
    (folder / f"corex-{version}/lib64/libcudart.so").touch()
    return folder / f"corex-{version}"


@pytest.mark.parametrize(
    ("name", "chip", "version", "flags", "arch"),
    [
        ("BI-V100", 70, "3.2.3", (), "ivcore10"),
        ("BI-V150", 71, "4.4.0", (), "ivcore11"),
        ("BI-V150", 71, "4.4.0", ("ivcore20",), "ivcore20"),
        ("of next year", 99, "5.0.0", ("ivcore40",), "ivcore40"),
    ],
)
def test_corex_builds_for_the_visible_chip_or_the_one_named(
    host, tmp_path, name, chip, version, flags, arch
):
    variables = {"COREX_ROOT": corex(tmp_path, version), "MOCK_NAME": f"Iluvatar {name}"}
    _, said = host("plan", *flags, chip=chip, cuda=10020, **variables)
    assert said.startswith(f"corex-{version}-{arch} --cuda-gpu-arch={arch} "), said
    assert ("-x ivcore" in said) == (version >= "4")


def test_corex_does_not_guess_at_a_chip(host, tmp_path):
    variables = {"COREX_ROOT": corex(tmp_path, "5.0.0"), "MOCK_NAME": "Iluvatar of next year"}
    status, said = host("build", "--backend", "cuda", chip=99, **variables)
    assert status == 1 and "Name it with --arch" in said, said


@pytest.mark.parametrize(
    ("device", "cuda", "chosen"),
    [
        ("sm_80", (13, 0), ["12.4 sm_80", "13.0 sm_80"]),
        ("sm_86", (12, 2), ["12.4 sm_80"]),
        ("sm_90", (12, 4), ["12.4 sm_80"]),
        ("sm_90", (12, 2), []),  # it would have to compile a later release's PTX
        ("sm_90", (13, 0), ["13.0 sm_90"]),
        ("ivcore11", None, ["4.4 ivcore11"]),
    ],
)
def test_a_device_gets_no_target_that_its_driver_cannot_run(device, cuda, chosen):
    names = ("12.4 sm_80", "13.0 sm_80", "13.0 sm_90", "4.4 ivcore10", "4.4 ivcore11")
    targets = [
        SimpleNamespace(name=n, manifest=SimpleNamespace(arch=n.split()[1], compiler=f"nvcc {n}"))
        for n in names
    ]
    assert [target.name for target in fitting(targets, gpus.Gpu("", device, cuda))] == chosen


def test_verify_names_a_driver_that_is_too_old_for_the_build(driver, tmp_path):
    done = mock_driver.kernelproof(
        *("verify", "--backend", "cuda", "--prebuilt", cuda_target().path, "--only", "/rms_norm/"),
        cwd=tmp_path,
        LD_LIBRARY_PATH=driver,
        MOCK_DEVICES=1,
        MOCK_ARCH=80,
        MOCK_DRIVER=11080,
    )
    assert done.returncode == 2
    assert "this host's is for CUDA 11.8" in done.stderr
