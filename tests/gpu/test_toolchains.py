"""Finding nvcc and CoreX, and building the same source with CUDA 12 and along CoreX's path."""

import json
import os
import shlex
from pathlib import Path

import pytest

from checkouts import BINDINGS, is_whole
from gpu import mock_driver
from gpu.simulated import cuda_target
from kernelproof.builder.build import build
from kernelproof.builder.toolchains import MissingToolchainError, _nvcc, cuda
from kernelproof.impls.gpu import GpuModules
from kernelproof.prebuilt.target import Target
from kernelproof.verify.mutation.cuda import cuda_mutants, planted
from kernelproof.verify.pipeline import Plan, Task, verify
from kernelproof.verify.select import Selection, select
from needs import need

ROOT = Path(__file__).parents[2]
BROAD = ("tails", "nan", "ties", "head-sizes")


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    for name in ("CUDAFLAGS", "CUDAHOSTCXX", "COREX_ROOT"):
        monkeypatch.delenv(name, raising=False)
    if BINDINGS.exists():
        monkeypatch.setenv("CMAKE_ARGS", shlex.quote(f"-DKP_BINDINGS={BINDINGS}"))


def mock_nvcc(folder, release, monkeypatch):
    path = mock_driver.script(folder / "bin/nvcc", f"echo 'release {release}, V{release}.1'")
    (folder / "lib64").mkdir()
    (folder / f"lib64/libcudart.so.{release.split('.')[0]}").touch()
    monkeypatch.setenv("CUDACXX", str(path))


def flags_of(recipe):
    return recipe.defines["KP_GPU_FLAGS"].split(";")


@pytest.mark.parametrize(
    ("release", "flag"), [("12.1", "--no-compress"), ("12.8", "--compress-mode=none")]
)
def test_newer_chips_get_their_code_from_the_simulated_ptx(tmp_path, monkeypatch, release, flag):
    mock_nvcc(tmp_path, release, monkeypatch)
    turing, hopper = cuda.recipes(("sm_75", "sm_90"))
    assert (turing.target, hopper.target) == (f"cuda-{release}-sm75", f"cuda-{release}-sm90")
    both = {"arch=compute_80,code=sm_90", "arch=compute_80,code=compute_80"}
    assert {*both, flag, "-DKP_MATRIX"} <= set(flags_of(hopper))
    assert "-DKP_MATRIX" not in flags_of(turing)


def test_an_old_or_misnamed_nvcc_is_named(tmp_path, monkeypatch):
    mock_nvcc(tmp_path, "11.8", monkeypatch)
    with pytest.raises(MissingToolchainError, match=r"CUDA 11\.8"):
        cuda.recipes(("sm_80",))
    monkeypatch.setenv("CUDACXX", "no-such-nvcc")
    with pytest.raises(MissingToolchainError, match="no-such-nvcc"):
        cuda.recipes(("sm_80",))


def test_a_corex_root_without_its_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("COREX_ROOT", str(tmp_path))
    with pytest.raises(MissingToolchainError, match=r"has no bin/clang\+\+"):
        cuda.recipes(())


def test_the_staged_folder_brings_its_runtime_and_no_path_of_this_machine():
    target = cuda_target()
    assert any(name.startswith("libcudart.so.") for name in target.manifest.files)
    for name in (*(n for n in target.manifest.files if n.startswith("xllm_")), "manifest.json"):
        content = (target.path / name).read_bytes()
        assert os.fsencode(ROOT) not in content and b"/usr/local" not in content, name


def failures_on_the_simulator(folder, checkout):
    target = Target.at(folder)
    cases = [case for case in select(Selection(only=BROAD)) if case.op in target.manifest.ops]
    rows = verify(Plan([Task(GpuModules(target, (), is_simulated=True), cases)]))
    due = {"rms_norm", "moe_fused_topk", *["attention"] * is_whole(checkout)}
    assert {row.family for row in rows} >= due
    return [(row.name, row.detail) for row in rows if row.status != "GREEN"]


def test_cuda_12_builds_the_same_source_for_hopper(checkout, tmp_path, monkeypatch):
    nvcc = ROOT / ".toolchains/cuda12/bin/nvcc"
    need(nvcc.exists(), "CUDA 12 (see .ci/setup)")
    monkeypatch.setenv("CUDACXX", str(nvcc))
    outcome = build(checkout, *cuda.recipes(("sm_90",)), tmp_path)
    assert outcome.status == "built", outcome.detail
    (folder,) = tmp_path.glob("cuda-12.*-sm90")
    assert (folder / "libcudart.so.12").is_file()
    assert not failures_on_the_simulator(folder, checkout)

    homes = Target.at(folder).manifest.ops
    for mutant, rule in cuda_mutants().items():  # their rules fit this compiler's PTX too
        if mutant.op in homes:
            planted((folder / homes[mutant.op]).read_bytes(), rule)


def test_corex_is_detected_staged_and_its_source_path_is_right(checkout, tmp_path):
    """The mock notes its command line, and has nvcc compile for a chip without sm_80's features."""
    need(_nvcc.find_paths(), "nvcc")
    nvcc = _nvcc.find("sm_75", None)
    root, log = tmp_path / "corex-3.2.3", tmp_path / "commands"
    mock_driver.script(
        root / "bin/clang++",
        f"""[ "$1" = --version ] && exec echo "clang version 16.0.6"
echo "$@" >> {log}
for word; do
  shift
  case $word in --cuda-*|--no-cuda-*|-f*) ;; *) set -- "$@" "$word" ;; esac
done
exec {nvcc.path} -arch=compute_75 --no-compress -Xcompiler=-fPIC "$@" """,
    )
    (root / "lib64").mkdir()
    (root / "lib64/libcudart.so").symlink_to(nvcc.runtime)
    libraries = str(nvcc.runtime.parent)
    done = mock_driver.kernelproof(
        *("build", "--backend", "cuda", "--out", tmp_path / "out"),
        cwd=checkout,
        COREX_ROOT=root,
        LD_LIBRARY_PATH=libraries,
        CCACHE_DISABLE=1,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    due = {"--cuda-gpu-arch=ivcore10", f"--cuda-path={root}", "--no-cuda-version-check"}
    for command in log.read_text().splitlines():
        assert {*due, "-std=c++17", "-DKP_COREX"} <= set(command.split())
    folder = tmp_path / "out/corex-3.2.3-ivcore10"
    assert json.loads((folder / "manifest.json").read_text())["compiler"] == "CoreX 3.2.3"
    ptx = b"".join(path.read_bytes() for path in folder.glob("xllm_*.so"))
    assert b"shfl.sync" in ptx
    assert not [word for word in (b"cp.async", b"mma.sync", b".bf16") if word in ptx]
    assert not failures_on_the_simulator(folder, checkout)
