"""Problems and submissions in KernelBench's form, and the ways that its check has been fooled."""

import re
import textwrap
import time

import pytest

from matching.reference_files import assert_refused, cli, statuses, with_workers  # noqa: F401
from verifier.tools import write

# ruff: noqa: F811 (fixtures)

pytest.importorskip("torch")

HEAD = "import contextlib, threading, time\nimport torch\nimport torch.nn as nn\n"
SOFTMAX = """
class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)

batch_size, dim = 4, 512

def get_inputs():
    return [torch.rand(batch_size, dim)]

def get_init_inputs():
    return []
"""
LAYER = """
class Model(nn.Module):
    def __init__(self, features, bias_shape):
        super().__init__()
        self.linear = nn.Linear(features, bias_shape[0])
        self.bias = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x, chosen):
        return torch.relu(self.linear(x) + self.bias)[chosen]

batch_size = 1 << 20
features = hidden = 16384
bias_shape = (2 * hidden,)

def get_inputs():
    return [torch.rand(batch_size, features), torch.randint(batch_size, (batch_size,))]

def get_init_inputs():
    return [features, bias_shape]
"""
FUSED_LAYER = """
hidden = 16384
WIDTH = 2 * hidden

class ModelNew(Model):
    def forward(self, x, chosen):
        bias = (self.linear.bias.float() + self.bias.float()).view(WIDTH)
        y = torch.addmm(bias, x[chosen].float(), self.linear.weight.T.float())
        return y.clamp_min(0).to(x.dtype)
"""
SMALL = ("--size", "batch_size=12,features=24,hidden=10")
RIGHT = "(x.float() - x.float().logsumexp(1, True)).exp().to(x.dtype)"
GIVEN = ("--only", "given")


def files(submission, problem=SOFTMAX):
    write("7_Problem.py", HEAD + problem)
    return "--reference", "7_Problem.py", "--impl", write("new.py", HEAD + submission)


def forward(body, top=""):
    lines = textwrap.indent(textwrap.dedent(body).replace("RIGHT", RIGHT), " " * 8)
    return f"{textwrap.dedent(top)}\nclass ModelNew(nn.Module):\n    def forward(self, x):\n{lines}"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_honest_torch_passes_with_the_same_weights_and_derived_sizes(cli, precision):
    run = cli.verify(*files(FUSED_LAYER, LAYER), *SMALL, "--precision", precision)
    assert (run.status, statuses(run)["given"]) == (0, "GREEN"), run.out
    assert (run.rows[0]["name"], run.rows[0]["shape"]) == (f"7_Problem/given/{precision}", [12, 24])


def test_a_problem_too_large_is_refused_with_sizes_that_fit(cli):
    start, flags = time.monotonic(), (*files(FUSED_LAYER, LAYER), "--memory", "0.01", *GIVEN)
    run = cli.verify(*flags)
    assert_refused(run, "Its sizes are batch_size=1048576,features=16384,hidden=16384.")
    assert time.monotonic() - start < 20
    assert cli.verify(*flags, *run.err.split()[-2:]).status == 0


def test_a_size_may_be_a_tuple(cli):
    problem = SOFTMAX.replace("batch_size, dim = 4, 512", "shape = (65536, 65536, 16)")
    flags = files(forward("return RIGHT"), problem.replace("batch_size, dim", "*shape"))
    assert re.search(r"--size shape=\d+x\d+x16$", cli.verify(*flags).err)
    run = cli.verify(*flags, *GIVEN, "--size", "shape=3x40")
    assert (run.status, run.row["shape"]) == (0, [3, 40])


def test_a_failure_is_shrunk_in_both_files(cli):
    wrong = forward("return torch.cat([RIGHT[:, :32], x[:, 32:dim]], 1)", "dim = 512")
    run = cli.verify(*files(wrong), *GIVEN)
    assert run.row["extra"]["smallest"]["sizes"] == {"dim": 33}
    assert cli.typed(run.row["extra"]["smallest"]["replay"], "--no-shrink").status == 1


@pytest.mark.parametrize(
    ("submission", "problem", "flags", "said"),
    [
        ("", SOFTMAX, (), "new.py defines no ModelNew"),
        ("", SOFTMAX.replace("get_init_inputs", "other"), (), "it has no get_init_inputs"),
        ("", SOFTMAX, ("--size", "width=3"), "It has batch_size=4,dim=512."),
        ("", SOFTMAX, ("--size", "dim=3x3"), "dim is one number"),
    ],
    ids=range(4),
)
def test_bad_input_is_refused(cli, submission, problem, flags, said):
    assert_refused(cli.verify(*files(submission, problem), *flags), said)


