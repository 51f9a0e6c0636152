"""Definitions, workloads and solutions in FlashInfer-Bench's form, and the traces that come out."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from matching.reference_files import assert_refused, cli, statuses, with_workers  # noqa: F401
from verifier.tools import write

# ruff: noqa: F811 (fixtures)

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

DEFINITION = {
    "name": "pick_h32",
    "op_type": "gather",
    "axes": {
        "rows": {"type": "var"},
        "picks": {"type": "var"},
        "hidden": {"type": "const", "value": 32},
    },
    "constraints": ["rows >= 2"],
    "inputs": {
        "table": {"shape": ["rows", "hidden"], "dtype": "bfloat16"},
        "ids": {"shape": ["picks"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "picked": {"shape": ["picks", "hidden"], "dtype": "bfloat16"},
        "sums": {"shape": ["picks"], "dtype": "float32"},
    },
    "reference": (
        "import torch\n\n@torch.no_grad()\ndef run(table, ids, scale):\n"
        "    x = table[ids.long()].float() * scale\n"
        "    return x.to(torch.bfloat16), x.sum(-1)\n"
    ),
}
BLOB = "./blob/workloads/gather/ids.safetensors"
START = "import torch\n\ndef run(table, ids, scale{}):\n    x = scale * table.float()[ids]\n"
PASSING = START.format(", picked, sums") + "    picked.copy_(x)\n    sums.copy_(x.sum(1))\n"
RETURNING = START.format("") + "    return x.bfloat16(), x.sum(1)\n"
FLAGS = ("--reference", "set/definitions/gather/pick_h32.json", "--impl", "solution.json")
TRACED = (*FLAGS, "--only", "given-aaaa", "--traces", "traces.jsonl")


def workload(uuid="aaaaaaaa-1", rows=9, **stored):
    ids = {"type": "safetensors", "path": BLOB, "tensor_key": "ids", **stored}
    inputs = {"table": {"type": "random"}, "ids": ids, "scale": {"type": "scalar", "value": 0.3}}
    entry = {"uuid": uuid, "axes": {"rows": rows, "picks": 5}, "inputs": inputs}
    return {"definition": "pick_h32", "solution": None, "workload": entry, "evaluation": None}


def data_set(*workloads, **changes):
    write(FLAGS[1], json.dumps(DEFINITION | changes))
    lines = map(json.dumps, workloads or [workload(), workload("bbbbbbbb-2", 40)])
    write("set/workloads/gather/pick_h32.jsonl", "\n".join(lines))
    ids = torch.tensor([1, 0, 1, 1, 0], dtype=torch.int32)
    safetensors.save_file({"ids": ids, "long": ids.long()}, write(f"set/{BLOB}", ""))


def solution(source=PASSING, more=(), name="mine", **spec):
    spec = {"language": "python", "target_hardware": ["cpu"], "entry_point": "main.py::run"} | spec
    sources = {spec["entry_point"].partition("::")[0]: source, **dict(more)}
    entry = {"name": name, "definition": "pick_h32", "author": "a test", "spec": spec}
    entry["sources"] = [{"path": path, "content": text} for path, text in sources.items()]
    Path("solution.json").write_text(json.dumps(entry))


def traces():
    return [json.loads(line) for line in Path("traces.jsonl").read_text().splitlines()]


def test_every_workload_passes_and_gets_a_timed_trace(cli):
    data_set()
    solution()
    run = cli.verify(*FLAGS, "--traces", "traces.jsonl")
    assert (run.status, len(run.rows), set(statuses(run).values())) == (0, 16, {"GREEN"}), run.out
    first, second = traces()
    assert (first["workload"], first["solution"]) == (workload()["workload"], "mine")
    assert first["evaluation"]["status"] == second["evaluation"]["status"] == "PASSED"
    ours, theirs, speedup = first["evaluation"]["performance"].values()
    assert 0 < ours < 100 and speedup == theirs / ours
    assert first["evaluation"]["correctness"]["max_absolute_error"] < 0.01
    assert cli.typed(run.rows[-1]["replay"]).status == 0
    if importlib.util.find_spec("flashinfer_bench"):
        importlib.import_module("flashinfer_bench.data").Trace.model_validate(first)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (RETURNING, "PASSED"),
        (START.format("") + "    return {'sums': x.sum(1), 'picked': x.bfloat16()}", "PASSED"),
        ("from .parts.inner import run", "PASSED"),
        (RETURNING.replace("scale *", "1.02 * scale *"), "INCORRECT_NUMERICAL"),
        (RETURNING.replace("x.sum(1)", "x.sum(0)"), "INCORRECT_SHAPE"),
        (RETURNING.replace(", x.sum(1)", ""), "INCORRECT_SHAPE"),
        (RETURNING.replace("bfloat16", "half"), "INCORRECT_DTYPE"),
        (RETURNING.replace("[ids]", "[ids + 99]"), "RUNTIME_ERROR"),
        ("def run(:", "COMPILE_ERROR"),
        ("def other(): pass", "COMPILE_ERROR"),
    ],
    ids=range(10),
)
def test_each_status_has_the_fields_that_it_may(cli, source, status):
    data_set()
    solution(source, {"parts/inner.py": RETURNING}, destination_passing_style=False)
    run = cli.verify(*TRACED)
    [evaluation] = [trace["evaluation"] for trace in traces()]
    assert (evaluation["status"], run.status) == (status, int(status != "PASSED")), run.out
    assert ("performance" in evaluation) == (status == "PASSED")
    assert ("correctness" in evaluation) == (status in ("PASSED", "INCORRECT_NUMERICAL"))


def test_an_unwritten_destination_fails_and_only_free_axes_shrink(cli):
    data_set()
    solution(PASSING.replace("sums.copy_", "id"))
    run = cli.verify(*FLAGS, "--only", "given-bbbb")
    assert run.row["status"] == "DRIFT"
    assert run.row["extra"]["smallest"]["sizes"] == {"rows": 2, "picks": 5}


def test_a_failure_on_varied_data_is_no_pass(cli):
    data_set(workload())
    solution(PASSING.replace("table.float()", "table.float().clamp(-9, 9)"))
    assert statuses(cli.verify(*FLAGS, "--traces", "traces.jsonl"))["given-aaaaaaaa"] == "GREEN"
    assert traces()[0]["evaluation"]["status"] == "INCORRECT_NUMERICAL"


def test_what_was_not_verified_has_no_trace_and_other_traces_stay(cli):
    data_set()
    for name in ("other", "mine", "mine"):
        solution(name=name)
        cli.verify(*TRACED)
    assert [trace["solution"] for trace in traces()] == ["other", "mine"]
    run = cli.verify(*FLAGS, "--only", "signs-aaaa", "--traces", "traces.jsonl")
    assert "None for 1 workloads" in run.out
    assert [trace["solution"] for trace in traces()] == ["other"]


def test_an_inconclusive_workload_has_no_trace(cli):
    data_set(reference=DEFINITION["reference"].replace("* scale", "* torch.rand(32)"))
    solution()
    run = cli.verify(*TRACED)
    assert (run.status, run.row["status"], traces()) == (1, "SKIPPED", [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host without a GPU")
def test_a_missing_toolchain_gives_a_clear_row(cli):
    data_set()
    solution("// a kernel", language="cuda", entry_point="main.cu::run")
    run = cli.verify(*TRACED)
    assert (run.status, run.row["status"], traces()) == (1, "SKIPPED", [])
    assert "a cuda solution needs a GPU" in run.out


def test_named_workloads_a_python_file_a_bom_and_crlf(cli):
    data_set()
    lines = "\r\n\r\n".join(
        map(json.dumps, [workload("c"), {"definition": "other"}, workload("c")])
    )
    Path("mine.jsonl").write_text(lines, "utf-8-sig")
    Path(FLAGS[1]).write_text(json.dumps(DEFINITION), "utf-8-sig")
    flags = *FLAGS[:3], write("mine.py", PASSING), "--workloads", "mine.jsonl", "--only", "given"
    run = cli.verify(*flags)
    assert (run.status, run.row["name"]) == (0, "pick_h32/given-c/bf16"), run


def link_out():
    Path("set", BLOB).rename("outside")
    Path("set", BLOB).symlink_to(Path("outside").absolute())


BAD = {
    "outside the data set": lambda: data_set(workload(path="../solution.json")),
    "which is outside the data set": link_out,
    "which is not a file": lambda: data_set(workload(path="absent")),
    "only a Git LFS pointer": lambda: write(f"set/{BLOB}", "version https://git-lfs.github.com"),
    "is truncated": lambda: write(f"set/{BLOB}", "abc"),
    "has only long, ids": lambda: data_set(workload(tensor_key="absent")),
    "expected I32 [5]": lambda: data_set(workload(tensor_key="long")),
    "workload.axes.rows is -1": lambda: data_set(workload(rows=-1)),
    "--skip=-bbbbbbbb/": lambda: data_set(workload(), workload("bbbbbbbb", 10**12)),
    "line 1 of": lambda: write("set/workloads/gather/pick_h32.jsonl", "{"),
    "Name their file with --workloads": lambda: shutil.rmtree("set/workloads"),
    "axes is missing": lambda: write(FLAGS[1], "{}"),
    "is a solution": lambda: shutil.copy("solution.json", FLAGS[1]),
    "inputs.x.shape is ['n']": lambda: data_set(inputs={"x": {"shape": ["n"], "dtype": "int8"}}),
    "defines no function `run`": lambda: data_set(reference="pass"),
    "stays inside the solution's folder": lambda: solution(more={"../escaped.py": "pass"}),
    "sources.1.path is '/": lambda: solution(more={str(Path("escaped.py").absolute()): "pass"}),
    "spec.language is 'rust'": lambda: solution(language="rust"),
    "FILE::FUNCTION": lambda: solution(entry_point="main.py"),
    "holds no traces": lambda: write("traces.jsonl", json.dumps(workload())),
}


@pytest.mark.parametrize("said", BAD)
def test_bad_input_is_refused_before_anything_is_written(cli, said):
    data_set()
    solution()
    BAD[said]()
    before = set(Path().rglob("*"))
    assert_refused(cli.verify(*FLAGS, "--traces", "traces.jsonl"), said)
    assert set(Path().rglob("*")) == before


TRITON = """
import triton, triton.language as tl

