"""What a call reads and writes beside its tensor arguments is judged, and is left as it was."""

import dataclasses
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from kernelproof.testing import Inconclusive, assert_matches
from matching.test_call import Scale, doubled, fails, seeded  # noqa: F401


@dataclasses.dataclass
class Cache:
    total: torch.Tensor
    keys: torch.Tensor | None = None


def step(x, cache, adds=True, appends=True):
    cache.total += x * adds
    if appends:
        cache.keys = x * 2 if cache.keys is None else torch.cat([cache.keys, x * 2])
    return Cache(x + 1)


@pytest.mark.parametrize("keys", [None, torch.ones(3)])
def test_an_objects_tensors(keys):
    x, cache = torch.randn(20), Cache(torch.ones(20), keys)
    assert_matches(step, step, x, cache)
    fails(r"cache\.total\[", functools.partial(step, adds=False), step, x, cache)
    fails(r"the new cache\.keys", functools.partial(step, appends=False), step, x, cache)
    assert cache.total.eq(1).all() and cache.keys is keys


class Counting(torch.nn.Module):
    def __init__(self, steps=0, writes=True):
        super().__init__()
        self.steps, self.writes, self.history = steps, writes, torch.zeros(4, 20)

    def forward(self, x):
        self.steps += 1
        self.history[self.steps] = x * self.writes
        return x / self.steps


def test_a_modules_count_and_its_plain_tensors():
    x, kernel, reference = torch.randn(20), Counting(), Counting()
    assert_matches(kernel, reference, x)
    fails("output", Counting(steps=1), reference, x)
    fails("history", Counting(writes=False), reference, x)
    assert (kernel.steps, reference.steps) == (0, 0)
    assert not kernel.history.any() and not reference.history.any()


def test_a_kernel_may_not_change_its_weights():
    class Wiping(Scale):
        def forward(self, x):
            out = super().forward(x)
            self.weight.data.zero_()
            return out

    fails("it changed weight", kernel := Wiping(), Scale(), torch.randn(5, 8))
    assert kernel.weight.all()


def test_a_write_that_could_not_be_judged_is_no_pass():
    total = torch.zeros(9)
    with pytest.raises(Inconclusive, match="Pass it as an argument"):
        assert_matches(doubled, lambda x: 2 * x + 0 * total.add_(x), torch.randn(9))
    assert not total.any()


def test_what_a_reference_caches_holds_its_values():
    table = functools.cache(lambda: torch.arange(99.0).sin())
    assert_matches(lambda x: x * torch.arange(99.0).sin(), lambda x: x * table(), torch.randn(99))
    torch.testing.assert_close(table(), torch.arange(99.0).sin())

    x, layer = torch.randn(8, 64), torch.nn.Linear(64, 64)
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches(layer, layer, x)
        after = layer(x)
    torch.testing.assert_close(after.float(), layer(x), atol=0.05, rtol=0)


def test_parameters_behind_a_lambda_have_their_gradients_judged():
    x, layer, weight = torch.randn(50, 8), Scale(), torch.randn(8, requires_grad=True)
    wrong, right = Scale(49), Scale(50)
    assert_matches(lambda x: right(x), lambda x: layer(x), x, grad=True)
    fails(r"weight\.grad", lambda x: wrong(x), lambda x: layer(x), x, grad=True)
    fails(r"weight\.grad", lambda x: x * layer.weight.detach(), lambda x: layer(x), x, grad=True)
    fails(r"captured\[0\]\.grad", lambda x: x * weight.detach(), lambda x: x * weight, x, grad=True)
    own = layer.weight.detach().requires_grad_()
    with pytest.raises(Inconclusive, match="none is named weight"):
        assert_matches(lambda x: x * own, layer, x, grad=True)


def test_a_parameter_may_be_prepared_once_but_other_arguments_not():
    def preparing():
        packed = functools.cache(lambda address: seen[-1].clone())
        return lambda x, w: seen.append(w) or x @ packed(w.data_ptr())

    seen, (x, w) = [], torch.randn(2, 16, 16)
    assert_matches(preparing(), torch.mm, x, torch.nn.Parameter(w))
    fails("DRIFT", preparing(), torch.mm, x, w)


def test_a_result_cached_for_integers_fails():
    cache, ids = {}, torch.randint(9, (40,))
    fails("DRIFT", lambda ids: cache.setdefault(ids.shape, 2 * ids).clone(), doubled, ids)


def test_a_kernel_may_refuse_the_other_data():
    def kernel(x):
        assert x.equal(x.T)
        return 2 * x

    x = torch.randn(9, 9)
    assert_matches(kernel, doubled, x + x.T)
    fails("LAUNCH_FAIL", kernel, doubled, x)


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: functools.partial(checkpoint, f, use_reentrant=False),
        lambda f: torch.compile(f, backend="eager"),
        torch.jit.script,
    ],
)
def test_a_wrapped_reference(wrap):
    qkv = torch.randn(3, 1, 2, 20, 16)
    assert_matches(attend, wrap(attend), *qkv, grad=True)
    fails("DRIFT", F.scaled_dot_product_attention, wrap(attend), *qkv)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolutions_gradients_and_layout(layout):
    def reference(x, w):
        out = F.conv2d(x, w)
        return (out if layout == torch.contiguous_format else out.permute(0, 2, 3, 1)).view(-1)

    x, w = torch.randn(2, 4, 9, 9).contiguous(memory_format=layout), torch.randn(5, 4, 3, 3)
    assert_matches(reference, reference, x, w, grad=True)
    fails(
        r"w\.grad",
        lambda x, w: reference(x, w.detach() * 0.001 + w * 0.999),
        reference,
        x,
        w,
        grad=True,
    )


def test_parts_of_a_pool_in_any_order():
    def reference(middle, first, last):
        return middle.mul_(2) + first * last

    pool = torch.randn(5, 20)
    assert_matches(reference, reference, pool[2], pool[0], pool[4])
    fails("DRIFT", lambda a, b, c: reference(a, b, b), reference, pool[2], pool[0], pool[4])


def test_statistics_under_another_name_are_not_blamed_on_the_kernel():
    kernel = torch.nn.Sequential(torch.nn.BatchNorm1d(8))
    with pytest.raises(Inconclusive, match="none is named running_mean"):
        assert_matches(kernel, torch.nn.BatchNorm1d(8), torch.randn(32, 8))
