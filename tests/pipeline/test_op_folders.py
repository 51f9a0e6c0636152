"""The build knows the ops only by their folders in csrc/ops."""

import shutil

import numpy as np
import pytest

from kernelproof.prebuilt.target import Target
from portability.hosts import cmake_build
from programs import ROOT


def copy_softcap(root, name, module, without=""):
    folder = root / "csrc/ops" / name
    folder.mkdir(parents=True)
    for path in (ROOT / "csrc/ops/softcap").iterdir():
        text = path.read_text().replace("softcap", name).replace("Softcap", name.title())
        if path.name != without:
            (folder / path.name).write_text(text.replace("xllm_activation", module))


def test_a_folder_names_its_module_and_may_lack_a_kernel(tmp_path):
    root = tmp_path / "checkout"
    for name in ("cmake", "csrc/core", "csrc/bindings", "csrc/cpu"):
        shutil.copytree(ROOT / name, root / name)
    shutil.copy(ROOT / "CMakeLists.txt", root)
    (root / "python").symlink_to(ROOT / "python")
    copy_softcap(root, "first", "xllm_new")
    copy_softcap(root, "second", "xllm_new", without="cpu.cpp")
    copy_softcap(root, "third", "xllm_empty", without="cpu.cpp")

    target = Target.at(cmake_build(tmp_path, root=root, KP_CPU_ISAS=""))
    assert target.manifest.ops == {"first": "xllm_new.so"}
    assert "xllm_empty.so" in target.manifest.files
    x = np.float32([0, np.inf])
    target.load("xllm_new.so").first(x, x, 2)
    assert x.tolist() == [0, 2]

    kernel = root / "csrc/ops/first/cpu.cpp"
    kernel.write_text(kernel.read_text().replace("KP_CPU_DISPATCH(first)", ""))
    with pytest.raises(AssertionError, match="must end with KP_CPU_DISPATCH"):
        cmake_build(tmp_path, root=root, KP_CPU_ISAS="")
