"""A tracer records a call or the call is refused. None is dropped."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from dsv4.kernels.attention.production import dsv4_attention  # noqa: E402
from kernelproof import ops as library  # noqa: E402

from .torch_calls import each_sample, fresh, function_named, has_arithmetic, i32, tensors_in  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def exported(function, tensors):
    class Wrapper(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    return torch.export.export(Wrapper(), tuple(tensors), strict=False)


TRACERS = {
    "make_fx": lambda f, tensors: make_fx(f)(*tensors),
    "make_fx-symbolic": lambda f, tensors: make_fx(f, tracing_mode="symbolic")(*tensors),
    "make_fx-pre-dispatch": lambda f, tensors: make_fx(f, pre_dispatch=True)(*tensors),
    "jit.trace": lambda f, tensors: torch.jit.trace(f, tensors, check_trace=False),
    "export": lambda f, tensors: exported(f, tensors).module(),
    "export-functional": lambda f, t: exported(f, t).run_decompositions({}).module(),
}
each_tracer = pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)


def of_tensors(function, args):
    """The call as a function of its tensors, which gives its results and copies of the tensors."""

    def call(*tensors):
        copies = [tensor.clone() for tensor in tensors]
        remaining = iter(copies)
        results = function(*tree_map_only(torch.Tensor, lambda _: next(remaining), args))
        return (*(tensor.clone() for tensor in tensors_in(results)), *copies)

    return call


@each_tracer
@each_sample
def test_a_trace_of_the_library_computes_on_new_values(trace, sample):
    name, args = fresh(sample)
    function = of_tensors(function_named(name, "library", None), args)
    traced = trace(function, tensors_in(args))
    others = [0.5 * t if has_arithmetic(t) else t for t in tensors_in(args)]
    for _ in range(3):  # TorchScript optimises a graph once it has run
        torch.testing.assert_close(traced(*others), function(*others), rtol=0, atol=0)


@each_tracer
@each_sample
def test_a_module_refuses_to_be_traced(ops, trace, sample):
    name, args = fresh(sample)
    with pytest.raises(RuntimeError, match="torch is tracing or in a dispatch mode"):
        trace(of_tensors(function_named(name, "module", ops), args), tensors_in(args))


@each_tracer
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_dsv4_is_recorded(trace):
    def attend(q, k):
        return dsv4_attention(q, k, k, is_causal=True)

    example, other = ([torch.randn(2, 3, 8), torch.randn(5, 8)] for _ in range(2))
    torch.testing.assert_close(trace(attend, example)(*other), attend(*other), rtol=0, atol=0)


class Listing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **kwargs or {})


def test_dispatch_modes_see_tensors_and_let_other_arrays_by():
    out, x, plain = torch.ones(2), torch.zeros(4), np.ones(2, np.float32)
    with Listing() as outer, Listing() as inner:
        library.silu_and_mul(out, x)
        library.silu_and_mul(plain, np.zeros(4, np.float32))
    assert outer.seen == inner.seen == ["kernelproof.silu_and_mul.default"]
    assert out.tolist() == plain.tolist() == [0, 0]


def test_fake_tensors_need_no_device():
    with FakeTensorMode():
        weights, ids = library.moe_fused_topk(torch.empty(3, 8, device="cuda"), 2)
    assert (weights.shape, ids.dtype, ids.device.type) == ((3, 2), torch.int32, "cuda")


def gate(function, x):
    out = x[..., :2].clone()
    function(out, x)
    return out


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_transform_is_right_or_refused(ops, transform):
    def route(x):
        return library.moe_fused_topk(x, 2)

    x = torch.randn(3, 4)
    torch.testing.assert_close(transform(route)(x), route(x), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="kernelproof::silu_and_mul"):
        transform(lambda x: gate(library.silu_and_mul, x))(x)
    with pytest.raises(TypeError, match=r"silu_and_mul: out (cannot be exported|has no memory)"):
        transform(lambda x: gate(ops.silu_and_mul, x))(x)


@each_tracer
def test_flat_heads_need_their_size_in_a_trace_too(trace):
    def rotate(*tensors):
        library.rotary_embedding(tensors[0], tensors[1], None, tensors[2])
        return tensors[1] + 0

    with pytest.raises(ValueError, match="rotary_embedding: head_size is None"):
        trace(rotate, [i32(0), torch.ones(1, 8), torch.ones(1, 4)])