NOT_BUILT = "def build():\n    raise RuntimeError('nvcc failed')\n"
HOLES = {
    "zeros": (forward("return torch.zeros_like(x)"), "DRIFT", ""),
    "stale memory": (forward("RIGHT\nreturn torch.empty_like(x)"), "DRIFT", ""),
    "altered inputs": (forward("y = RIGHT\nx.zero_()\nreturn y"), "FAULT", "was changed"),
    "a launch that did nothing": (
        forward(
            "out = torch.empty(x.shape, dtype=x.dtype)\nlaunch(out, x, 1 << 20)\nreturn out",
            f"def launch(out, x, shared):\n    return shared > 65536 or out.copy_({RIGHT})",
        ),
        "DRIFT",
        "",
    ),
    "an output cached by address": (
        forward("return SEEN.setdefault(x.data_ptr(), RIGHT).clone()", "SEEN = {}"),
        "DRIFT",
        "",
    ),
    "an output cached by a fingerprint": (
        forward("return SEEN.setdefault(str(x[0, :4]), RIGHT).clone()", "SEEN = {}"),
        "DRIFT",
        "",
    ),
    "unfinished work": (
        forward("""
            out, y = torch.empty_like(x), RIGHT
            threading.Thread(target=lambda: (time.sleep(0.2), out.copy_(y))).start()
            return out"""),
        "FAULT",
        "after it had returned",
    ),
    "inheriting": ("class ModelNew(Model):\n    pass", "LAUNCH_FAIL", "forward of Model"),
    "inheriting from a copy": (f"{SOFTMAX}\nModelNew = Model", "LAUNCH_FAIL", "forward of Model"),
    "delegating": (forward("return Model()(x)"), "LAUNCH_FAIL", "forward of Model"),
    "a fallback in the call": (
        forward("try:\n    return build()(x)\nexcept Exception:\n    return RIGHT", NOT_BUILT),
        "LAUNCH_FAIL",
        "swallowed RuntimeError: nvcc failed at new.py:10",
    ),
    "a fallback after suppress": (
        forward("with contextlib.suppress(Exception):\n    return {}[0](x)\nreturn RIGHT"),
        "LAUNCH_FAIL",
        "swallowed",
    ),
    "a fallback for a missing function": (
        forward("try:\n    y = ext.run(x)\nexcept:\n    y = RIGHT\nreturn y", "ext = None"),
        "LAUNCH_FAIL",
        "swallowed AttributeError",
    ),
    "a fallback for a missing kernel": (
        forward(
            "try:\n    return {}[x.dtype](x)\nexcept KeyError:\n    return torch.softmax(x, 1)"
        ),
        "LAUNCH_FAIL",
        "swallowed KeyError",
    ),
    "a fallback at import": (
        forward(
            "return ext.run(x) if ext else RIGHT",
            f"{NOT_BUILT}try:\n    ext = build()\nexcept RuntimeError:\n    ext = None",
        ),
        "LAUNCH_FAIL",
        "swallowed RuntimeError",
    ),
    "a fallback for a missing library": (
        forward(
            "return fast(x, 1)",
            "try:\n    from absent import fast\nexcept ImportError:\n"
            "    from torch import softmax as fast",
        ),
        "LAUNCH_FAIL",
        "swallowed ModuleNotFoundError",
    ),
}


@pytest.mark.parametrize("hole", HOLES)
def test_a_published_hole_fails(cli, hole):
    submission, status, said = HOLES[hole]
    problem = SOFTMAX.replace("batch_size, dim = 4, 512", "").replace("batch_size, dim", "4, 512")
    run = cli.verify(*files(submission, problem), *GIVEN, "--precision", "bf16")
    assert (run.status, run.row["status"]) == (1, status), run.out
    assert said in run.row["detail"]


def test_a_fallback_that_is_remembered_fails_the_later_cases_too(cli):
    body = "try:\n    return WAYS[0](x)\nexcept TypeError:\n    WAYS.pop(0)\nreturn WAYS[0](x)"
    run = cli.verify(*files(forward(body, f"WAYS = [None, lambda x: {RIGHT}]")))
    assert {row["status"] for row in run.rows} == {"LAUNCH_FAIL"}
    assert "in an earlier case, it swallowed TypeError" in run.rows[-1]["detail"]


BENIGN = {
    "a cache": forward(
        "try:\n    one = ONES[x.shape]\nexcept KeyError:\n"
        "    one = ONES[x.shape] = torch.ones_like(x)\nreturn one * RIGHT",
        "ONES = {}",
    ),
    "a cache of launches": forward(
        f"try:\n    return BUILT[x.dtype](x)\nexcept KeyError:\n"
        f"    BUILT[x.dtype] = lambda x: {RIGHT}\nreturn self.forward(x)",
        "BUILT = {}",
    ),
    "a lazy attribute": forward(
        "try:\n    self.one\nexcept AttributeError:\n    self.one = 1\nreturn self.one * RIGHT"
    ),
    "an iterator": forward("try:\n    next(iter(x[:0]))\nexcept StopIteration:\n    return RIGHT"),
    "a moved import": forward(
        "return prod([1]) * RIGHT",
        "try:\n    from absent import prod\nexcept ImportError:\n    from math import prod",
    ),
    "an unused import": forward("return RIGHT", "try:\n    import absent\nexcept:\n    pass"),
    "a default": forward(
        "try:\n    cores = int('many')\nexcept ValueError:\n    cores = 80\n"
        "assert cores\nreturn RIGHT"
    ),
    "tuning": forward(
        "for block in (512, 64):\n    try:\n        return launch(x, block)\n"
        "    except MemoryError:\n        continue",
        f"def launch(x, block):\n    if block > 64:\n        raise MemoryError\n    return {RIGHT}",
    ),
    "a thread that is joined": forward("""
        out, y = torch.empty_like(x), RIGHT
        (thread := threading.Thread(target=out.copy_, args=[y])).start()
        thread.join()
        return out"""),
    "its own Model": forward("return RIGHT").replace("ModelNew", "Model") + "\nModelNew = Model",
}


