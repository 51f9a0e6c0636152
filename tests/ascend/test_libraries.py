"""With the stand-in as a shared library: its strictness, then the build that is meant for CANN."""

import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from ascend.acl import BOOL, FLOAT, TO_DEVICE, TO_HOST, Acl, Attention, as_cann
from ascend.tools import ROOT, copy_of_checkout, only, stand_in, verify
from needs import need

OUR_HEADERS = ROOT / "csrc/acl_standin/include"
REAL_HEADERS = ROOT / ".toolchains/acl-headers"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return as_cann(tmp_path_factory.mktemp("library"))


@pytest.fixture
def acl(library):
    acl = Acl(library)
    assert acl.aclInit(None) == acl.aclrtSetDevice(0) == 0
    yield acl
    acl.aclFinalize()


@pytest.fixture
def call(acl):
    return Attention(acl)


def test_nothing_runs_before_the_sync_and_new_memory_is_nan(acl, call):
    assert call.plan() == call.launch() == 0
    assert np.isnan(np.frombuffer(acl.read(call.output, call.BYTES), "f2")).all()
    assert call.sync() == 0
    assert acl.read(call.output, call.BYTES) == call.ONES


def test_an_executor_is_good_for_one_run(call):
    assert [call.plan(), call.launch(), call.launch()] == [0, 0, 161002]


def test_the_workspace_must_be_as_large_as_was_asked(call):
    assert [call.plan(), call.launch(lacking=1)] == [0, 161002]


def test_tensors_must_live_until_the_launch_and_memory_until_the_sync(acl, call):
    assert call.plan() == call.launch() == call.plan() == acl.aclDestroyTensor(call.query) == 0
    assert call.launch() == 161002
    assert acl.aclrtFree(call.inputs) == 0
    assert call.sync() == 507015


def test_a_stream_with_work_cannot_be_destroyed(acl, call):
    assert call.plan() == call.launch() == 0
    assert acl.aclrtDestroyStream(call.stream) == 107000


def test_a_list_owns_its_members(acl, call):
    assert acl.list_of(call.member) is None
    assert acl.aclDestroyTensor(call.member) == 161002
    assert [acl.aclDestroyTensorList(call.key) for _ in range(2)] == [0, 161002]
    assert acl.aclDestroyTensor(call.member) == 161002


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("query", lambda c: None, "query is null"),
        ("query", lambda c: c.acl.tensor(1 << 20, c.SHAPE), "not device memory"),
        ("query", lambda c: c.acl.tensor(c.inputs + 32, c.SHAPE), "past the end"),
        ("query", lambda c: c.acl.tensor(c.inputs, c.SHAPE, strides=(96, 16, 32, 1)), "contiguous"),
        ("query", lambda c: c.acl.tensor(c.acl.memory(384), c.SHAPE, FLOAT), "fp16 or bf16"),
        ("value", lambda c: c.acl.list_of(c.acl.tensor(c.inputs, (1, 2, 1, 16))), "differ in"),
        ("out", lambda c: c.query, "overlaps an input"),
        ("heads", lambda c: 3, "numHeads is not"),
        ("layout", lambda c: b"BSND", "numHeads is not"),
        ("sparse_mode", lambda c: 3, "need attenMask"),
        ("precision", lambda c: 1, "high-precision"),
    ],
)
def test_the_operator_refuses(acl, call, name, make, cause):
    setattr(call, name, make(call))
    assert call.plan() == (161001 if "null" in cause else 161002)
    assert cause in acl.message()
    assert acl.message() == ""


def test_a_causal_mask_must_be_the_large_triangle(acl, call):
    visible = acl.memory(2048**2, np.tri(2048, dtype=np.uint8).tobytes())
    call.sparse_mode, call.mask = 2, acl.tensor(visible, (3, 3), BOOL)
    assert call.plan() == 161002
    call.mask = acl.tensor(visible, (1, 1, 2048, 2048), BOOL)
    assert [call.plan(), call.launch(), call.sync()] == [0, 0, 507015]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_add_rms_norm_rounds_as_its_kernel_does(acl, dtype):
    """Before gamma too, and the sum only in fp16."""
    x1, x2, gamma = (np.random.default_rng(n).normal(size=64).astype(dtype) for n in range(3))
    y, total, rstd = np.empty_like(x1), np.empty_like(x1), np.empty(1, "f4")
    assert acl.run("aclnnAddRmsNorm", x1, x2, gamma, 0.0, y, rstd, total) == 0
    source = x1.astype("f4") + x2.astype("f4") if dtype is bfloat16 else total.astype("f4")
    assert (total == x1 + x2).all()
    assert (y == (source * rstd).astype(dtype) * gamma).all()


