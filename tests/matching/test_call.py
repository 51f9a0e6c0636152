"""What assert_matches takes, and what it watches besides the values."""

import threading

import pytest
import torch
import torch.nn.functional as F

from kernelproof.errors import UsageError
from kernelproof.matching.watch import finishing
from kernelproof.row import NoAnswerError
from kernelproof.testing import Inconclusive, add_rule, assert_matches

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fails(said, *args, **kwargs):
    with pytest.raises(AssertionError, match=said):
        assert_matches(*args, **kwargs)


def doubled(x):
    return 2 * x


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_fused_and_the_eager_kernel_pass_and_a_dropped_term_fails(dtype):
    x, w = torch.randn(64, 256).to(dtype), (torch.randn(256, 32) / 16).to(dtype)

    def reference(x, w):
        return F.silu(x @ w)

    assert_matches(reference, reference, x, w)
    row = assert_matches(lambda x, w: reference(x.float(), w.float()).to(dtype), reference, x, w=w)
    assert 0 < row.extra["share_of_bound"] < 1
    fails("DRIFT", lambda x, w: reference(x[:, 1:], w[1:]), reference, x, w)


def test_zeros_fail_a_softmax_that_allclose_passes():
    x = torch.rand(4, 50_000).bfloat16()
    assert torch.allclose(x.softmax(-1), torch.zeros_like(x), atol=1e-2, rtol=1e-2)
    fails("all zero", torch.zeros_like, lambda x: x.softmax(-1), x)


def test_the_pattern_is_named():
    def kernel(x):
        out = 2 * x
        out[:, -1] = 0
        return out

    fails("only the last column of 33", kernel, doubled, torch.randn(8, 33))


@pytest.mark.parametrize("wrap", [tuple, list, lambda pair: dict(zip("ab", pair, strict=True))])
def test_each_of_several_outputs_is_judged(wrap):
    def with_mean_of(count):
        return lambda x: wrap([x.amax(-1), x[:, :count].mean(-1)])

    x = torch.randn(8, 100)
    assert_matches(with_mean_of(100), with_mean_of(100), x)
    fails(r"output\[(1|'b')\]", with_mean_of(99), with_mean_of(100), x)
    fails("BAD_SHAPE", lambda x: x.amax(-1), with_mean_of(100), x)


def test_a_dict_is_matched_by_its_keys():
    assert_matches(lambda x: {"b": -x, "a": x}, lambda x: {"a": x, "b": -x}, torch.randn(9))


@pytest.mark.parametrize("kernel", [lambda x: (2 * x).half(), lambda x: 2 * x[1:], lambda x: "x"])
def test_another_type_or_shape_fails(kernel):
    fails("BAD_SHAPE", kernel, doubled, torch.randn(9))


def test_arguments_that_are_written_are_judged_and_the_callers_stay():
    def reference(x, residual, out):
        residual += x
        return torch.mul(residual, 3, out=out)

    def kernel(x, residual, out):
        out.copy_(3 * residual.add_(x))

    x, residual = torch.randn(2, 5, 7)
    out = 3 * (x + residual)
    before = residual.clone(), out.clone(), residual._version
    assert_matches(kernel, reference, x, residual, out=out)
    assert residual.equal(before[0]) and out.equal(before[1]) and residual._version == before[2]
    fails("never written", lambda x, residual, out: residual.add_(x), reference, x, residual, out)
    fails(r"residual\[", lambda x, r, out: out.copy_(3 * (r + x)), reference, x, residual, out)


def test_the_part_of_a_cache_that_is_not_written_must_stay():
    def reference(cache, slots, rows):
        cache[slots] = rows

    arguments = torch.randn(6, 4), torch.tensor([4, 1]), torch.randn(2, 4)
    assert_matches(
        lambda cache, slots, rows: cache.index_copy_(0, slots, rows), reference, *arguments
    )
    fails("DRIFT", lambda cache, *more: reference(cache.zero_(), *more), reference, *arguments)


def test_strides_alignment_and_sharing_are_kept():
    whole = torch.randn(6, 31).half()
    a, b, seen = whole[:, 1:9], whole[:, 9:17].T, []

    def kernel(a, b, again):
        seen.append(
            (a.stride(), b.stride(), a.data_ptr() % 16, b.data_ptr() - a.data_ptr(), a is again)
        )
        return a @ b

    assert_matches(kernel, lambda a, b, again: a @ b, a, b, a)
    assert set(seen) == {((31, 1), (1, 31), 2, 16, True)}


def past_the_end(tensor):
    return tensor.as_strided((1,), (1,), tensor.storage_offset() + tensor.numel())


def test_a_changed_input_is_a_fault():
    fails("FAULT.*\n.*the input x was changed", lambda x: x.mul_(2), doubled, torch.randn(9))


def test_a_write_past_an_argument_or_past_its_own_output_is_a_fault():
    def past_its_input(x):
        past_the_end(x).zero_()
        return 2 * x

    def past_its_output(x):
        out = torch.empty_like(x).copy_(2 * x)
        past_the_end(out).zero_()
        return out

    fails("past the end of x", past_its_input, doubled, torch.randn(9))
    fails("past the end of output", past_its_output, doubled, torch.randn(9))


