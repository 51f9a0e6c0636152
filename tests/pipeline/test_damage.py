"""A build that is missing, damaged or made for another host gets one message and status 2."""

import contextlib
import json
import shutil
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelproof.errors import BuildError
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.prebuilt.target import Target
from programs import kernelproof, run


@pytest.fixture
def refusal(command, prebuilt):
    def verify(*flags, folder=prebuilt, status=2):
        printed = command("verify", "--prebuilt", folder, *flags, status=status)
        (message,) = printed.err.splitlines()
        assert printed.out == ""
        return message

    return verify


def edit_manifest(target, **changes):
    path = target / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data + b"\0",
        lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:],
    ],
    ids=["truncated", "emptied", "longer", "one-bit"],
)
def test_a_damaged_module(target, refusal, damage):
    module = target / "xllm_rope.so"
    module.write_bytes(damage(module.read_bytes()))
    assert f"{module} is truncated or edited" in refusal("--only", "/rms_norm/")


def test_a_missing_module_and_a_stray_one(target, refusal):
    shutil.copy(target / "xllm_moe.so", target / "xllm_other.so")
    assert "xllm_other.so is not in the manifest" in refusal()
    (target / "xllm_moe.so").unlink()
    assert f"cannot read {target}/xllm_moe.so" in refusal()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"python_abi": "cpython-38-x86_64-linux-gnu"}, "another Python: cpython-38"),
        ({"cpu": "riscv64"}, "was built for riscv64"),
        ({"needs": {"libabsent.so.7": []}}, "needs libabsent.so.7, which this host lacks"),
        ({"needs": {"libc.so.6": ["GLIBC_9.99"]}}, "needs GLIBC_9.99 in /"),
        ({"schema": 2}, "has schema 2"),
        ({"schema": 0}, "is damaged"),
        ({"files": {}}, "a file has no checksum"),
        ({"files": ["xllm_norm.so"]}, "'files' is missing or has the wrong type"),
        ({"files": {"../xllm_norm.so": ""}}, "outside the folder"),
        ({"backend": "tpu"}, "no build is staged"),
        ({"ops": {"no_such_op": "xllm_norm.so"}}, "lacks its manifest's op no_such_op"),
    ],
)
def test_a_manifest_that_does_not_fit(target, command, changes, message):
    edit_manifest(target, **changes)
    (said,) = command("verify", "--prebuilt", target, status=2).err.splitlines()
    assert message in said


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b'{"schema": 1', b"\xff\xfe\xfd", b"[" * 100_000, b" " * (2 << 20)],
    ids=["empty", "list", "cut", "binary", "deep", "huge"],
)
def test_a_manifest_that_is_not_one(target, refusal, content):
    (target / "manifest.json").write_bytes(content)
    assert f"{target}/manifest.json is damaged" in refusal()


def test_a_missing_manifest(target, refusal):
    (target / "manifest.json").unlink()
    assert f"cannot read {target}/manifest.json" in refusal()
    assert f"cannot read {target}/manifest.json" in refusal(folder=target)


def test_a_manifest_saved_on_windows(target):
    path, before = target / "manifest.json", Target.at(target)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert Target.at(target).check() == before


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.sampled_from(["..", "\0"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["", "..", "\0", "\ud800"]), inner)
    ),
    max_leaves=3,
)


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    database=None,
)
@given(data=st.data(), value=JSON)
def test_no_manifest_causes_a_traceback(target, data, value):
    original = (target / "manifest.json").read_text()
    edit_manifest(target, **{data.draw(st.sampled_from(list(json.loads(original)))): value})
    try:
        with contextlib.suppress(BuildError):
            assert Target.at(target).check().manifest.files == json.loads(original)["files"]
    finally:
        (target / "manifest.json").write_text(original)


def test_nothing_staged(tmp_path, refusal):
    (tmp_path / "empty").mkdir()
    assert "no build is staged" in refusal(folder=tmp_path / "empty")
    assert "no cuda build is staged" in refusal("--backend", "cuda")
    assert "no build for sm_90 is staged" in refusal("--arch", "sm_90")
    for flags in ((), ("--backend", "cpu")):
        assert "`nox -s build -- --arch sm_90`" in refusal(*flags, "--arch", "sm_90")
    assert "is not a folder" in refusal(folder=tmp_path / "absent")


def test_an_unknown_only(refusal):
    assert "Did you mean rms_norm?" in refusal("--only", "rms_nrom")


def test_a_device_that_is_not_there(refusal):
    assert "only device 0" in refusal("--backend", "cpu", "--devices", "1", status=3)


def test_another_back_ends_damage_fails_the_run_but_not_this_one(prebuilt, command, tmp_path):
    (prebuilt / "cuda-13.0-sm80").mkdir()
    flags = ("--prebuilt", prebuilt, "--only", "moe_compute_index")
    command("verify", "--backend", "cpu", *flags, status=0)
    printed = command("verify", *flags, status=2)
    assert "cuda-13.0-sm80/manifest.json" in printed.out + printed.err


def test_the_process_and_the_library_refuse_too(target, tmp_path):
    (target / "xllm_norm.so").write_bytes(b"\x7fELF")
    place = {"cwd": tmp_path, "KERNELPROOF_PREBUILT": target}
    assert len(kernelproof("verify", status=2, **place).stderr.splitlines()) == 1
    call = "from kernelproof import ops; ops.rms_norm(None, None, None)"
    assert "truncated or edited" in run(sys.executable, "-c", call, status=1, **place).stderr


def test_a_target_that_is_staged_anew_during_a_run(target):
    running = Target.at(target).check()
    (target / "xllm_norm.so").write_bytes(b"a newer build")
    files = running.manifest.files | {"xllm_norm.so": sha256_of(target / "xllm_norm.so")}
    edit_manifest(target, files=files)
    with pytest.raises(BuildError, match="staged anew during this run"):
        running.check_files()