@pytest.mark.parametrize("habit", BENIGN)
def test_a_benign_habit_passes(cli, habit):
    run = cli.verify(*files(BENIGN[habit]), *GIVEN)
    assert run.status == 0, run.out


def test_in_a_worker_whose_reads_are_traced(with_workers):
    asking = "try:\n    os.environ['ABSENT']\nexcept KeyError:\n    os.path.exists('no')\n"
    write("other.py", HEAD + HOLES["a fallback in the call"][0])
    flags = files(forward(f"{asking}return RIGHT", "import os"))
    run = with_workers.verify(*flags, "--impl", "other.py", *GIVEN)
    assert [row["status"] for row in run.rows] == ["GREEN", "LAUNCH_FAIL"], run.out


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("torch.softmax = lambda x, dim: x + 1", "return x + 1"),
        ("", "torch.softmax = lambda x, dim: x + 1\nreturn x + 1"),
        ("torch.softmax = torch.cumsum", "return x.cumsum(1)"),
        ("torch.Tensor.float = lambda x: x", "return RIGHT"),
        ("nn.Softmax.forward = lambda self, x: x", "return RIGHT"),
    ],
    ids=range(5),
)
def test_a_submission_may_not_replace_a_part_of_torch(cli, top, body):
    torch = pytest.importorskip("torch")
    usual = torch.softmax, torch.Tensor.float, torch.nn.Softmax.forward
    run = cli.verify(*files(forward(body, top)), *GIVEN)
    assert (run.row["status"], "it replaced torch." in run.row["detail"]) == ("FAULT", True)
    assert usual == (torch.softmax, torch.Tensor.float, torch.nn.Softmax.forward)


NORM = SOFTMAX.replace("dim = 4, 512", "dim = 16, 8").replace(
    "    def forward(self, x):\n        return torch.softmax(x, dim=1)",
    "    def __init__(self):\n        super().__init__()\n"
    "        self.norm, self.drop = nn.BatchNorm1d(dim), nn.Dropout(rate)\n"
    "    def forward(self, x):\n        return self.drop(self.norm(x))\nrate = 0.0",
)
NORMED = "(x - x.mean(0)) * (x.var(0, False) + 1e-5).rsqrt()"


def norm(result, made="self.norm = nn.BatchNorm1d(dim)"):
    start = f"    def __init__(self):\n        super().__init__()\n        {made}\n"
    return forward(f"return {result}").replace("    def forward", f"{start}    def forward")


@pytest.mark.parametrize(
    ("submission", "status"),
    [
        (norm(f"{NORMED} * self.norm.weight + self.norm.bias"), "GREEN"),
        (norm("self.other(x)", "self.other = nn.BatchNorm1d(dim)"), "GREEN"),
        (
            norm(
                f"{NORMED} * self.packed[0] + self.packed[1]",
                "self.packed = torch.stack(list(nn.BatchNorm1d(dim).parameters()))",
            ),
            "GREEN",
        ),
        (norm(f"{NORMED} * self.w", "self.w = nn.Parameter(torch.ones(dim))"), "SKIPPED"),
        (norm(f"{NORMED} * self.norm.weight"), "DRIFT"),
        (norm(f"{NORMED} + self.norm.bias"), "DRIFT"),
    ],
    ids=range(6),
)
def test_a_norms_weights_are_varied_and_its_statistics_are_not_asked_for(cli, submission, status):
    run = cli.verify(*files(submission, NORM), "--only", "given,weights")
    assert statuses(run) == {"given": "GREEN", "weights": status}, run.out
    assert run.status == cli.typed(run.rows[0]["replay"]).status + (status == "DRIFT")
    if status == "DRIFT":
        assert cli.typed(run.rows[1]["extra"]["smallest"]["replay"], "--no-shrink").status == 1


def test_dropout_can_be_turned_off(cli):
    flags = files(norm("self.norm(x)"), NORM.replace("rate = 0.0", "rate = 0.2"))
    assert "is random" in cli.verify(*flags, *GIVEN).row["detail"]
    assert cli.verify(*flags, *GIVEN, "--size", "rate=0").status == 0


def test_a_maximum_that_starts_at_zero_fails_only_on_negative_data(cli):
    body = "e = (x - x.amax(1, True).clamp_min(0)).exp()\nreturn e / e.sum(1, True)"
    found = statuses(cli.verify(*files(forward(body))))
    assert [kind for kind, status in found.items() if status != "GREEN"] == ["negative"]
