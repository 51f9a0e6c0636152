"""A case that was selected and not verified fails the run, and the summary says how to leave it."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from kernelproof import testing
from verifier import kernels
from verifier.tools import NORM, ONLY_PLAIN, norm_file, write

SOME = ("--only", "/rms_norm/plain,/rms_norm/with,/rms_norm/width-1,/rms_norm/input-")


def offered(run):
    return shlex.split(re.search(r"add: (--skip .*)", run.out)[1])


def declining(condition):
    return norm_file(f"if {condition}: raise NotImplementedError('not yet')")


@pytest.mark.parametrize(
    ("condition", "term"),
    [
        ("input.dtype.name == 'bfloat16'", "/bf16"),
        ("eps > 0.1 and x.ndim > 2", "declined"),
        ("input.strides[-2] != input.shape[-1] * input.itemsize", "input-padded"),
        ("x.shape[-1] % 3 == 1", "declined"),
    ],
)
def test_a_declined_case_fails_until_it_is_left_out(cli, condition, term):
    words = ("--impl", declining(condition), *SOME)
    run = cli.verify(*words, "--junit", "junit.xml")
    assert (run.status, "were not verified" in run.out) == (1, True), run.out
    assert int(ElementTree.parse("junit.xml").getroot().get("failures")) > 0
    assert cli("report", "report.json").status == 1
    assert offered(run) == ["--skip", term]
    assert cli.verify(*words, *offered(run)).status == 0


@pytest.mark.soak
def test_a_declined_combination_takes_no_other_pairs_with_it():
    def narrow(edit):
        def paged_attention(out, q, key_cache, *more, scale=None, **options):
            is_plain = len(more) < 6 and not options.keys() & {"sink", "prefix", "mask"}
            if not is_plain or q.shape[-1] != 128 or q.dtype != torch.bfloat16:
                raise NotImplementedError("only causal bf16, with heads of 128")
            scale = {"scale": scale} if len(more) < 5 else {}
            kernels.paged(edit)(out, q, key_cache, *more, **scale, **options)

        return paged_attention

    only = "combinations,/heads-32-8/"
    checks = testing.checks("paged_attention", only=only, skip="declined,hardening")
    rows = testing.assert_passes(narrow(lambda call: None), checks)
    assert sum(row.status == "GREEN" for row in rows) < 3
    assert len({name for row in rows for name in row.extra.get("instead", ())}) > 40

    def ignoring_the_scale_in_decode(call):
        call["scale"] = None if call["is_decode"] else call["scale"]

    with pytest.raises(
        AssertionError, match=r"declined, and as paged_attention/with\+decode.*scale"
    ):
        testing.assert_passes(narrow(ignoring_the_scale_in_decode), checks)


def test_combinations_that_nothing_can_stand_in_for_must_be_named(cli):
    words = ("--impl", declining("x.shape != (7, 769)"), "--only", "/rms_norm/plain,/rms_norm/with")
    run = cli.verify(*words, "--skip", "declined")
    assert run.status == 1
    assert cli.verify(*words, *offered(run)).status == 0


def test_failed_keeps_the_reports_seed_and_strictness(cli):
    words = ("--impl", declining("input.ctypes.data % 16"))
    cli.verify(*words, "--only", "/rms_norm/input-shifted", "--seed", 5, "--strict")
    run = cli.verify(*words, "--failed")
    assert (run.status, {row["extra"]["seed"] for row in run.rows}) == (1, {5})


def test_failed_runs_the_declined_cases_again(cli):
    cli.verify("--impl", declining("x.shape[-1] == 769"), *SOME)
    run = cli.verify("--impl", norm_file(), "--failed")
    assert (run.status, {row["shape"][-1] for row in run.rows}) == (0, {769})


def test_a_hardening_case_may_be_declined_unless_strict(cli):
    words = ("--impl", declining("input.ctypes.data % 16"), "--only", "/rms_norm/input-")
    assert cli.verify(*words).status == 0
    assert cli.verify(*words, "--strict").status == 1


def test_a_case_with_no_memory_fails_the_run(cli):
    shortage = """
import mmap
def short(_, size, mapping=mmap.mmap, **flags):
    if size > 1 << 20:
        raise OSError(12, "Cannot allocate memory")
    return mapping(-1, size, **flags)
