"""The pipeline as a library: `verify(plan)`, and the types of its rows."""

import re
from dataclasses import replace
from pathlib import Path

import kernelproof
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import foreign_subjects
from kernelproof.row import Extra, Status
from kernelproof.verify.pipeline import Plan, Task, verify
from kernelproof.verify.select import Selection, select
from verifier.tools import PLAIN, norm_file


def test_a_plan_gives_the_same_rows_in_workers_and_in_process(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fault = "y[..., -1] = y[..., -1] * (output.dtype != np.float16)"
    [subject] = foreign_subjects(Choice(impl=(norm_file(fault),)))
    cases = select(Selection(only=("/rms_norm/plain/",), skip=("@",)))
    plan = Plan([Task(subject, cases)])
    rows = verify(plan)
    assert [row.name for row in rows] == [case.name for case in cases]
    assert {row.name for row in rows if row.status is not Status.GREEN} == {PLAIN}
    assert [row.extra.pop("device_id") for row in rows] == [0] * len(cases)
    assert [*map(vars, rows)] == [*map(vars, verify(replace(plan, in_process=True)))]
    assert capsys.readouterr() == ("", "")
    assert [path.name for path in Path().iterdir()] == ["kernels.py"]


def test_every_key_of_extra_that_is_asked_for_is_declared():
    """mypy checks a key that is indexed or stored, but lets `get` and `in` take any."""
    source = "".join(p.read_text() for p in Path(kernelproof.__file__).parent.rglob("*.py"))
    asked = re.findall(
        r'extra\.get\("(\w+)"|"(\w+)" (?:not )?in [\w.\[\]]*extra(?![\w.\[])', source
    )
    assert len(asked) > 30
    assert {by_get or by_in for by_get, by_in in asked} <= set(Extra.__annotations__)
