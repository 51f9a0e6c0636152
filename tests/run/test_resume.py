"""A run that is cut short loses no finished case, and --resume repeats none."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ascend.tools import KEY_COUNTS, is_alive, only, script, verify, wait_until

JOURNAL = Path("report.json.journal")

# Each run is noted. While the file `stuck` exists, the sixth hangs.
PROGRAM = """
if [ -e stuck ] && [ "$(wc -l < runs)" = 5 ]; then
  echo $$ > pid.new; mv pid.new pid; exec sleep 1000
fi
echo $KV_LEN >> runs; attend
"""


@pytest.fixture
def flags():
    Path("runs").touch()
    return "--exe", str(script(Path(), PROGRAM)), *only()


def start(flags, limit=resource.RLIM_INFINITY):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = [sys.executable, "-B", "-m", "kernelproof", "verify", "--json", "report.json", *flags]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=prepare)


def runs():
    return sorted(map(int, Path("runs").read_text().split()))


def rows_in_journal():
    return sum('"row"' in line for line in JOURNAL.read_text().split("\n")[:-1])


def assert_resumes(capsys, flags):
    done, before = rows_in_journal(), len(runs())
    run = verify(capsys, *flags, "--resume")
    assert (run.status, len(run.rows), tuple(run.by_keys())) == (0, 12, KEY_COUNTS)
    assert f"{done} of 12 cases were done" in run.out
    assert len(runs()) - before == 12 - done


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal(capsys, flags, ending):
    Path("stuck").touch()
    with start(flags) as process:
        wait_until(lambda: Path("pid").exists() and rows_in_journal() == 5)
        busy = verify(capsys, *flags, "--resume")
        process.send_signal(ending)
        said = process.stderr.read()
    assert (busy.status, "another run is writing" in busy.err) == (2, True)
    if ending == signal.SIGINT:
        assert (process.returncode, "5 of 12 cases are done. Add --resume" in said) == (130, True)
    wait_until(lambda: not is_alive(Path("pid").read_text().strip()))
    wait_until(lambda: not list(Path("tmp").iterdir()))

    Path("stuck").unlink()
    assert_resumes(capsys, flags)
    assert runs() == list(KEY_COUNTS)


def test_a_cases_files_that_do_not_fit_stop_the_run_and_fail_no_case(capsys, flags):
    with start(flags, limit=20_000) as process:
        assert "cannot write a case's files" in process.stderr.read()
    assert process.returncode == 2
    assert "FAIL" not in JOURNAL.read_text()
    assert_resumes(capsys, flags)


def test_an_output_that_does_not_fit_stops_the_run_too(capsys):
    run = verify(capsys, "--exe", script(Path(), "head -c 1 /dev/zero > /dev/full"), *only([1]))
    assert (run.status, run.rows, "the disk is full" in run.err) == (2, [], True)


def test_after_the_journal_itself_ran_out_of_room(capsys, flags):
    verify(capsys, *flags)
    whole = JOURNAL.read_bytes()
    with start(flags, limit=20) as process:
        assert "cannot write the journal" in process.stderr.read()
    assert process.returncode == 2

    for size in (0, 5, 40, len(whole) // 2, len(whole) - 1):
        JOURNAL.write_bytes(whole[:size])
        assert_resumes(capsys, flags)
    assert_resumes(capsys, flags)  # nothing is left


def test_it_is_refused_if_the_verdicts_could_differ(capsys, flags):
    flags = (*flags[:2], *only([1]))
    verify(capsys, *flags)
    whole = JOURNAL.read_text()

    def refusal(*more):
        run = verify(capsys, *flags, "--resume", *more)
        assert (run.status, run.rows, runs()) == (2, [], [1])
        return run.err

    assert "the seed changed from 0 to 1" in refusal("--seed", "1")
    assert "the slack changed" in refusal("--slack", "2")
    assert "the build changed" in refusal("--exe", script(Path(), "attend", "other"))
    script(Path(), PROGRAM + "# rebuilt")
    assert "the build changed" in refusal()
    assert JOURNAL.read_text() == whole
    JOURNAL.write_text(whole.replace('"row"', "[]"))
    assert "line 4" in refusal()
    JOURNAL.write_text(whole.replace('"journal": 2', '"journal": 3'))
    assert "a newer kernelproof" in refusal()


def test_a_failure_stays_and_a_run_without_resume_starts_again(capsys):
    flags = ("--exe", script(Path(), "[ -e mended ] && attend"), *only([1]))
    assert verify(capsys, *flags, "--resume").statuses == {"LAUNCH_FAIL"}
    Path("mended").touch()
    assert verify(capsys, *flags, "--resume").statuses == {"LAUNCH_FAIL"}
    assert verify(capsys, *flags).statuses == {"GREEN"}
