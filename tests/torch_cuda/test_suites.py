"""`kernelproof sim -- pytest` on the GPU tests in `inside`."""

import pytest

from sim.tools import marked_line
from torch_cuda.environment import INSIDE, session

LOAD, STORE, LAUNCH = (
    marked_line(INSIDE / "triton_kernels.py", f"the {it}") for it in ("load", "store", "launch")
)
MISTAKES = {
    "overread": ("out-of-bounds: a global read of 2 bytes", f"at {LOAD};", f"from {LAUNCH}"),
    "overrun": ("out-of-bounds: a global write of 4 bytes", f"at {STORE};"),
    "wrong_stream": ("stream-race: kernel double_kernel reads memory that aten::mul_ writes",),
    "missing_wait_between_torchs_own_ops": ("stream-race: aten::sum reads",),
    "input_changed_while_another_stream_reads_it": ("stream-race: a fill writes", LOAD, LAUNCH),
    "streams_that_scatter_to_one_row": ("stream-race: aten::index reads",),
    "freed_without_record_stream": ("stream-race", "without record_stream"),
    "output_read_before_it_is_written": ("uninitialised", "aten::mul read them first"),
    "tail_left_unwritten": ("uninitialised", "1 of 100 elements, first [99]"),
    "kernel_reads_the_half_that_torch_did_not_write": ("uninitialised", "thread (1, 0, 0)"),
    "unwritten_index": ("uninitialised: aten::index takes an index",),
    "index_out_of_range": ("trap: aten::index_select failed",),
    "pointer_outlives_its_tensor": ("use-after-free", LOAD),
    "graph_outlives_its_input": ("use-after-free: a tensor of aten::add",),
    "other_devices_tensor": ("wrong-device",),
    "only_one_of_the_autotuners_configurations_is_wrong": ("out-of-bounds",),
    "unwritten_values_compared": ("uninitialised", "aten::eq read them first"),
    "result_read_before_its_copy": ("host-race: the host reads memory that a copy writes",),
    "pinned_input_refilled": ("host-race: the host writes memory that a copy reads",),
    "fill_past_the_end": ("out-of-bounds: in a copy or a fill", "mistakes.py"),
    "launch_beside_a_capture": ("stream-race", "the graph will not have it"),
}
COMPILED = {
    "cupy": ("out-of-bounds", "thread (128, 0, 0)", "compilers.py"),
    "cupy_past_a_small_array": ("out-of-bounds", "the allocation of 20 bytes"),
    "numba": ("out-of-bounds", f"at {INSIDE}/compilers.py"),
    "nvrtc_through_torch": ("out-of-bounds", "square.cu:1"),
    "extension_on_the_default_stream": ("stream-race", "cuda.cu:4"),
}


def check_clean(ran, least):
    assert {name: said for name, said in ran.failures.items() if said} == {}
    assert (ran.status, ran.report["findings"], ran.report["unchecked"]) == (0, [], [])
    assert len(ran.failures) >= least


@pytest.mark.parametrize(("name", "expected"), [("mistakes", MISTAKES), ("compilers", COMPILED)])
def test_a_finding_fails_its_own_test_and_no_other(tmp_path, name, expected):
    ran = session(name, tmp_path)
    assert len(ran.failures) == 2 * len(expected)
    for mistake, phrases in expected.items():
        said = ran.failures[f"test_{mistake}[wrong]"]
        assert all(phrase in said for phrase in phrases), (mistake, said)
        assert ran.failures[f"test_{mistake}[fixed]"] == ""
    assert (ran.status, ran.report["unchecked"]) == (1, [])


def test_what_torch_programs_count_on(tmp_path):
    ran = session("framework", tmp_path)
    check_clean(ran, 29)
    kernels = {launch["kernel"] for launch in ran.report["launches"]}
    assert {"product_kernel", "double_kernel"} < kernels
    assert any(kernel.startswith("triton_") for kernel in kernels)  # Inductor's
    assert ran.report["host_ops"]["aten::mm"] > 0
    assert any("no measurement" in note for note in ran.report["notes"])


def test_our_own_ops(tmp_path):
    check_clean(session("own_ops", tmp_path), 4 * 14)


def test_patched_models(tmp_path):
    check_clean(session("patched_models", tmp_path), 8)


def test_triton_on_an_h100(tmp_path):
    check_clean(session("hopper", tmp_path, flags=["--chip", "h100"]), 30)


def test_liger_and_flash_linear_attention(tmp_path):
    check_clean(session("libraries", tmp_path, "-k", "not more", flags=["--first-config"]), 24)


@pytest.mark.soak
def test_more_of_flash_linear_attention(tmp_path):
    check_clean(session("libraries", tmp_path, "-k", "more", flags=["--first-config"]), 6)


@pytest.mark.soak
def test_torchs_own_catalogue_of_operators(tmp_path):
    check_clean(session("stock_ops", tmp_path), 800)
