"""A row is taken over only while all the code that gave it is as it was."""

import compileall
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

import kernelproof
from ascend.tools import only, script, stand_in, verify
from kernelproof.prebuilt.find import find_target
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.verify.trial.rows import Options
from run.kernels import CASES, kernel, library, was_called
from verifier.tools import NORM, write

FIXTURES = Path(__file__).with_name("fixtures")


def edit(name, old="1", new="2"):
    """Keeps the file's size, its inode and its time of modification."""
    path = Path(name)
    before, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def module():
    write("helper.py", "GAIN = 1")
    return kernel("helper.GAIN", "import helper"), lambda: edit("helper.py")


def module_with_cached_bytecode():
    arranged = module()
    assert compileall.compile_file("helper.py", quiet=1)
    return arranged


def module_with_bytecode_cached_elsewhere():
    arranged = module()
    time.sleep(2.1)  # so that the cache is trusted, and the source is never opened
    prelude = "import sys; sys.pycache_prefix = os.path.abspath('cache'); import helper"
    subprocess.run([sys.executable, "-c", f"import os; {prelude}"], check=True)
    return kernel("helper.GAIN", prelude), arranged[1]


def lazy_module_of_a_package():
    write("tools/__init__.py", "")
    write("tools/gains.py", "from .deep import GAIN")
    write("tools/deep.py", "GAIN = 1")
    return kernel("__import__('tools.gains').gains.GAIN"), lambda: edit("tools/deep.py")


def module_loaded_by_its_path():
    write("far/away.py", "GAIN = 1")
    prelude = "import runpy; names = runpy.run_path('far/away.py')"
    return kernel("names['GAIN']", prelude), lambda: edit("far/away.py")


def installed_module():
    write("site-packages/helper.py", "GAIN = 1")
    time.sleep(2.1)  # so that it is known by its stamp
    prelude = "import sys; sys.path.append('site-packages'); import helper"
    return kernel("helper.GAIN", prelude), lambda: write("site-packages/helper.py", "GAIN = 2.")


def module_that_appears():
    prelude = "try:\n    from tuned import GAIN\nexcept ImportError:\n    GAIN = 1"
    return kernel("GAIN", prelude), lambda: write("tuned.py", "GAIN = 2")


def module_that_is_hidden():
    return module()[0], lambda: write("helper/__init__.py", "GAIN = 2")


def data_file():
    write("gain.txt", "1")
    return kernel("int(open('gain.txt').read())"), lambda: edit("gain.txt")


def file_that_a_pattern_finds():
    write("parts/a.txt", "")
    return kernel("len(glob.glob('parts/*.txt'))", "import glob"), lambda: write("parts/b.txt", "")


def optional_file():
    return kernel("1 + os.path.exists('tuned.json')"), lambda: write("tuned.json", "")


def flag_folder_that_goes():
    Path("flag").mkdir()
    return kernel("2 - pathlib.Path('flag').is_dir()", "import pathlib"), Path("flag").rmdir


def file_that_a_listing_finds():
    write("parts/a.txt", "")
    return kernel("len(os.listdir('parts'))"), lambda: write("parts/b.txt", "")


def variable():
    return kernel("int(os.environ.get('GAIN', 1))"), lambda: os.environ.update(GAIN="2")


def shared_library():
    library("libgain.so", "int gain(void) { return 1; }")
    change = lambda: library("libgain.so", "int gain(void) { return 2; }")  # noqa: E731
    return kernel("ctypes.CDLL('./libgain.so').gain()"), change


def link_to_a_library_of_a_library():
    for gain in (1, 2):
        library(f"libinner.so.{gain}", f"int inner(void) {{ return {gain}; }}")
    Path("libinner.so").symlink_to("libinner.so.1")
    outer = "int inner(void); int gain(void) { return inner(); }"
    library("libgain.so", outer, "-L.", "-linner", "-Wl,-rpath,$ORIGIN")

    def change():
        Path("libinner.so").unlink()
        Path("libinner.so").symlink_to("libinner.so.2")

    return kernel("ctypes.CDLL('./libgain.so').gain()"), change


