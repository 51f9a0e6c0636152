"""Kernels that are compiled as the program runs. As in mistakes.py, a finding fails the wrong."""

import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("fixed", [False, True], ids=["wrong", "fixed"])

KERNEL = (
    'extern "C" __global__ void square(int* out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }'
)
SQUARES = [number**2 for number in range(128)]


def test_cupy(fixed):
    import cupy

    out = cupy.zeros(128, np.int32)
    cupy.RawKernel(KERNEL, "square")((1,), (128 if fixed else 129,), (out,))
    assert (out.get().tolist(), int((out + 1).max())) == (SQUARES, 127**2 + 1)


def test_cupy_past_a_small_array(fixed):
    import cupy

    cupy.RawKernel(KERNEL, "square")((1,), (5 if fixed else 6,), (cupy.empty(5, np.int32),))


def test_numba(fixed):
    from numba import cuda

    @cuda.jit
    def square(out):
        out[cuda.threadIdx.x] = cuda.threadIdx.x**2

    out = cuda.device_array(128, np.int32)
    square[1, 128 if fixed else 129](out)
    assert out.copy_to_host().tolist() == SQUARES


def test_nvrtc_through_torch(fixed):
    import torch

    out = torch.empty(128, dtype=torch.int32, device="cuda")
    torch.cuda._compile_kernel(KERNEL, "square")(block=(128 if fixed else 129, 1, 1), args=[out])
    assert out.tolist() == SQUARES


EXTENSION = """
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>
%s
void launch(at::Tensor out, bool on_its_stream) {
  cudaStream_t stream = on_its_stream ? at::cuda::getCurrentCUDAStream().stream() : nullptr;
  square<<<1, out.numel(), 0, stream>>>(out.data_ptr<int>());
}
TORCH_LIBRARY(squares, library) { library.def("launch", launch); }
"""


@pytest.fixture(scope="module")
def extension():
    import torch
    from torch.utils.cpp_extension import load_inline

    options = {"is_python_module": False, "no_implicit_headers": True}
    load_inline("squares", "", EXTENSION % KERNEL, **options)
    return torch.ops.squares


def test_extension_on_the_default_stream(fixed, extension):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        out = torch.zeros(128, dtype=torch.int32, device="cuda")
        extension.launch(out, fixed)
        values = out.tolist()
    assert values == SQUARES or not fixed
