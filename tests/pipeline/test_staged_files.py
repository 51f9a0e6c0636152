"""What is really staged stands alone: no package, no torch, no path of this machine."""

import json
import re
import shutil
import sys

import pytest

from kernelproof.builder.trees import source_files
from kernelproof.prebuilt import host
from kernelproof.prebuilt.elf import Elf
from kernelproof.prebuilt.find import PREFIXES, find_target, staged_targets
from programs import ROOT, run

TARGETS = [target for backend in PREFIXES for target in staged_targets(backend)]
every_target = pytest.mark.parametrize("staged", TARGETS, ids=lambda target: target.name)

LOAD_ALL = """
import importlib.util as u, json, pathlib, sys
found = {}
for path in sys.argv[1:]:
    spec = u.spec_from_file_location(pathlib.Path(path).stem, path)
    spec.loader.exec_module(module := u.module_from_spec(spec))
    found[path] = module.__backend__
print(json.dumps([found, open("/proc/self/maps").read()]))
"""


def test_copied_folders_load_by_path_alone_and_side_by_side(tmp_path):
    expected = {}
    for number, target in enumerate([find_target("cpu"), *TARGETS]):
        if target.manifest.python_abi and not any(
            host.lacks(*need) for need in target.manifest.needs.items()
        ):
            copy = shutil.copytree(target.path, tmp_path / f"copy {number}")
            expected |= {str(path): target.manifest.backend for path in copy.glob("xllm_*.so")}
    done = run(sys.executable, "-IS", "-c", LOAD_ALL, *expected, LD_LIBRARY_PATH=None)
    found, mapped = json.loads(done.stdout)
    assert len(found) >= 12
    assert found == expected
    assert not any(str(target.path) in mapped for target in TARGETS)
    assert "torch" not in mapped


@every_target
def test_no_path_of_the_build_machine_is_staged(staged):
    for path in staged.path.iterdir():
        content = path.read_bytes()
        for place in {str(ROOT), sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}:
            assert f"{place}/".encode() not in content, path
        listing = run("readelf", "--dynamic", path, status=None).stdout
        assert set(re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", listing)) <= {"$ORIGIN"}, path


@every_target
def test_what_a_file_needs_is_what_readelf_lists(staged):
    for path in staged.path.iterdir():
        listing = run("readelf", "-W", "-d", "-V", path, status=None, LC_ALL="C").stdout
        needs = {name: set() for name in re.findall(r"\(NEEDED\).*\[(.+)\]", listing)}
        for part in listing.split(" File: ")[1:]:
            needs[part.split()[0]].update(re.findall(r"Name: (\S+) +Flags", part))
        assert Elf.at(path).needs() == needs, path


def test_a_file_that_is_cut_short_has_no_sections():
    image = (find_target("cpu").path / "xllm_norm.so").read_bytes()
    assert ".text" in Elf(image).sections()
    for length in (0, 3, 20, 63, 64, len(image) // 2, len(image) - 1):
        assert (Elf(image[:length]).sections(), Elf(image[:length]).needs()) == ({}, {})


@every_target
def test_the_manifest_describes_the_folder(staged):
    manifest = staged.manifest
    staged.check_files()
    assert {path.name for path in staged.path.iterdir()} == {"manifest.json", *manifest.files}
    assert manifest.compiler
    assert any(version.startswith("GLIBC_") for version in manifest.needs["libc.so.6"])
    assert not any("torch" in name or "python" in name for name in manifest.needs)


@every_target
def test_all_that_the_build_read_counts_towards_the_hash(staged):
    """Or an edit to that file would leave the target looking current."""
    tree = ROOT / "build" / staged.name
    if not (tree / "build.ninja").exists():
        pytest.skip("Ninja did not build it here")
    ninja = re.search(r"CMAKE_MAKE_PROGRAM:\w+=(.*)", (tree / "CMakeCache.txt").read_text())[1]
    text = run(ninja, "-t", "deps", cwd=tree).stdout + (tree / "build.ninja").read_text()
    text += "".join(path.read_text() for path in tree.glob("*.d"))  # the GPU compilers' lists
    read = {
        name for name in re.findall(r"/((?:csrc|cmake)/[\w./]+)", text) if (ROOT / name).is_file()
    }
    assert f"cmake/{staged.manifest.backend}.cmake" in read
    assert read - set(source_files(ROOT, staged.manifest.backend)) == set()