def header_of_a_compiled_source(run="subprocess.run(line.split(), check=True)"):
    write("include/gain.h", "#define GAIN 1")
    write("gain.c", "#include <gain.h>\nint gain(void) { return GAIN; }")
    prelude = (
        "import tempfile; folder = tempfile.TemporaryDirectory()\n"
        "line = f'cc -shared -fPIC -Iinclude gain.c -o {folder.name}/gain.so'\n"
        f"{run}\nbuilt = ctypes.CDLL(folder.name + '/gain.so')"
    )
    return kernel("built.gain()", prelude), lambda: edit("include/gain.h")


def source_that_is_compiled_only_if_it_is_newer():
    write("gain.c", "int gain(void) { return 1; }")
    library("gain.so", Path("gain.c").read_text())
    prelude = (
        "if os.path.getmtime('gain.c') > os.path.getmtime('gain.so'):\n"
        "    os.system('cc -shared gain.c -o new$$ && mv new$$ gain.so')"
    )
    change = lambda: write("gain.c", "int gain(void) { return 2; }")  # noqa: E731
    return kernel("ctypes.CDLL('./gain.so').gain()", prelude), change


def header_of_a_source_that_a_shell_compiles():
    return header_of_a_compiled_source("os.system(line)")


@pytest.mark.parametrize(
    "arrange",
    [
        module,
        module_with_cached_bytecode,
        module_with_bytecode_cached_elsewhere,
        lazy_module_of_a_package,
        module_loaded_by_its_path,
        installed_module,
        module_that_appears,
        module_that_is_hidden,
        data_file,
        optional_file,
        flag_folder_that_goes,
        file_that_a_listing_finds,
        file_that_a_pattern_finds,
        variable,
        shared_library,
        link_to_a_library_of_a_library,
        header_of_a_compiled_source,
        source_that_is_compiled_only_if_it_is_newer,
        header_of_a_source_that_a_shell_compiles,
    ],
)
def test_rows_stand_until_what_the_kernel_loaded_changes(capsys, monkeypatch, arrange):
    monkeypatch.setenv("GAIN", "1")
    file, change = arrange()
    flags = ("--impl", file, *CASES)
    assert (verify(capsys, *flags).statuses, was_called()) == ({"GREEN"}, True)
    same = verify(capsys, *flags, "--resume")
    assert (same.status, len(same.rows), was_called()) == (0, 3, False), same.out

    change()
    resumed = verify(capsys, *flags, "--resume")
    assert (resumed.status, resumed.statuses) == (1, {"DRIFT"})
    assert "Changed since the last run: " in resumed.out


@pytest.mark.parametrize("is_undone", [False, True])
def test_an_edit_during_the_run(capsys, is_undone):
    """The workers have the right module, and the disk a wrong one; or the other way round."""
    write("helper.py", "GAIN = 1")
    write("editor", "echo 'GAIN = 2' > new$$; mv new$$ helper.py")
    one_case = ("--only", "/rms_norm/plain/fp16", "--skip", "fused,@")
    prelude = "import helper\nif os.path.exists('editor'):\n    os.system(open('editor').read())"
    flags = ("--impl", kernel("helper.GAIN", prelude), *one_case)
    assert verify(capsys, *flags).statuses == {"GREEN"}
    if is_undone:  # which version was read is not known, so neither counts
        write("helper.py", "GAIN = 1")
    was_called()
    assert verify(capsys, *flags, "--resume").statuses == {"GREEN" if is_undone else "DRIFT"}
    assert was_called()


def test_a_file_of_the_same_name_and_text_with_other_neighbours(capsys):
    for folder, gain in (("a", 1), ("b", 2)):
        write(f"{folder}/helper.py", f"GAIN = {gain}")
        kernel("helper.GAIN", "import helper", f"{folder}/kernels.py")
    assert verify(capsys, "--impl", "a/kernels.py", *CASES).statuses == {"GREEN"}
    assert verify(capsys, "--impl", "b/kernels.py", *CASES, "--resume").statuses == {"DRIFT"}


