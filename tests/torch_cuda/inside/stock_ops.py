"""torch's own catalogue of operators and sample inputs, on "cuda" and on the CPU."""

import itertools
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 6
# With these words in its name, an operator's results are random or unwritten, it is not for dense
# tensors or not for a GPU, or its samples do not survive being moved.
NOT_COMPARABLE = (
    "rand|dropout|cauchy|exponential|geometric|normal$|uniform|rrelu|multinomial|bernoulli|"
    "fractional|lowrank|empty|sparse|jiterator|for_cpu|as_strided|tensor_split|linalg.eig$"
)
COMPARABLE = [
    pytest.param(info, dtype, id=f"{info.formatted_name}-{dtype}")
    for info in op_db
    for dtype in (torch.float32, torch.int64)
    if all(info.supports_dtype(dtype, device) for device in ("cpu", "cuda"))
    and not re.search(NOT_COMPARABLE, info.name)
]


def moved(value, device):
    if isinstance(value, torch.Tensor):
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value


def outcome(info, sample, device):
    first, arguments, keywords = tree_map(
        lambda it: moved(it, device), (sample.input, sample.args, sample.kwargs)
    )
    torch.manual_seed(0)
    results = tree_leaves(info(first, *arguments, **keywords))
    inputs = [it for it in tree_leaves((first, arguments)) if getattr(it, "requires_grad", False)]
    outputs = [it for it in results if getattr(it, "requires_grad", False)]
    if inputs and outputs:
        ones = [torch.ones_like(it) for it in outputs]
        results += torch.autograd.grad(outputs, inputs, ones, allow_unused=True)
    return [it.detach().cpu() if isinstance(it, torch.Tensor) else it for it in results]


@pytest.mark.parametrize(("info", "dtype"), COMPARABLE)
def test_operator(info, dtype):
    grad = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    for sample in itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=grad), SAMPLES):
        if sample.kwargs.get("dropout_p") or "multi_head" in info.name:  # that has a dropout too
            sample.kwargs["training" if "multi_head" in info.name else "dropout_p"] = False
        expected = outcome(info, sample, "cpu")
        torch.testing.assert_close(outcome(info, sample, "cuda"), expected, equal_nan=True)
