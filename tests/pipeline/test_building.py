"""Building and rebuilding, with real CMake and a real compiler. The tests share one checkout."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kernelproof.builder.wheel import first_error
from kernelproof.prebuilt.target import Target
from pipeline.toy import CPU, SIM, Toy
from programs import kernelproof

BUILD = ("build", "--backend", "cpu")
VERIFY = ("verify", "--backend", "cpu", "--only", "block_copy")  # the toy lacks it: status 1


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy") / "a checkout")


@pytest.fixture
def toy(checkout, command, monkeypatch):
    """Staged and current, whatever the last test left."""
    monkeypatch.delenv("KERNELPROOF_PREBUILT", raising=False)
    checkout.run = partial(command, cwd=checkout.root)
    if "error" in checkout.kernel.read_text():
        checkout.set_answer(1)
    checkout.run(*BUILD, status=0)
    return checkout


def dates(folder, pattern="*"):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


def test_nothing_is_done_when_nothing_changed(toy):
    before = dates(toy.root / "prebuilt"), dates(toy.root / "build", "*.o")
    toy.kernel.touch()
    (toy.root / "csrc/cpu/.answer.cpp.swp").write_text("an editor's")
    (toy.root / "csrc/sim/toy.cpp").write_text("int of_another_back_end = 0;")
    assert f"{CPU}: current" in toy.run(*BUILD, status=0).out
    assert (dates(toy.root / "prebuilt"), dates(toy.root / "build", "*.o")) == before


def test_only_what_changed_is_compiled(toy):
    before = dates(toy.root / "build" / CPU, "*.o")
    toy.set_answer(2)
    assert f"{CPU}: built" in toy.run(*BUILD, status=0).out
    after = dates(toy.root / "build" / CPU, "*.o")
    assert [name for name in after if after[name] != before[name]] == ["answer.cpp.o"]
    assert toy.answer() == 2


def test_a_build_with_another_python_in_between_does_no_harm(toy):
    (toy.root / "build/bindings/kernelproof.settings").write_text("another Python's")
    toy.set_answer(4)
    toy.run(*BUILD, status=0)
    assert toy.answer() == 4


def test_a_source_with_an_old_date_is_compiled(toy):
    toy.set_answer(3)
    os.utime(toy.kernel, (1e9, 1e9))
    toy.run(*BUILD, status=0)
    assert toy.answer() == 3


def test_other_flags_build_again_and_are_recorded(toy, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-DNOTED")
    toy.run(*BUILD, status=0)
    assert "-DNOTED" in Target.at(toy.root / "prebuilt" / CPU).manifest.flags


@pytest.mark.parametrize("name", ["xllm_toy.so", "manifest.json"])
def test_building_mends_a_damaged_target(toy, name):
    (toy.root / "prebuilt" / CPU / name).unlink()
    toy.run(*BUILD, status=0)
    Target.at(toy.root / "prebuilt" / CPU).check()


def test_a_failure_gives_the_first_error_and_stops_nothing_else(toy):
    last_good = toy.answer()
    toy.set_answer("first_error + second_error")
    lines = toy.run("build", "--backend", "cpu,sim", status=1).out.splitlines()
    assert lines[0].startswith(f"{CPU}: BUILD_FAIL: ")
    assert "answer.cpp:1:" in lines[0]
    assert "first_error" in lines[0]
    assert "second_error" not in lines[0]
    assert "second_error" in (toy.root / f"build/{CPU}.log").read_text()
    assert lines[1].startswith(f"{SIM}: built")
    assert toy.answer() == last_good

    # What is staged is no longer of these sources, so it must not be verified in their name.
    toy.run(*VERIFY, status=1)
    (row,) = toy.report("cpu")
    assert row["status"] == "BUILD_FAIL"
    assert "first_error" in row["detail"]


def test_a_module_that_cannot_be_loaded_is_not_staged(toy):
    last_good = toy.answer()
    toy.kernel.write_text("long link_error(); long answer() { return link_error(); }")
    assert "undefined symbol" in toy.run(*BUILD, status=1).out
    assert toy.answer() == last_good


def test_verify_rebuilds_a_stale_target_unless_told_not_to(toy):
    old = toy.answer()
    toy.set_answer(old + 10)
    toy.run(*VERIFY, "--no-build", status=1)
    toy.run(*VERIFY, "--prebuilt", "prebuilt", status=1)
    assert "is of other sources" in toy.run("doctor", "--backend", "cpu", status=0).out
    assert toy.answer() == old
    toy.run(*VERIFY, status=1)
    assert toy.answer() == old + 10


def test_a_current_target_is_verified_without_a_compiler(toy, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    toy.run(*VERIFY, status=1)
    assert {row["status"] for row in toy.report("cpu")} == {"SKIPPED"}
    assert "BUILD_FAIL: CXX is 'no-such-compiler'" in toy.run(*BUILD, status=1).out


def test_out_stages_elsewhere(toy):
    before = dates(toy.root / "prebuilt")
    toy.run(*BUILD, "--out", "else/where", status=0)
    assert toy.answer("else/where") == toy.answer()
    assert dates(toy.root / "prebuilt") == before


def test_of_two_builds_at_once_one_waits(toy):
    shutil.rmtree(toy.root / "prebuilt")
    with ThreadPoolExecutor() as pool:
        said = pool.map(lambda _: kernelproof(*BUILD, cwd=toy.root).stdout.split()[1], "12")
    assert sorted(said) == ["built", "current:"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backend", "tpu"], "cannot build the back end 'tpu'"),
        (["--backend", "cpu", "--arch", "sm_80"], "'sm_80' is not an architecture of cpu"),
        (["--out", "README.md/here"], "README.md is not a folder"),
        (["--wheel", "README.md"], "README.md is not a folder"),
    ],
)
def test_wrong_usage(checkout, command, flags, message):
    assert message in command("build", *flags, status=2, cwd=checkout.root).err


@pytest.mark.parametrize(
    "error",
    [
        "k.cpp:3:5: error: 'x' was not declared in this scope",
        "k.cpp:1:10: fatal error: omp.h: No such file or directory",
        'k.cu(12): error: identifier "x" is undefined',
        "nvcc fatal   : Unsupported gpu architecture 'compute_20'",
        "ptxas k.ptx, line 9; error   : Feature 'cp.async' requires .target sm_80",
        "k.cpp:(.text+0x5): undefined reference to `f()'",
        "/usr/bin/ld: cannot find -lgomp: No such file or directory",
        "c++: fatal error: Killed signal terminated program cc1plus",
    ],
)
def test_the_first_error_of_each_tool_is_found(error):
    noise = [
        "FAILED: CMakeFiles/k.dir/errors.cpp.o",
        "c++ -Werror=return-type -c /src/error/k.cpp",
        "k.cpp:2:7: warning: unused variable 'error'",
    ]
    log = [*noise, error, "collect2: error: ld returned 1 exit status", "ninja: build stopped"]
    assert first_error("\n".join(log)) == error