def test_a_module_that_a_spec_imports(capsys):
    write("wanted.py", "FACTOR = 1")
    write(
        "spec.py",
        """
        import kernelproof, wanted
        from kernelproof.testing import FP32, Bounded, read, written

        class Copy(kernelproof.Spec):
            op = "copy"

            def cases(self):
                return [self.case("plain", FP32, (8,))]

            def inputs(self, case, rng):
                x = read(FP32, rng.normal(size=case.shape))
                return {"out": written(FP32, case.shape), "x": x}

            def expect(self, case, arguments, results):
                x = FP32.decode(arguments["x"].bits)
                return {"out": Bounded(FP32, x * wanted.FACTOR, 1e-6)}
        """,
    )
    write("copier.py", "ARRAYS = 'numpy'\ndef copy(out, x):\n    out[...] = x")
    flags = ("--impl", "copier.py", "--spec", "spec.py")
    assert verify(capsys, *flags).statuses == {"GREEN"}
    edit("wanted.py")
    assert verify(capsys, *flags, "--resume").statuses == {"DRIFT"}


def test_the_verifiers_own_code(monkeypatch):
    shutil.copytree(Path(kernelproof.__file__).parent, "kernelproof")
    venv.create("bare", symlinks=True)  # an editable install would be found before the copy
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    command = ["bare/bin/python", "-m", "kernelproof", "verify", "--impl", kernel("1"), *CASES]
    for expected in (True, False):
        subprocess.run([*command, "--resume"], check=True)
        assert was_called() == expected
    with Path("kernelproof/numerics/judge.py").open("a") as judge:
        judge.write("# another release\n")
    subprocess.run([*command, "--resume"], check=True)
    assert was_called()


def test_the_program_behind_a_script(capsys):
    inner = script(Path(), "attend", "real one")
    write("settings", "LIMIT=1")
    flags = ("--exe", script(Path(), '. ./settings; [ $LIMIT = 1 ] && "./real one"'), *only([1]))
    assert verify(capsys, *flags).statuses == {"GREEN"}
    assert "Reused 1 of 1" in verify(capsys, *flags, "--changed").out
    edit("settings")
    assert verify(capsys, *flags, "--resume").statuses == {"LAUNCH_FAIL"}
    edit("settings", "2", "1")
    assert verify(capsys, *flags, "--resume").statuses == {"GREEN"}
    inner.write_text("#!/bin/sh\nexit 1\n")
    assert verify(capsys, *flags, "--resume").statuses == {"LAUNCH_FAIL"}


