"""test_aclnn as its users call it: by hand, with variables and files."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ascend.tools import stand_in

BASIC = {"NUM_HEADS": 4, "Q_LEN": 3, "HEAD_DIM": 16, "KV_LEN": 9, "DEVICE_ID": 0, "IO_DIR": "."}
OUTPUT = Path("output_o.bin")


def write_inputs(**changes):
    sizes, rng = {"BATCH": 1, **BASIC, **changes}, np.random.default_rng(0)
    q_shape = (sizes["NUM_HEADS"], sizes["Q_LEN"])
    kv_shape = (sizes.get("NUM_KV_HEADS", sizes["NUM_HEADS"]), sizes["KV_LEN"])
    arrays = []
    for name, shape in zip("qkv", (q_shape, kv_shape, kv_shape), strict=True):
        arrays.append(rng.normal(size=(sizes["BATCH"], *shape, sizes["HEAD_DIM"])).astype("f2"))
        layout = (0, 2, 1, 3) if sizes.get("LAYOUT") == "BSND" else (0, 1, 2, 3)
        arrays[-1].transpose(layout).tofile(f"{name}.bin")
    return [array.astype(np.float64) for array in arrays]


def run(*arguments, preexec_fn=None, **changes):
    variables = {name: str(v) for name, v in {**BASIC, **changes}.items() if v is not None}
    return subprocess.run(
        [stand_in(), *arguments],
        env=variables,
        capture_output=True,
        text=True,
        preexec_fn=preexec_fn,
    )


def failure(*arguments, **changes):
    """Its lines on standard error. An earlier run's output must be gone."""
    OUTPUT.write_bytes(b"stale")
    done = run(*arguments, **changes)
    assert done.returncode == 1
    assert not list(Path().glob("output_o.bin*"))
    return done.stderr.splitlines()


@pytest.mark.parametrize("chip", ["Ascend910B3", "Ascend950PR"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"Q_LEN": 1, "HEAD_DIM": 5},
        {"BATCH": 2, "NUM_KV_HEADS": 2, "LAYOUT": "BSND"},
        {"CAUSAL": "top_left"},
        {"CAUSAL": "bottom_right"},
        {"CAUSAL": "bottom_right", "Q_LEN": 12},
        {"CAUSAL": "top_left", "Q_LEN": 1, "BATCH": 3},
        {"CAUSAL": "bottom_right", "Q_LEN": 1},
        {"CAUSAL": "bottom_right", "KV_LEN": 9000},  # beyond the mask, and several pieces of a file
    ],
    ids=str,
)
def test_it_computes_attention(changes, chip):
    q, k, v = write_inputs(**changes)
    done = run(**changes, ACL_STANDIN_CHIP=chip)
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr == "ACL stand-in: this runs on the CPU, not on an NPU\n"

    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    diagonal = {None: keys, "top_left": 0, "bottom_right": keys - queries}[changes.get("CAUSAL")]
    weights = np.exp(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) * np.tri(queries, keys, diagonal)
    due = weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    due = due.swapaxes(1, 2) if "LAYOUT" in changes else due
    np.testing.assert_allclose(np.fromfile(OUTPUT, "f2"), due.ravel(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in BASIC if name != "IO_DIR"])
@pytest.mark.parametrize("value", [None, "", "many", "4x", "4.0", "-1", "9" * 30, "4\n5"])
def test_a_missing_or_non_numeric_variable_is_one_line(name, value):
    write_inputs()
    [line] = failure(**{name: value})
    assert line.startswith(f"test_aclnn: {name} is " + ("'" if value else "not set"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Q_LEN": 0}, "Q_LEN is '0', expected a whole number from 1"),
        ({"NUM_KV_HEADS": 3}, "expected a divisor of NUM_HEADS, 4"),
        ({"CAUSAL": "1"}, "expected top_left or bottom_right"),
        ({"DTYPE": "fp32"}, "expected fp16 or bf16"),
        ({"LAYOUT": "BSH"}, "expected BNSD or BSND"),
        (dict.fromkeys(["BATCH", "Q_LEN", "HEAD_DIM"], 2**31 - 1), "over 2^60 elements"),
        (
            {"KV_LEN": 10},
            "k.bin is too short: it holds 1152 bytes, and the variables describe 1280",
        ),
        ({"Q_LEN": 2}, "q.bin is too long"),
        ({"DEVICE_ID": 8}, "DEVICE_ID is 8, but the device count is 8"),
        ({"DEVICE_ID": 2, "ASCEND_RT_VISIBLE_DEVICES": "2,5"}, "the device count is 2"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "5,2"}, "failed with 207004"),
        ({"ACL_STANDIN_FAIL": "aclInit"}, "ACL_STANDIN_FAIL holds 'aclInit', expected"),
    ],
    ids=str,
)
def test_other_wrong_input_is_one_line(changes, cause):
    write_inputs()
    [line] = failure(**changes)
    assert cause in line


