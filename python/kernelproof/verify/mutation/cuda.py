"""Plants each op's `ptx_mutants.py` in copies of the staged CUDA modules, and simulates them."""

import re
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelproof import catalog
from kernelproof.device.gpu import Gpu
from kernelproof.device.runtime import Runtime
from kernelproof.errors import BuildError
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import BF16, FP32
from kernelproof.prebuilt.find import find_targets
from kernelproof.prebuilt.target import Target, load_module
from kernelproof.row import Status
from kernelproof.sim.preload import CUDA_RUNTIMES
from kernelproof.specs.ptx_rule import Rule
from kernelproof.verify.mutation.mutant import Finding, Mutant
from kernelproof.verify.mutation.trials import failed_by, note, quick_cases
from kernelproof.verify.trial import run_trial

_PTX = re.compile(rb"\.version \d+\.\d+\s+\.target [^\0]*")


@cache
def cuda_mutants() -> dict[Mutant, Rule]:
    return {
        Mutant(op, name, is_bug=True, in_cuda=True, is_strict=True): rule
        for names in catalog.in_each_folder("ptx_mutants")
        for op, rules in names["RULES"].items()
        for name, rule in rules.items()
    }


def simulated_target() -> tuple[Target, str]:
    """With its runtime's name. Builds for older chips lack instructions that the rules edit."""
    for target in find_targets("cuda"):
        for soname in CUDA_RUNTIMES:
            if soname in target.manifest.files and "arch=compute_80" in target.manifest.flags:
                return target.check(), soname
    raise BuildError("they need a build for sm_80 or later. Run `nox -s build -- --arch sm_80`.")


def planted(image: bytes, rule: Rule) -> bytes:
    """A module whose PTX has the bug, and is as long as it was, so that nothing else moves."""

    def edited(found: re.Match[bytes]) -> bytes:
        ptx = rule.apply(found[0].decode()).encode()
        if ptx == found[0]:
            return ptx
        ptx = ptx.replace(b", ", b",").replace(b"$L__BB", b"$L")  # to make room
        if len(ptx) > len(found[0]):
            raise BuildError(f"the PTX has no room for `{rule.by}`")
        return ptx.ljust(len(found[0]))

    if (mutated := _PTX.sub(edited, image)) == image:
        raise BuildError(f"its rule for `{rule.replace}` fits no instruction of the staged kernels")
    return mutated


def try_in_cuda(mutants: Sequence[Mutant], seed: int, target: Target, soname: str) -> list[Finding]:
    """They are all of one op. A case that catches one must pass without it."""
    spec, runtime = catalog.all_specs()[mutants[0].op], Runtime("cuda", soname)
    shipped = target.path / target.manifest.ops[spec.op]
    cases = [case for case in quick_cases(spec, seed) if case.dtype not in (BF16, FP32)]

    def impl_of(module: Path) -> Impl:
        runtime.call("DeviceReset")  # the last one may have left an error that sticks
        gpu = Gpu(runtime, 0)
        gpu.take_findings()
        return Impl(gpu, "simulator", {spec.op: getattr(load_module(module), spec.op)})

    def try_out(finding: Finding, module: Path) -> None:
        impl = impl_of(module)
        for case in cases:
            note(finding, case, run_trial(spec, case, impl, seed))
            if finding.status is not Status.GREEN:
                control = run_trial(spec, case, impl_of(shipped), seed)
                if control.status is not Status.GREEN:
                    finding.status = Status.LAUNCH_FAIL
                    finding.detail = f"{case.name} fails without the bug too: {control.detail}"
                break
        finding.failed_by = failed_by(spec, cases, impl_of(module), seed)

    if not runtime.simulator:
        raise BuildError("planted bugs run only on the simulator, which was not preloaded")
    findings = [Finding(mutant, seed) for mutant in mutants]
    for finding in findings:
        with tempfile.TemporaryDirectory(prefix="kernelproof-") as folder:
            copy = Path(folder, shipped.name)
            try:
                copy.write_bytes(planted(shipped.read_bytes(), cuda_mutants()[finding.mutant]))
            except BuildError as error:
                finding.status, finding.detail = Status.BUILD_FAIL, str(error)
            else:
                try_out(finding, copy)
    return findings
