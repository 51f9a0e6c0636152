"""Runs the bugs that are planted in the CUDA source. The simulator must be preloaded."""

import ctypes
import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelproof.catalog import all_specs
from kernelproof.device.gpu import Gpu
from kernelproof.device.runtime import Runtime
from kernelproof.errors import BuildError
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import BF16, FP32
from kernelproof.row import Status
from kernelproof.verify.mutation.common_rules import failed_by
from kernelproof.verify.mutation.cuda_bugs import Edit
from kernelproof.verify.mutation.cuda_build import number_of
from kernelproof.verify.mutation.mutant import Finding
from kernelproof.verify.mutation.trials import note, quick_cases
from kernelproof.verify.trial import run_trial


@cache
def _runtime(soname: str) -> Runtime:
    """One a process: the simulator describes each kernel only once."""
    return Runtime("cuda", soname)


def try_edits(
    edits: Sequence[Edit], seed: int, library: Path, family: str, soname: str
) -> list[Finding]:
    """They are all of one op. A case that catches one must pass without it."""
    spec, runtime = all_specs()[edits[0].op], _runtime(soname)
    found = importlib.util.spec_from_file_location(f"xllm_{family}", library)
    assert found is not None and found.loader is not None
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)

    def with_bug(number: int) -> Impl:
        runtime.call("DeviceReset")  # the last one may have left an error that sticks
        if not runtime.simulator or ctypes.CDLL(str(library)).plant_bug(number):
            raise BuildError("the simulator did not take the planted bug")
        gpu = Gpu(runtime, 0)
        gpu.take_findings()
        return Impl(gpu, "simulator", {spec.op: getattr(module, spec.op)})

    cases = [case for case in quick_cases(spec, seed) if case.dtype not in (BF16, FP32)]
    findings = [Finding(edit.mutant, seed) for edit in edits]
    for edit, finding in zip(edits, findings, strict=True):
        impl = with_bug(number_of(edit))
        for case in cases:
            note(finding, case, run_trial(spec, case, impl, seed))
            if finding.status is not Status.GREEN:
                control = run_trial(spec, case, with_bug(0), seed)
                if control.status is not Status.GREEN:
                    finding.status = Status.LAUNCH_FAIL
                    finding.detail = f"{case.name} fails without the bug too: {control.detail}"
                break
        finding.failed_by = failed_by(spec, cases, with_bug(number_of(edit)), seed)
    return findings