def test_wrong_files_folders_and_arguments_are_one_line():
    write_inputs()
    assert "takes no arguments" in failure("--help")[0]
    assert run(IO_DIR=None).stderr == "test_aclnn: IO_DIR is not set\n"
    assert "cannot read gone/q.bin: No such file" in run(IO_DIR="gone").stderr
    Path("v.bin").unlink()
    assert failure() == ["test_aclnn: cannot read ./v.bin: No such file or directory"]
    Path("v.bin").mkdir()
    assert failure() == ["test_aclnn: ./v.bin is not a regular file"]


def test_an_output_that_cannot_be_written_whole_is_not_left():
    write_inputs()
    lines = failure(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert lines[-1] == "test_aclnn: cannot write ./output_o.bin: File too large"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"HEAD_DIM": 24}, "a multiple of 16"),
        ({"HEAD_DIM": 528}, "D is 528, above 512"),
        ({"NUM_HEADS": 257}, "N is 257, above 256"),
        ({"NUM_HEADS": 65, "NUM_KV_HEADS": 1}, "is 65, above 64"),
        ({"BATCH": 65537, "NUM_HEADS": 1, "Q_LEN": 1, "KV_LEN": 1}, "B is 65537, above 65536"),
    ],
    ids=str,
)
def test_the_operators_limits_reach_the_user(changes, cause):
    write_inputs(**changes)
    _banner, line = failure(**changes)
    assert "GetWorkspaceSize failed with 161002" in line
    assert cause in line


OPERATOR = "aclnnFusedInferAttentionScoreV2"
RELEASES = {"aclrtResetDevice": 1, "aclrtDestroyStream": 1, "aclrtFree": 5, "aclFinalize": 1}
RELEASES |= {"aclDestroyTensor": 2, "aclDestroyTensorList": 2, "aclDestroyIntArray": 1}
CALLS = {"aclInit": 1, "aclrtGetDeviceCount": 1, "aclrtSetDevice": 1, "aclrtGetSocName": 1}
CALLS |= {"aclrtCreateStream": 1, "aclrtMalloc": 5, "aclrtMemcpy": 4, "aclCreateTensor": 4}
CALLS |= {"aclCreateTensorList": 2, "aclCreateIntArray": 1, "aclrtSynchronizeStream": 1}
CALLS |= {f"{OPERATOR}GetWorkspaceSize": 1, OPERATOR: 1, **RELEASES}


@pytest.mark.parametrize(("function", "count"), CALLS.items())
def test_every_return_code_is_checked_and_every_handle_released(function, count):
    changes = {"Q_LEN": 1, "CAUSAL": "top_left"}
    write_inputs(**changes)
    for call in range(1, count + 1):
        lines = failure(**changes, ACL_STANDIN_FAIL=f"{function}#{call}=507014")
        assert lines[-1].startswith(f"test_aclnn: {function} failed")
        assert lines[-1].endswith("injected by ACL_STANDIN_FAIL")
        if function not in (*RELEASES, OPERATOR):  # those keep what they were to release
            assert not any("leaked" in line for line in lines)
    assert run(**changes, ACL_STANDIN_FAIL=f"{function}#{count + 1}=507014").returncode == 0


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 8), ("3", 1), ("1,2,7", 3), ("0,1,x,2", 2), ("6,7,8", 2)]
)
def test_visible_devices_are_counted_up_to_the_first_bad_one(visible, count):
    listing = run(LIST_DEVICES=1, ASCEND_RT_VISIBLE_DEVICES=visible).stdout
    assert listing == "device: Ascend910B stand-in\n" * count


def test_visible_devices_are_renumbered():
    write_inputs()
    broken = {"ASCEND_RT_VISIBLE_DEVICES": "2,5", "ACL_STANDIN_FAIL": "aclrtMalloc@5=207001"}
    assert [run(**broken, DEVICE_ID=device).returncode for device in (0, 1)] == [0, 1]
