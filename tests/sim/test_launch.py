"""kernelproof.sim: what it takes, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError, Module, SimulatorError, Uninitialised, launch
from sim.tools import build, kernels, ptx_kernel

X = np.arange(8, dtype=np.float32)
CUBIN_HEADER = b"\x7fELF" + bytes(14) + b"\xbe\x00" + bytes(84)


def axpy(y, x=X, stride=1, a=2.0, b=-3, grid=1, block=8, **options):
    return kernels("traffic").launch("axpy", grid, block, y, x, stride, a, b, **options)


@pytest.mark.parametrize("a", [2.0, 2, np.float32(2), np.float32(2).tobytes()])
def test_scalars(a):
    axpy(y := np.zeros(8), a=a, b=-(2**20), grid=[1, 1], block=(np.int64(8), 1, 1))
    assert y.tolist() == (2 * X - 2**20).tolist()


@pytest.mark.parametrize("step", [3, -3])
def test_views_keep_their_strides(step):
    whole = np.full(24, 7.0)
    axpy(Uninitialised(whole[::step]), stride=step)
    expected = np.full(24, 7.0)
    expected[::step] = 2 * X - 3
    assert whole.tolist() == expected.tolist()


def test_arrays_that_overlap_share_memory():
    whole = np.arange(40, dtype=np.float32)
    kernels("traffic").launch("gather", 1, 32, whole[8:], whole[:9], 0)
    assert whole.tolist() == [*range(8), *[0] * 32]


def test_a_view_ends_where_its_elements_do():
    with pytest.raises(KernelFaultError, match="out-of-bounds"):
        axpy(np.zeros(16)[:7])


def test_writes_to_a_read_only_array_are_not_lost_in_silence():
    axpy(y := np.zeros(8), x=np.frombuffer(X.tobytes(), np.float32))
    assert y.tolist() == (2 * X - 3).tolist()
    with pytest.raises(ValueError, match="axpy changed argument 0, a read-only array"):
        axpy(np.frombuffer(bytes(64)))


def test_text_may_begin_with_a_byte_order_mark():
    assert launch("\ufeff" + ptx_kernel(""), "k", 1, 1).kernel == "k"


def test_a_path_is_not_taken_for_code(tmp_path):
    with pytest.raises(TypeError, match="Path; expected a file's text or bytes"):
        Module(tmp_path / "k.ptx")


def test_a_fat_binary_serves_as_well_as_text():
    image = build("traffic", "-fatbin", "-arch=sm_80", "--compress-mode=none").read_bytes()
    launch(image, "axpy", 1, 8, y := np.zeros(8), X, 1, 1, 0)
    assert y.tolist() == X.tolist()


def test_threads_may_launch_at_once():
    def last(b):
        axpy(y := np.zeros(8), b=b)
        return y[-1]

    kernels("traffic")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(last, range(40))) == list(range(14, 54))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"stride": 2**32}, TypeError, "argument 2 is 4294967296; the parameter has 4 bytes"),
        ({"stride": X}, TypeError, "argument 2 is an array"),
        ({"stride": 1.0}, TypeError, "argument 2 is 1.0; the parameter has 4 bytes, of type int"),
        ({"a": np.float64(1)}, TypeError, "argument 3"),
        ({"x": [1.0]}, TypeError, "argument 1"),
        ({"x": np.array([None])}, ValueError, "Python objects"),
        ({"grid": -1}, ValueError, "grid is -1"),
        ({"block": 2000}, SimulatorError, r"block of \(2000, 1, 1\)"),
        ({"shared_bytes": 200_000}, SimulatorError, "at most 166912 bytes"),
        ({"x": None}, KernelFaultError, "null or host pointer"),
    ],
)
def test_refusals(change, error, words):
    with pytest.raises(error, match=words):
        axpy(np.zeros(8), **change)
    assert axpy(np.zeros(8)).instructions  # nothing of it lingers


def test_wrong_names_and_counts():
    with pytest.raises(SimulatorError, match="no kernel `sum`; it has `gather`, `copy_wide`"):
        kernels("traffic").launch("sum", 1, 1)
    with pytest.raises(TypeError, match="takes 5 arguments, not 0"):
        kernels("traffic").launch("axpy", 1, 1)


@pytest.mark.parametrize(
    "instruction",
    ["tcgen05.wait::ld.sync.aligned", "add.rn.shiny.f32 r, r, r", "mov.b32 r, %aggr_smem_size"],
)
def test_what_is_lacking_is_named(instruction):
    name = instruction.split()[-1 if "%" in instruction else 0]
    with pytest.raises(SimulatorError, match=f"lacks .* `{name}` .PTX line 7"):
        launch(ptx_kernel(f".reg .b32 r; {instruction};"), "k", 1, 1)


@pytest.mark.parametrize("text", ["", "int main() {}", CUBIN_HEADER])
def test_what_is_not_ptx(text):
    with pytest.raises(SimulatorError, match=r"malformed PTX, line 1|holds no PTX"):
        Module(text)


def test_an_elf_file_for_no_gpu():
    with pytest.raises(SimulatorError, match="an ELF file for another processor"):
        Module(b"\x7fELF" + bytes(100))