@triton.jit
def pick(table, ids, scale, picked, sums):
    row, column = tl.program_id(0), tl.arange(0, 32)
    x = tl.load(table + 32 * tl.load(ids + row) + column).to(tl.float32) * scale
    tl.store(picked + 32 * row + column, x.to(tl.bfloat16))
    tl.store(sums + row, tl.sum(x))

def run(table, ids, scale, picked, sums):
    pick[len(ids),](table, ids, scale, picked, sums)
"""


def test_a_triton_solution_in_a_worker_is_reused_with_its_timings(with_workers, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    data_set()
    solution(TRITON, language="triton")
    run = with_workers.verify(*TRACED)
    assert run.status == 0, run.out
    [first] = traces()
    assert "Reused 1 of 1" in with_workers.verify(*TRACED, "--changed").out
    assert traces()[0]["evaluation"]["performance"] == first["evaluation"]["performance"]


LOOP = """
    for (int row = 0; row < ids.size(0); ++row) {
        auto* from = (uint16_t*)table.data_ptr() + 32 * ((int*)ids.data_ptr())[row];
        float& sum = ((float*)sums.data_ptr())[row] = 0;
        for (int column = 0; column < 32; ++column) {
            union { uint32_t bits; float value; } x = {uint32_t(from[column]) << 16};
            sum += x.value *= scale;
            x.bits += 0x7fff + (x.bits >> 16 & 1);
            ((uint16_t*)picked.data_ptr())[32 * row + column] = x.bits >> 16;
        }
    }