def test_attention_update_drops_a_part_whose_lse_is_infinite(acl):
    logs = [np.array([np.inf, -np.inf], "f4"), np.zeros(2, "f4")]
    parts, out = [np.full((2, 8), n, "f4") for n in (3, 5)], np.empty((2, 8), "f4")
    assert acl.run("aclnnAttentionUpdate", logs, parts, 0, out, None) == 0
    assert (out == 5).all()


def ones(*shape, dtype="f2"):
    return np.ones(shape, dtype)


def cache_write(cache, *slots):
    keys, modes = ones(len(slots), 2, 8), (b"Norm", b"None")
    arrays = keys, cache, np.array(slots, "i4"), keys, ones(*cache.shape)
    return "aclnnScatterPaKvCache", *arrays, None, None, None, *modes, None, None


def chunks(beta=1, key=1, length=2):
    q, state = ones(2, 1, 4, dtype=bfloat16), ones(1, 1, 4, 4, dtype=bfloat16)
    arrays = q, np.full_like(q, key), q, np.full((2, 1), beta, bfloat16), state
    rest = np.array([length], "i4"), None, c_float(1), q.copy(), state.copy()
    return "aclnnChunkGatedDeltaRule", *arrays, *rest


def unpermute(*places):
    arrays = ones(2, 8), np.array(places, "i4"), None
    return "aclnnMoeTokenUnpermute", *arrays, 0, None, ones(2, 8)


def select(index, out):
    return "aclnnIndexSelect", ones(2, 8), 0, index, out


@pytest.mark.parametrize(
    ("given", "status"),
    [
        (cache_write(ones(4, 2, 2, 8)[::2], 0, 3), 0),
        (cache_write(ones(2, 2, 2, 16)[..., :8], 0, 3), 161002),
        (cache_write(ones(1, 2, 2, 8), 0, 1, 0), 561002),
        (cache_write(ones(2, 2, 2, 8), 3, 3), 507015),
        (chunks(), 0),
        (chunks(beta=2), 507015),
        (chunks(key=2), 507015),
        (chunks(length=1), 507015),
        (unpermute(1, 0), 0),
        (unpermute(1, 1), 507015),
        (select(ones(2, dtype="i4"), ones(2, 8)), 0),
        (select(ones(4, dtype="i4")[::2], ones(2, 8)), 161002),
        (select(ones(2, dtype="i4"), ones(2, 16)[:, :8]), 161002),
        (("aclnnGemmaRmsNorm", ones(8), ones(4), 0.0, ones(8), ones(1, dtype="f4")), 561002),
        (("aclnnApplyTopKTopP", ones(1, 8), np.array([2], "f2"), None, ones(1, 8)), 507015),
    ],
)
def test_an_operator_keeps_to_its_reference(acl, given, status):
    assert acl.run(*given) == status, acl.message()


def test_the_ascend_950_does_not_run_v2(call, monkeypatch):
    monkeypatch.setenv("ACL_STANDIN_CHIP", "Ascend950")
    assert call.plan() == 361001


def test_a_tensor_must_be_aligned_and_within_its_storage(acl, call):
    assert acl.tensor(call.inputs + 16, (8,)) is None
    assert "aligned to 32" in acl.message()
    assert acl.tensor(call.inputs, (2, 8), strides=(16, 2)) is None
    assert "count elements" in acl.message()


def test_copies_and_frees_are_checked(acl):
    memory, host = acl.memory(64), bytes(128)
    assert acl.aclrtMemcpy(memory, 64, host, 65, TO_DEVICE) == 100000
    assert acl.aclrtMemcpy(memory + 1, 64, host, 64, TO_DEVICE) == 107000
    assert acl.aclrtMemcpy(memory, 64, host, 64, TO_HOST) == 107000
    assert [acl.aclrtFree(at) for at in (memory + 32, memory, memory)] == [107000, 0, 107000]
    assert acl.aclrtMemcpy(memory, 64, host, 64, TO_DEVICE) == 107000
    assert [acl.aclrtMalloc(host, size, 0) for size in (0, 1 << 40)] == [100000, 207001]


def test_devices_and_threads_are_apart(acl, call):
    assert [acl.aclInit(None), acl.aclrtSetDevice(8), acl.aclrtSetDevice(1)] == [100002, 107001, 0]
    assert [call.plan(), call.sync()] == [161002, 107003]
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(call.sync).result() == 107002
    assert [acl.aclrtResetDevice(1), call.sync()] == [0, 107002]