mmap.mmap = short
"""
    kernel = write("kernels.py", NORM.format(fault="pass") + shortage)
    words = ("--impl", kernel, "--only", "/rms_norm/plain,/rms_norm/many-rows")
    run = cli.verify(*words)
    assert (run.status, "Not verified: 1 SKIPPED" in run.out) == (1, True), run.out
    assert cli.verify(*words, *offered(run)).status == 0


@pytest.mark.parametrize(
    "name", ["silu_and_mull", "siluAndMul", "silu_mul", "silu_adn_mul", "silu_and_mul_fwd"]
)
def test_a_function_that_is_nearly_an_op_is_named(cli, name):
    kernel = write("kernels.py", NORM.format(fault="pass") + f"def {name}(out, x): pass")
    words = ("--impl", kernel, "--only", "/plain/fp16/")
    run = cli.verify(*words)
    assert (run.status, f"it has no silu_and_mul, but has {name}" in run.out) == (1, True), run.out
    assert cli.verify(*words, *offered(run)).status == 0


def test_helpers_and_ops_that_it_lacks_are_not_selected(cli):
    names = "rms_norm_ _silu_and_mul attention_fwd relu_and_mul gelu_quick_and_mul test_attention"
    helpers = "".join(f"def {name}(): pass\n" for name in names.split())
    source = NORM.format(fault="attention_fwd()") + helpers
    run = cli.verify("--impl", write("kernels.py", source), "--only", "/plain/fp16/,/keys-7/")
    assert run.status == 0, run.out
    assert re.search(r"Not selected: \d+ SKIPPED on kernels.py: it has no silu_and_mul,", run.out)


@pytest.mark.parametrize(
    "statement",
    [
        "input.to(torch.float8_e4m3fn).exp()",  # from compiled code
        "torch.nn.Module()(input)",  # and from Python
    ],
)
def test_an_operator_that_torch_lacks_is_the_kernel_breaking(cli, statement):
    source = f"import torch\ndef rms_norm(output, input, weight, eps): {statement}"
    run = cli.verify("--impl", write("kernels.py", source), *ONLY_PLAIN, "--skip", "declined")
    assert (run.status, run.row["status"]) == (1, "LAUNCH_FAIL")
    assert "NotImplementedError" in run.row["detail"]


def test_a_neighbour_of_the_file_may_decline_for_it(cli):
    write("limits.py", "def check(): raise NotImplementedError('not yet')")
    run = cli.verify("--impl", norm_file("__import__('limits').check()"), *ONLY_PLAIN)
    assert run.row["status"] == "REJECTED"


def test_a_library_that_is_absent_fails_beside_one_that_passes(cli):
    assert cli.verify("--impl", norm_file(), "--impl", "ixformer", *ONLY_PLAIN).status == 1


def test_a_report_keeps_the_verdict_of_the_release_that_wrote_it(cli):
    rows = cli.verify("--impl", declining("input.dtype.name == 'bfloat16'"), *SOME).rows
    for row in rows:
        row["extra"].pop("unverified", None)
    Path("released.json").write_text(json.dumps(rows))
    assert cli("report", "released.json").status == 0


COPY = """
    import ctypes
    ARRAYS = "numpy"

    def pairs(sources, destinations, ends):
        owners = [s for s, a, b in zip(sources, [0, *ends], ends) for _ in range(b - a)]
        return [(int(s), int(d)) for s, d in zip(owners, destinations) if min(s, d) >= 0]
"""
BY_CACHE = """
    def block_copy(keys, values, sources, destinations, ends):
        if max(*sources, *destinations, 0) >= len(keys[0]):
            raise IndexError
        for cache in keys + values:
            for source, to in pairs(sources, destinations, ends):
                cache[to] = cache[source]
"""
BY_ADDRESS = """
    def block_copy(keys, values, sources, destinations, ends, numel, dtype):
        size = numel * dtype.itemsize
        for cache in keys.tolist() + values.tolist():
            for source, to in pairs(sources, destinations, ends):
                ctypes.memmove(cache + to * size, cache + source * size, size)
"""


@pytest.mark.parametrize(("form", "left_out"), [(BY_CACHE, 0), (BY_ADDRESS, 2)])
def test_block_copy_is_called_in_the_form_that_it_has(cli, form, left_out):
    only = ("--only", "block_copy/with,block_copy/past,block_copy/plain")
    run = cli.verify("--impl", write("kernels.py", COPY + form), *only, "--strict")
    assert run.status == 0, run.out
    assert sum(row["status"] != "GREEN" for row in run.rows) == left_out