"""
FUNCTION = f"void run(T table, T ids, double scale, T picked, T sums) {{{LOOP}}}\n"
CPP = {
    "torch": f"#include <torch/extension.h>\nusing T = at::Tensor;\n{FUNCTION}"
    'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }',
    "tvm-ffi": "#include <tvm/ffi/container/tensor.h>\n#include <tvm/ffi/function.h>\n"
    f"using T = tvm::ffi::TensorView;\n{FUNCTION}TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);",
}


@pytest.mark.parametrize("binding", [pytest.param("torch", marks=pytest.mark.soak), "tvm-ffi"])
def test_a_cpp_solution(cli, binding):
    data_set()
    solution(CPP[binding], language="cpp", binding=binding, entry_point="main.cpp::run")
    run = cli.verify(*TRACED)
    if binding == "tvm-ffi" and not importlib.util.find_spec("tvm_ffi"):
        assert (run.status, "pip install apache-tvm-ffi" in run.row["detail"]) == (1, True)
    else:
        assert (run.status, traces()[0]["evaluation"]["status"]) == (0, "PASSED"), run.out


@pytest.mark.parametrize(("source", "is_passing"), [(RETURNING, True), (PASSING, False)], ids="tf")
def test_the_wrong_passing_style_is_named(cli, source, is_passing):
    data_set()
    solution(source, destination_passing_style=is_passing)
    said = f"Set destination_passing_style to {json.dumps(not is_passing)}"
    assert said in cli.verify(*TRACED).row["detail"]
