"""Fails the test that caused a finding. `kernelproof sim` names this in PYTEST_PLUGINS."""

from collections.abc import Iterator
from typing import Any

import pytest

from . import native
from .finding import Finding, described, fields_of


def _take_findings() -> str:
    """Runs what nothing waited for. A trap must not fail the tests that follow too."""
    if not native.is_in_use():
        return ""
    native.settle()
    records = native.take_findings().decode(errors="replace").split("\n")[:-1]
    findings = [Finding(**fields_of(record.partition("\t")[2])) for record in records]
    return "\n".join(described(findings))


def _fail(report: Any, findings: str) -> None:
    if not findings:
        return
    if report.failed and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("kernelproof sim", findings)
        return
    report.longrepr = f"{report.longrepr}\n{findings}" if report.failed else findings
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Iterator[None]:
    outcome: Any = yield
    _fail(outcome.get_result(), _take_findings())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Iterator[None]:
    """A module may launch as it is imported."""
    outcome: Any = yield
    _fail(outcome.get_result(), _take_findings())


def pytest_report_header() -> str:
    return "kernelproof: CUDA and HIP work runs on the simulator, not on a GPU"