def test_a_read_past_an_argument_spoils_the_result():
    fails("NaN", lambda x: 2 * x + 0 * past_the_end(x), doubled, torch.randn(9))


def test_empty_memory_holds_no_answer():
    fails("NaN", torch.empty_like, torch.zeros_like, torch.randn(9))


@pytest.mark.parametrize(
    "key",
    [
        lambda x: x.data_ptr(),
        lambda x: (*x.flatten()[:4].tolist(), x.flatten()[-1].item()),
        lambda x: round(x.double().sum().item(), 6),
    ],
)
def test_a_cached_result_fails(key):
    cache = {}
    fails("DRIFT", lambda x: cache.setdefault(key(x), 2 * x).clone(), doubled, torch.randn(16, 16))


def test_a_reused_output_is_a_fault_but_a_view_of_an_input_is_not():
    x, out = torch.randn(16, 16), torch.empty(16, 16)
    fails("reused", lambda x: out.copy_(2 * x), doubled, x)
    assert_matches(lambda x: x.T, lambda x: x.T.contiguous(), x)


def test_work_left_on_another_stream_is_a_fault():
    """A thread stands in for the stream."""
    out, may_go = torch.zeros(4), threading.Event()
    stream = threading.Thread(target=lambda: may_go.wait() and out.add_(1))

    class Runtime:
        def synchronize():
            may_go.set()
            stream.join()

    with pytest.raises(NoAnswerError, match="another stream"):
        finishing(lambda: stream.start() or {"output": out}, Runtime, [])
    assert finishing(lambda: {"output": out}, Runtime, []) == {"output": out}


def test_a_compiled_kernel_runs_compiled():
    def doubling_again(graph, inputs):
        return lambda *given: [2 * each for each in graph(*given)]

    fails(
        "a constant factor of 2",
        torch.compile(doubled, backend=doubling_again),
        doubled,
        torch.randn(99),
    )


def test_a_modules_buffers_are_judged_and_left_as_they_were():
    x, reference = torch.randn(32, 8) + 1, torch.nn.BatchNorm1d(8)
    assert_matches(torch.nn.BatchNorm1d(8), reference, x)
    assert_matches(reference, reference, x)
    assert not reference.running_mean.any() and not reference.num_batches_tracked
    fails("running_mean", torch.nn.BatchNorm1d(8, momentum=0.11), reference, x)


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, rows):
        context.save_for_backward(x, weight)
        context.rows = rows
        return x * weight

    @staticmethod
    def backward(context, grad):
        x, weight = context.saved_tensors
        return grad * weight, (grad * x)[: context.rows].sum(0), None


class Scale(torch.nn.Module):
    def __init__(self, rows=None):
        super().__init__()
        self.weight, self.rows = torch.nn.Parameter(torch.linspace(1, 2, 8)), rows

    def forward(self, x):
        return x * self.weight if self.rows is None else Scaled.apply(x, self.weight, self.rows)


def test_gradients_are_judged_when_asked():
    x, reference = torch.randn(50, 8), Scale()
    assert_matches(Scale(50), reference, x, grad=True)
    assert_matches(Scale(49), reference, x)
    fails(r"weight\.grad", Scale(49), reference, x, grad=True)
    fails(r"x\.grad.*all zero", lambda x: 2 * x.detach(), doubled, x, grad=True)
    assert reference.weight.grad is None and not x.requires_grad


def to_tf32(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


def test_tf32_passes_only_when_asked_for():
    arguments = lambda a, b: to_tf32(a) @ to_tf32(b), torch.mm, *torch.randn(2, 128, 128)
    fails("DRIFT", *arguments)
    assert_matches(*arguments, tf32=True)


def test_a_narrow_accumulator_passes_only_when_asked_for():
    def kernel(a, b):
        return sum(a[:, k : k + 8] @ b[k : k + 8] for k in range(0, 128, 8))

    arguments = kernel, torch.mm, *torch.randn(2, 128, 128).half()
    fails("DRIFT", *arguments)
    assert_matches(*arguments, accumulator=torch.float16)


def test_an_op_without_a_rule_is_named_until_it_has_one():
    @torch.library.custom_op("matching::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    def catching(x):
        try:
            return cube(x)
        except Exception:
            return x

    x = torch.randn(9)
    for reference in (cube, catching):
        with pytest.raises(Inconclusive, match=r"matching\.cube.*test_call\.py"):
            assert_matches(cube, reference, x)
    add_rule(cube, lambda x: x * x * x)
    assert_matches(cube, cube, x)
    fails("DRIFT", torch.square, cube, x)
    assert not issubclass(Inconclusive, AssertionError)


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (lambda x: F.dropout(x), "is random"),
        (lambda x: x / x.norm().item(), r"\.item\(\)"),
        (lambda x: torch.from_numpy(x.numpy() * 2), r"\.numpy\(\)"),
        (lambda x: x.double(), "float64"),
        (lambda x: (x + 1e7) - 1e7, "grows most in aten.(add|sub)"),
        (lambda x: (x / 0) * 0, "NaN throughout"),
        (lambda x: (x * 3).view(torch.int32), "bits"),
    ],
)
def test_it_does_not_pass_for_lack_of_power(reference, said):
    with pytest.raises(Inconclusive, match=said):
        assert_matches(reference, reference, torch.randn(999))


