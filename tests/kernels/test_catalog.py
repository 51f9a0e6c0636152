"""Each op's record agrees with its kernel, and what is generated from the records is current."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from kernelproof.catalog import all_specs, all_workloads, peers_in, signatures
from kernelproof.generate import generated
from kernelproof.numerics.formats import BF16
from kernelproof.prebuilt.find import staged_targets
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.promises import NON_FINITE
from kernelproof.specs.signature import Out, checked, without_annotations

ROOT = Path(__file__).parents[2]


def test_every_op_has_a_kernel_a_spec_and_two_folders(target):
    assert set(signatures()) == set(all_specs()) == set(target.manifest.ops)
    folders = {signature.__module__.rpartition(".")[2] for signature in signatures().values()}
    assert folders == {folder.name for folder in (ROOT / "csrc/ops").iterdir() if folder.is_dir()}


@pytest.mark.parametrize("op", signatures())
def test_a_signature_is_that_of_the_module(ops, op):
    assert without_annotations(signatures()[op]) == inspect.signature(getattr(ops, op))


@pytest.mark.parametrize("op", signatures())
def test_a_signature_marks_what_the_op_writes(op):
    spec, kinds = all_specs()[op], signatures()[op].__annotations__
    is_written = {}  # by some case
    for case in Combinations(spec).cases("quick")[:12]:
        for name, value in spec.arguments(case, 0).items():
            if isinstance(value, Operand) and name in kinds:
                is_written[name] = is_written.get(name) or value.role is not Role.READ
    assert is_written == {name: kinds[name] in (Out, Out | None) for name in is_written}


def test_only_strict_holds_a_kernel_to_its_results_for_nan():
    for spec in all_specs().values():
        for case in spec.cases():
            if case.params.get("data") == "non-finite":
                assert spec.promise_of(case) is NON_FINITE, case.name


def test_every_gpu_target_has_every_op():
    for target in (*staged_targets("cuda"), *staged_targets("hip")):
        assert set(target.manifest.ops) == set(signatures()), target.name


def test_a_slip_in_a_signature_is_named():
    def scale(out: "Out", by: list[float]) -> None:
        """Scales it."""

    with pytest.raises(TypeError, match="scale: annotate by as In, Out"):
        checked(scale)


def test_peers_and_benchmark_rows_are_found_in_the_folders():
    pytest.importorskip("torch")
    for op, peer in peers_in("torch").items():
        assert without_annotations(peer) == without_annotations(signatures()[op])
    assert set(signatures()) - set(peers_in("torch")) == {"block_copy"}
    timed = {workload.case.op for workload in all_workloads([BF16], 0.01)}
    assert set(signatures()) - timed == {"act_and_mul", "cutlass_fused_moe"}  # forms of others


def test_the_stubs_and_the_manual_are_current():
    for path, text in generated(ROOT).items():
        assert path.read_text("utf-8") == text, "run `nox -s generate`"


def test_the_library_imports_no_spec():
    script = "import sys, kernelproof.ops; print('numpy' in sys.modules, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"
