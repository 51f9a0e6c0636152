"""No backward pass may give a wrong or missing gradient without an error."""

import pytest

torch = pytest.importorskip("torch")

from dsv4.kernels.attention.fmha_multihead_op import fmha_multihead_decode_raw  # noqa: E402
from dsv4.kernels.attention.production import dsv4_attention  # noqa: E402
from kernelproof import ops as library  # noqa: E402

from .torch_calls import (  # noqa: E402
    each_sample,
    each_way,
    fresh,
    function_named,
    has_arithmetic,
    i32,
    tensors_in,
    written_by,
)

pytestmark = pytest.mark.filterwarnings("error:.*autograd kernel")
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]


def floats_in(tree):
    return [tensor for tensor in tensors_in(tree) if has_arithmetic(tensor)]


@each_way
@pytest.mark.parametrize("mode", MODES)
def test_an_overwritten_saved_tensor_stops_the_backward_pass(ops, way, mode):
    weight, saved = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    loss = (weight * saved).sum()
    with mode():
        function_named("silu_and_mul", way, ops)(saved, torch.zeros(4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_way
@each_sample
def test_exactly_what_is_written_gets_a_new_version(ops, way, sample):
    for mode in MODES:
        name, args = fresh(sample)
        before = {tensor: tensor._version for tensor in tensors_in(args)}
        with mode():
            function_named(name, way, ops)(*args)
        changed = {tensor for tensor, version in before.items() if tensor._version != version}
        assert changed == set(written_by(name, args))


@each_way
def test_a_refused_call_changes_no_version(ops, way):
    query = torch.ones(1, 1, 4)
    with pytest.raises(IndexError):
        function_named("rotary_embedding", way, ops)(i32(9), query, None, torch.ones(2, 4))
    assert query._version == 0


@each_way
@each_sample
def test_a_backward_pass_through_a_result_raises(ops, way, sample):
    name, plain = fresh(sample)
    function, op = function_named(name, way, ops), name.partition(".")[0]
    due = floats_in(function(*plain)) + written_by(name, plain)
    for place in range(len(floats_in(plain))):
        _, args = fresh(sample)
        tensor = floats_in(args)[place]
        tensor += torch.zeros((), requires_grad=True)
        results = floats_in(function(*args)) + written_by(name, args)
        torch.testing.assert_close(results, due, rtol=0, atol=0)
        for result in results:
            if op.endswith("_topk") and place == 1:  # the weights do not vary with the bias
                assert not result.requires_grad
                continue
            with pytest.raises(RuntimeError, match=f"{op} has no gradient"):
                result.float().sum().backward(retain_graph=True)


@each_way
def test_a_parameter_is_read_and_the_rest_of_the_graph_still_works(ops, way):
    weight, buffer = torch.nn.Parameter(torch.full((4,), 2.0)), torch.zeros(3, 4)
    loss = (weight * weight).sum()
    function_named("rms_norm", way, ops)(buffer[1:], torch.ones(2, 4), weight, 0.0)
    (loss + (buffer[1].detach() * weight).sum()).backward()
    assert weight.grad.tolist() == [6] * 4
    with pytest.raises(RuntimeError, match="rms_norm has no gradient"):
        buffer.sum().backward()


@each_way
@pytest.mark.parametrize("mode", MODES[1:])
def test_with_autograd_off_a_parameter_may_be_written(ops, way, mode):
    x, weight = (torch.nn.Parameter(torch.full((4,), 2.0)) for _ in range(2))
    with mode():
        fresh_out = torch.empty(4)
        function_named("rms_norm", way, ops)(fresh_out, x, weight, 0.0)
        function_named("rms_norm", way, ops)(x, x, 2 * weight, 0.0)
    assert (x.tolist(), x.is_leaf, fresh_out.requires_grad) == ([4] * 4, True, False)


@each_way
@pytest.mark.parametrize(
    "make",
    [lambda leaf: leaf, lambda leaf: leaf[:], lambda leaf: leaf.repeat(2).split(2)[0]],
    ids=["leaf", "view-of-a-leaf", "view-from-a-split"],
)
def test_what_torch_would_not_write_is_refused_unwritten(ops, way, make):
    out = make(torch.ones(2, requires_grad=True))
    error = RuntimeError if way == "operator" else ValueError
    said = "leaf|view" if way == "operator" else r"silu_and_mul: out cannot .* torch.no_grad\(\)"
    with pytest.raises(error, match=said):
        function_named("silu_and_mul", way, ops)(out, torch.zeros(4))
    assert out.detach().tolist() == [1, 1]


@each_way
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forward_mode_tangent_is_refused(ops, way):
    out, function = torch.ones(2), function_named("silu_and_mul", way, ops)
    with torch.autograd.forward_ad.dual_level(), torch.no_grad():
        dual = torch.autograd.forward_ad.make_dual(torch.zeros(4), torch.ones(4))
        with pytest.raises(ValueError, match="has a forward-mode tangent"):
            function(out, dual)
        assert out.tolist() == [1, 1]
        function(out, torch.zeros(4))
    assert out.tolist() == [0, 0]


def test_dsv4_has_no_gradient_either():
    q, k = torch.randn(1, 2, 1, 8), torch.randn(1, 1, 5, 8)
    sink = torch.nn.Parameter(torch.ones(2))
    decoded = fmha_multihead_decode_raw(q, k, k.transpose(2, 3), None, attn_sink=sink)
    for result in (dsv4_attention(q, k, k, sink_bias=sink), *decoded):
        with pytest.raises(RuntimeError, match="attention has no gradient"):
            result.sum().backward()


def normalise(x, weight):
    out = torch.empty_like(x)
    library.rms_norm(out, x, weight)
    return out + weight


def route(x, weight):
    return library.moe_fused_topk(x * weight, 4)[0] + weight


@pytest.mark.parametrize("function", [normalise, route])
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_compiled_call_runs_forward_and_raises_backward(function, backend):
    x, weight = torch.randn(3, 4), torch.nn.Parameter(torch.randn(4))
    result = torch.compile(function, fullgraph=True, backend=backend)(x, weight)
    torch.testing.assert_close(result, function(x, weight))
    with pytest.raises(RuntimeError, match="has no gradient"):
        result.sum().backward()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_call_cannot_overwrite_a_saved_tensor_unnoticed(backend):
    def overwrite(weight, x):
        saved = x + 3
        loss = (weight * saved).sum()
        library.silu_and_mul(saved, x.repeat(2))
        return loss

    compiled = torch.compile(overwrite, fullgraph=True, backend=backend)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        compiled(torch.ones(2, requires_grad=True), torch.zeros(2)).backward()


@pytest.mark.parametrize("function", [normalise, route])
def test_a_differentiating_transform_raises(function):
    x, weight = torch.randn(3, 4), torch.randn(4)
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.func.grad(lambda w: function(x, w).sum())(weight)
    with pytest.raises(ValueError, match="has a forward-mode tangent"):
        torch.func.jvp(lambda w: function(x, w), (weight,), (weight,))