def test_a_failure_stands_even_with_little_power():
    fails("DRIFT", lambda x: x + 100, lambda x: (x + 1e7) - 1e7, torch.randn(999))


def test_the_references_own_error_is_no_verdict():
    with pytest.raises(RuntimeError, match="shapes"):
        assert_matches(torch.mm, torch.mm, torch.ones(2, 3), torch.ones(2, 3))
    with pytest.raises(UsageError, match="returns no tensor"):
        assert_matches(doubled, lambda x: None, torch.ones(3))


def test_an_error_in_the_kernel_fails():
    fails("LAUNCH_FAIL.*\n.*ZeroDivisionError", lambda x: 1 / 0, doubled, torch.ones(3))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_it_works_without_autograd(mode):
    with mode():
        x, layer = torch.randn(2, 3, 8), torch.nn.Linear(8, 8)
        assert_matches(layer, mode()(layer.forward), x)
        fails("DRIFT", doubled, mode()(layer.forward), x)


def test_lengths_may_go_to_python():
    def reference(x, starts):
        return torch.stack(
            [x[a : b.item()].sum(0) for a, b in zip(starts.tolist(), starts[1:] + 0, strict=False)]
        )

    assert_matches(reference, reference, torch.randn(9, 4), torch.tensor([0, 2, 9]))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_scalar_tensors(shape):
    assert assert_matches(torch.exp, torch.exp, torch.randn(shape)).shape == list(shape)


def test_outputs_under_other_keys_or_in_other_places_fail():
    x = torch.randn(9)
    fails("BAD_SHAPE", lambda x: {"b": x, "c": -x}, lambda x: {"a": x, "b": -x}, x)
    fails("BAD_SHAPE", lambda x: (None, -x), lambda x: (-x, None), x)
    assert_matches(lambda x: tuple(x.sort()), torch.sort, x)


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (lambda x: (x @ x.T).tanh(), "one value throughout"),
        (lambda x: (-x).relu(), "one value throughout"),
        (lambda x: (x @ x.T / 256).softmax(-1) @ x, "values of another row"),
    ],
)
def test_a_result_that_hardly_depends_on_its_inputs_is_no_pass(reference, said):
    with pytest.raises(Inconclusive, match=said):
        assert_matches(reference, reference, torch.rand(256, 64).bfloat16())


def test_elements_without_a_bound_are_counted_and_may_not_be_nan():
    def reference(x, y):
        return x / (y * 3 - y * 2 - 1)

    x, y = torch.randn(999), torch.rand(999) + 2
    y[0] = 1 + 2**-23
    assert assert_matches(reference, reference, x, y).detail == "1 elements have no bound."
    with pytest.raises(Inconclusive, match="not finite"):
        assert_matches(lambda x, y: reference(x, y) + 0 * (y - 2).sqrt(), reference, x, y)


def test_a_rounding_that_the_reference_lacks_is_named():
    def kernel(x, w):
        return F.rms_norm(x, [64]) * w

    x, w = torch.randn(64, 64).bfloat16(), torch.randn(64).bfloat16()
    fails(
        "Roundings to bf16 that the reference lacks",
        kernel,
        lambda x, w: F.rms_norm(x, [64], w),
        x,
        w,
    )


def test_torchs_own_16_bit_result_passes_with_a_remark():
    x = torch.randn(64, 5).bfloat16()
    assert "torch's own" in assert_matches(*[lambda x: x.log_softmax(-1)] * 2, x).detail


def test_grouped_products_and_foreach_ops():
    def grouped(x, w, ends):
        return torch._foreach_mul([torch._grouped_mm(x, w, ends)], 2)

    def by_a_loop(first):
        return lambda x, w, ends: [2 * torch.cat([x[:first] @ w[0], x[first:] @ w[1]])]

    arguments = (
        torch.randn(16, 16),
        torch.randn(2, 16, 16),
        torch.tensor([5, 16], dtype=torch.int32),
    )
    assert_matches(by_a_loop(5), grouped, *arguments)
    fails("DRIFT", by_a_loop(6), grouped, *arguments)


@pytest.mark.parametrize("count", [4096, 32_768])
def test_tf32_does_not_hide_in_a_long_product(count):
    def serial(a, b):
        return torch.from_numpy((a[..., None] * b).numpy().cumsum(1)[:, -1].copy())

    a, b = torch.randn(2, count), torch.randn(count, 16)
    assert_matches(serial, torch.mm, a, b)
    with pytest.raises((AssertionError, Inconclusive), match="TF32"):
        assert_matches(lambda a, b: to_tf32(a * (1 + 2**-11)) @ b, torch.mm, a, b)
