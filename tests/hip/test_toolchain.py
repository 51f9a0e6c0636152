"""Finding the host's ROCm."""

import pytest

from kernelproof.builder.toolchains import MissingToolchainError, hip


def rocm_that_says(folder, monkeypatch, *lines):
    hipcc = folder / "bin/hipcc"
    hipcc.parent.mkdir()
    hipcc.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    hipcc.chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(folder))
    return hipcc


def test_the_hosts_rocm_comes_first_and_names_the_targets(tmp_path, monkeypatch):
    said = "HIP version: 7.0.51831-a3e329ad8", "AMD clang version 20.0.0git (roc-7.0.0 25304)"
    hipcc = rocm_that_says(tmp_path, monkeypatch, *said)
    recipes = hip.recipes(("gfx942", "gfx1100"))
    assert [recipe.target for recipe in recipes] == ["rocm-7.0-gfx942", "rocm-7.0-gfx1100"]
    assert recipes[0].defines["KP_HIPCC"] == str(hipcc)


def test_a_hipcc_that_wraps_nvcc(tmp_path, monkeypatch):
    rocm_that_says(tmp_path, monkeypatch, "HIP version: 6.3.1", "nvcc: NVIDIA (R) Cuda compiler")
    with pytest.raises(MissingToolchainError, match="is not AMD's"):
        hip.recipes(("gfx950",))


def test_a_rocm_path_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(MissingToolchainError, match=r"ROCM_PATH is .* no bin/hipcc"):
        hip.recipes(("gfx950",))


def test_names_of_chips():
    names = ["gfx90a", "gfx950", "gfx1201", "gfx", "gfx950;x", "sm_80"]
    assert list(filter(hip.builds_for, names)) == names[:3]
