"""The files that docs/your-kernels.md shows: users' kernels, tests and specs."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

import pytest

from kernelproof import testing
from kernelproof.errors import UsageError
from verifier.tools import write

PAGE = (Path(__file__).parents[2] / "docs/your-kernels.md").read_text("utf-8")
FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


def shown(name):
    return write(name, FILES[name])


def test_the_torch_kernel_and_its_tests(cli):
    shown("my_kernels.py")
    command = [sys.executable, "-m", "pytest", "-q", shown("test_my_kernels.py")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout


def test_the_triton_kernel(cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    run = cli.verify("--impl", shown("my_triton.py"), "--only", "silu_and_mul")
    assert run.status == 0, run.out


IN_BF16 = """
    import torch, triton, triton.language as tl

    @triton.jit
    def gate(out, x, width, TRUNCATES: tl.constexpr):
        row, column = tl.program_id({axis}), tl.arange(0, 256)
        g = tl.load(x + 2 * row * width + column, column < width).to(tl.float32)
        up = tl.load(x + (2 * row + 1) * width + column, column < width)
        active = (g * tl.sigmoid(g)).to(up.dtype, "rtz" if TRUNCATES else "rtne")
        tl.store(out + row * width + column, active * up, column < width)

    def silu_and_mul(out, input):
        gate[(1,) * {axis} + (len(out),)](out, input, out.shape[1], {truncates})
"""


@pytest.mark.parametrize(
    ("axis", "truncates", "statuses"),
    [(0, False, ["GREEN", "SKIPPED"]), (1, True, ["DRIFT", "LAUNCH_FAIL"])],
)
def test_tritons_interpreter_does_as_a_gpu_would(cli, monkeypatch, axis, truncates, statuses):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel = write("kernels.py", IN_BF16.format(axis=axis, truncates=truncates))
    run = cli.verify("--impl", kernel, "--only", "silu_and_mul/bias/bf16,silu_and_mul/many-rows")
    assert ([row["status"] for row in run.rows], run.status) == (statuses, axis), run.out


def test_a_spec_of_ones_own(cli):
    spec = ("--spec", shown("softmax_spec.py"))
    listed = cli("list", "--cases", *spec).out
    assert "softmax/width-1000/bf16" in listed
    assert "+wide+scaled/" in listed
    run = cli.verify(*spec, "--impl", shown("my_softmax.py"))
    assert (run.status, {row["family"] for row in run.rows}) == (0, {"softmax"}), run.out

    source = """
        import numpy as np
        ARRAYS = "numpy"
        def softmax(out, x):
            p = np.exp(x.astype(float))
            out[...] = p / p[..., :512].sum(-1, keepdims=True)
    """
    run = cli.verify(*spec, "--impl", write("wrong.py", source), "--only", "width-1000/fp32")
    assert run.row["extra"]["pattern"] == "a factor for each row"
    assert cli.typed(run.row["extra"]["smallest"]["replay"], "--no-shrink").status == 1


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("import numpy as np", "exit(0)", "cannot load spec.py: SystemExit"),
        ("(kernelproof.Spec)", "", "defines no subclass of kernelproof.Spec"),
        ("def inputs", "def input", "abstract"),
        ("[1, 7, 64, 1000]", "[7, 7]", "2 cases are named softmax/width-7/"),
        ("[1, 7, 64, 1000]", "1 / 0", "cannot list its cases: ZeroDivisionError"),
    ],
)
def test_a_spec_that_cannot_be_used(cli, tmp_path, old, new, said):
    run = cli("list", "--spec", write("spec.py", FILES["softmax_spec.py"].replace(old, new)))
    assert (run.status, said in run.err.replace(f"{tmp_path}/", "")) == (2, True), run.err


def test_a_check_fails_or_skips_as_the_command_line_would():
    def declines(*arguments):
        raise NotImplementedError("not yet")

    checks = testing.checks("silu_and_mul", only="plain/fp16", skip="@")
    with pytest.raises(AssertionError, match=r"(?s)DRIFT silu_and_mul/plain/fp16.*never written"):
        checks[0](lambda out, input: None)
    with pytest.raises(AssertionError, match="not yet"):
        checks[0](declines, arrays="numpy")
    with pytest.raises(unittest.SkipTest, match="not yet"):
        testing.checks("silu_and_mul", skip="declined")[0](declines, arrays="numpy")
    with pytest.raises(AssertionError, match="nothing was GREEN"):
        testing.assert_passes(declines, checks)
    with pytest.raises(UsageError, match="neither a Spec nor one of"):
        testing.checks("silu")
