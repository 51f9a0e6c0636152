"""Each test makes one mistake, or its correction. None asserts: a finding must fail it."""

import contextlib
import ctypes

import pytest
import torch
import triton
from triton_kernels import double

pytestmark = pytest.mark.parametrize("fixed", [False, True], ids=["wrong", "fixed"])


def ones(count=100, **options):
    made = torch.ones(count, **{"device": "cuda"} | options)
    torch.cuda.synchronize()
    return made


def side_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return stream


def test_overread(fixed):
    x = ones(dtype=torch.half)
    double(x, torch.empty_like(x), beyond=0 if fixed else 1)


def test_overrun(fixed):
    double(ones(101), ones(100), n=100 if fixed else 101)


def test_wrong_stream(fixed):
    x, out, side = ones(), ones(), side_stream()
    with torch.cuda.stream(side):
        x.mul_(3)
        with contextlib.nullcontext() if fixed else torch.cuda.stream(torch.cuda.default_stream()):
            double(x, out)


def test_missing_wait_between_torchs_own_ops(fixed):
    x, side = ones(), side_stream()
    with torch.cuda.stream(side):
        x.add_(1)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    x.sum().item()


def test_input_changed_while_another_stream_reads_it(fixed):
    x, out, side = ones(), ones(), side_stream()
    with torch.cuda.stream(side):
        double(x, out)
        done = side.record_event()
    if fixed:
        done.wait()
    x.zero_()


def test_streams_that_scatter_to_one_row(fixed):
    cache, side = ones(40).view(4, 10), side_stream()
    rows = torch.tensor([[1], [2 if fixed else 1]], device="cuda")
    with torch.cuda.stream(side):
        cache[rows[0]] = 5.0
    cache[rows[1]].sum()


def test_freed_without_record_stream(fixed):
    x, out, side = ones(), ones(), side_stream()
    with torch.cuda.stream(side):
        double(x, out)
    if fixed:
        x.record_stream(side)
    del x
    torch.zeros(100, device="cuda")


def test_output_read_before_it_is_written(fixed):
    out = torch.empty(100, device="cuda")
    if fixed:
        double(ones(), out)
    (out * 2).sum().item()


def test_tail_left_unwritten(fixed):
    double(ones(), torch.empty(100, device="cuda"), n=100 if fixed else 99).cpu()


def test_kernel_reads_the_half_that_torch_did_not_write(fixed):
    x = torch.empty(50, 2, device="cuda")
    x[:, 0] = 1
    if fixed:
        x[:, 1] = 2
    double(x, ones())


def test_unwritten_index(fixed):
    index = (torch.zeros if fixed else torch.empty)(3, dtype=torch.long, device="cuda")
    ones()[index]


def test_index_out_of_range(fixed):
    ones().index_select(0, torch.tensor([99 if fixed else 100], device="cuda"))


def test_pointer_outlives_its_tensor(fixed):
    class Pointer:
        dtype = torch.float32

        def __init__(self, tensor):
            self.address = tensor.data_ptr()

        def data_ptr(self):
            return self.address

    x = ones()
    pointer = Pointer(x if fixed else x.clone())
    double(pointer, ones(), n=100)


def test_graph_outlives_its_input(fixed):
    x, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = x + 1
    if not fixed:
        del x
    graph.replay()
    out.sum()


def test_other_devices_tensor(fixed):
    x = ones(device="cuda:1")
    with torch.cuda.device(1 if fixed else 0):
        double(x, x)


def test_only_one_of_the_autotuners_configurations_is_wrong(fixed):
    from triton_kernels import double_kernel

    configs = [triton.Config({"BLOCK": 128, "beyond": beyond}) for beyond in (0, 0 if fixed else 1)]
    triton.autotune(configs, [])(double_kernel)[(1,)](ones(), ones(), 100)


def test_unwritten_values_compared(fixed):
    out = torch.empty(100, device="cuda")
    out[: 100 if fixed else 96] = 2
    (out == 2).sum().item()


def test_result_read_before_its_copy(fixed):
    on_host = ones().to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    on_host.sum()


def test_pinned_input_refilled(fixed):
    staging = torch.ones(100).pin_memory()
    staging.to("cuda", non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    staging.fill_(2)


def test_fill_past_the_end(fixed):
    x = ones(16)
    ctypes.CDLL(None).cudaMemset(ctypes.c_void_p(x.data_ptr()), 0, 64 if fixed else 128)


def test_launch_beside_a_capture(fixed):
    x, graph = ones(), torch.cuda.CUDAGraph()
    double(x, torch.empty_like(x))
    with torch.cuda.graph(graph):
        out = torch.empty_like(x)
        with contextlib.nullcontext() if fixed else torch.cuda.stream(torch.cuda.default_stream()):
            double(x, out)