def test_leaks_fail_aclfinalize(acl, call):
    assert [call.plan(), acl.aclFinalize()] == [0, 100000]
    assert acl.message() == (
        "leaked 2 allocations, 1 stream, 3 tensors, 1 tensor list, 1 executor, 1 device"
    )
    assert acl.aclrtSetDevice(0) == 100001


@pytest.mark.parametrize(("ending", "status"), [("", 70), ("string_at(p, 1)", -signal.SIGSEGV)])
def test_a_program_must_finalize_and_never_touch_device_memory(library, ending, status):
    program = f"""from ctypes import *
acl, p = CDLL({str(library)!r}), c_void_p()
assert acl.aclInit(None) == acl.aclrtSetDevice(0) == acl.aclrtMalloc(byref(p), c_size_t(8), 0) == 0
{ending}"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == status


def real_headers():
    need((REAL_HEADERS / "acl/acl.h").exists(), "Huawei's acl.h (see .ci/setup)")
    return REAL_HEADERS


def test_our_acl_header_agrees_with_huaweis():
    ours = (OUR_HEADERS / "acl/acl.h").read_text()
    constants = re.findall(r"(ACL_\w+) = (\d+)", ours)
    functions = re.findall(r"^(?:aclError|const char\*) \w+\([^;]*;", ours, re.MULTILINE)
    assert (len(constants), len(functions)) == (27, 15)
    lines = [f"static_assert({name} == {value});" for name, value in constants]
    lines += [f'extern "C" {function}' for function in functions]  # another signature conflicts
    source = "\n".join(["#include <acl/acl.h>", *lines])
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{real_headers()}", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_with_cann_the_same_source_is_linked_to_its_libraries(library, capsys, monkeypatch):
    """This CANN has the real acl.h. Behind it is the stand-in, and every row must still say so."""
    cann, cpu = Path("cann").absolute(), platform.machine()
    shutil.copytree(OUR_HEADERS, cann / "include", ignore=shutil.ignore_patterns("acl"))
    shutil.copytree(real_headers(), cann / "include", dirs_exist_ok=True)
    (cann / "include/aclnnop/level2").mkdir()  # where some releases keep some headers
    (swi_glu := cann / "include/aclnnop/level2/aclnn_swi_glu.h").write_text(
        "aclnnStatus aclnnSwiGluGetWorkspaceSize("
        "const aclTensor*, int64_t dim, const aclTensor*, uint64_t*, aclOpExecutor**);"
    )
    (cann / "lib64").mkdir()
    for name in ("ascendcl", "nnopbase", "opapi"):
        (cann / f"lib64/lib{name}.so").symlink_to(library)
    (cann / f"{cpu}-linux").mkdir()
    (cann / f"{cpu}-linux/ascend_toolkit_install.info").write_text("version=8.2.RC1\n")

    checkout = copy_of_checkout(Path("checkout").absolute())
    subprocess.run(
        [sys.executable, "-m", "kernelproof", "build", "--backend", "npu", "--arch", "cann"],
        cwd=checkout,
        env={**os.environ, "ASCEND_HOME_PATH": cann, "PYTHONPATH": checkout / "python"},
        check=True,
    )
    program = checkout / f"prebuilt/ascend-8.2.RC1-{cpu}/test_aclnn"
    assert (checkout / "build/test_aclnn").resolve() == program
    assert os.fsencode(cann) not in program.read_bytes()

    shutil.copytree(stand_in().parent, checkout / "prebuilt/ascend-standin")
    flags = ("--backend", "npu", "--prebuilt", checkout / "prebuilt", *only([64]))
    unsourced = verify(capsys, *flags, "--on", "hardware")
    assert unsourced.status == 3
    assert "libascendcl.so" in unsourced.err
    assert "set_env.sh" in unsourced.err

    monkeypatch.setenv("LD_LIBRARY_PATH", str(cann / "lib64"))
    rows = verify(capsys, *flags, "--only", "rms_norm/with+tail", "--devices", "0").rows
    assert {"attention", "rms_norm"} <= {row["family"] for row in rows}
    seen = {(row["status"], row["ran_on"], row["extra"]["target"]) for row in rows}
    assert seen == {("GREEN", "stand-in", program.parent.name)}
    assert verify(capsys, *flags, "--on", "hardware").status == 3

    # An operator whose header differs from our declaration does not build.
    swi_glu.write_text(swi_glu.read_text().replace("int64_t dim", "int32_t dim"))
    source = checkout / "build" / program.parent.name / "ops.cpp"
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{cann}/include", f"-I{ROOT}/csrc", source]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert (said.count("error:"), "kSwiGlu.agrees_with" in said) == (1, True), said