def test_a_library_of_a_program(capsys):
    library("libworks.so", "int works(void) { return 1; }")
    source = f"""
        #include <unistd.h>
        int works(void);
        int main(int count, char** words) {{ return !works() || execv("{stand_in()}", words); }}"""
    link = ["-L.", "-lworks", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", write("main.c", source), "-o", "program", *link], check=True)
    flags = ("--exe", "program", *only([1]))
    assert verify(capsys, *flags).statuses == {"GREEN"}
    assert "Reused 1 of 1" in verify(capsys, *flags, "--changed").out
    library("libworks.so", "int works(void) { return 0; }")
    assert verify(capsys, *flags, "--resume").statuses == {"LAUNCH_FAIL"}


def test_changed_runs_what_is_new_or_not_green_and_reports_the_whole_selection(capsys):
    def reused(run):
        return sorted(row["dtype"] for row in run.rows if row["extra"].get("reused"))

    wrong_in_fp32 = "1 + (input.itemsize == 4 and not os.path.exists('mended'))"
    flags = ("--impl", kernel(wrong_in_fp32), "--changed")
    first = verify(capsys, *flags, *CASES, "--skip", "bf16")
    assert (first.status, reused(first), "Reused 0 of 2 verdicts" in first.out) == (1, [], True)
    Path("mended").touch()
    second = verify(capsys, *flags, *CASES)
    assert (second.status, len(second.rows), reused(second)) == (0, 3, ["fp16"])
    assert "Reused 1 of 3 verdicts" in second.out

    was_called()
    assert reused(verify(capsys, *flags, *CASES, "--skip", "bf16")) == ["fp16", "fp32"]
    assert reused(verify(capsys, *flags, *CASES, "--timeout", "99")) == ["bf16", "fp16", "fp32"]
    assert not was_called()
    for other in (("--seed", "1"), ("--seed", "1", "--slack", "2")):
        assert reused(verify(capsys, *flags, *CASES, *other)) == []
    assert Path("report.json.journal").read_text().count('"row"') == 6  # it does not grow

    kernel("2")
    assert verify(capsys, *flags, *CASES, *other).statuses == {"DRIFT"}
    assert verify(capsys, *flags, "--resume").status == 2


def test_changed_in_shards(capsys):
    file, change = module()

    def shards():
        flags = ("--impl", file, *CASES, "--changed", "--shard")
        rows = [row for shard in ("1/2", "2/2") for row in verify(capsys, *flags, shard).rows]
        assert len({row["name"] for row in rows}) == len(rows) == 3
        assert {row["extra"]["shard"]["cases"] for row in rows} == {3}
        return {(row["status"], "reused" in row["extra"]) for row in rows}

    assert shards() == {("GREEN", False)}
    assert shards() == {("GREEN", True)}
    change()
    assert shards() == {("DRIFT", False)}


def test_a_rebuilt_module_repeats_only_its_own_ops(capsys):
    target = Path(shutil.copytree(find_target("cpu").path, "prebuilt/cpu-copy"))
    flags = ("--backend", "cpu", "--prebuilt", target, "--skip", "fused,@", "--changed")
    flags += ("--only", "/rms_norm/plain/fp16,silu_and_mul/plain/fp16")
    assert verify(capsys, *flags).statuses == {"GREEN"}

    norm, manifest = target / "xllm_norm.so", target / "manifest.json"
    before = sha256_of(norm)
    norm.write_bytes(norm.read_bytes() + b"\0")
    manifest.write_text(manifest.read_text().replace(before, sha256_of(norm)))
    reused = {row["family"]: "reused" in row["extra"] for row in verify(capsys, *flags).rows}
    assert reused == {"rms_norm": False, "silu_and_mul": True}


def test_a_comparison_is_with_the_first_kernels_as_they_are_now(capsys):
    file, change = module()
    flags = ("--impl", file, "--impl", kernel("1", name="second.py"), *CASES, "--changed")

    def differs():
        versus = [row["extra"].get("versus") for row in verify(capsys, *flags).rows]
        return [each["differing"] > 0 for each in versus if each]

    assert (differs(), was_called()) == ([False] * 3, True)
    assert (differs(), was_called()) == ([False] * 3, False)
    change()
    assert differs() == [True] * 3


def test_a_crash_is_not_kept_as_nothing_says_what_it_ran(capsys):
    write("helper.py", "import os; os._exit(1)")
    flags = ("--impl", kernel("__import__('helper').GAIN"), *CASES, "--resume")
    assert verify(capsys, *flags).statuses == {"LAUNCH_FAIL"}
    write("helper.py", "GAIN = 1")
    assert verify(capsys, *flags).statuses == {"GREEN"}


def test_the_key_covers_an_option_that_it_has_never_heard_of():
    from kernelproof.impls.foreign.subjects import PythonFile
    from kernelproof.verify.reuse.journal import facts_of, keys_of
    from kernelproof.verify.select import every_case

    @dataclasses.dataclass(frozen=True)
    class More(Options):
        novel: bool = False

    subject, cases = PythonFile(Path(kernel("1"))), every_case()[:1]
    for key in (keys_of, facts_of):
        plain, novel, patient = (
            key(subject, cases, each) for each in (More(), More(novel=True), More(timeout=1))
        )
        assert novel != plain == patient


@pytest.mark.parametrize("flag", ["--resume", "--changed"])
def test_a_journal_of_the_first_format_opens_and_its_rows_are_run_again(capsys, flag):
    """Release 0.1.0 wrote it for this very file, while the helper's gain was 1."""
    shutil.copy(FIXTURES / "format-1.journal", "report.json.journal")
    write("helper.py", "GAIN = 2")
    file = write("kernels.py", "import helper\n" + NORM.format(fault="y *= helper.GAIN"))
    run = verify(capsys, "--impl", file, *CASES, flag)
    assert (run.status, run.statuses) == (1, {"DRIFT"})
    assert "every case is run again" in run.out
    first_line = Path("report.json.journal").read_text().partition("\n")[0]
    assert json.loads(first_line) == {"journal": 2}
