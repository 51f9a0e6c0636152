import pytest
import torch

from attention.oracle import assert_rounds_from, attend, randn
from dsv4.kernels.attention.fmha_multihead_op import fmha_multihead_decode_raw
from dsv4.kernels.attention.production import dsv4_attention

BF16 = torch.bfloat16


def exact(q, k, v, **options):
    """Of one sequence whose arrays are [heads, tokens, size]."""
    out, lse = attend(*(array.transpose(0, 1) for array in (q, k, v)), **options)
    by_head = out.transpose(0, 1)
    by_head.sizes_of_terms = out.sizes_of_terms.transpose(0, 1)
    return by_head, lse.T


@pytest.mark.parametrize("q_axes", [(8,), (3, 8)])
@pytest.mark.parametrize("kv_axes", [(), (2,), (1, 2), (3, 2)])
def test_every_form_of_the_arguments(q_axes, kv_axes):
    q, (k, v) = randn(*q_axes, 5, 64, dtype=BF16), randn(2, *kv_axes, 40, 64, dtype=BF16)
    if len(q_axes) == 1 and kv_axes == (3, 2):
        with pytest.raises(ValueError, match="expected the batch of q, 1"):
            dsv4_attention(q, k, v)
        return
    out = dsv4_attention(q, k, v)
    assert (out.shape, out.dtype, out.is_contiguous()) == (q.shape, BF16, True)
    batch = q.reshape(-1, 8, 5, 64)
    k, v = (array.expand(len(batch), *(kv_axes[-1:] or (1,)), 40, 64) for array in (k, v))
    for got, *arrays in zip(out.reshape(batch.shape), batch, k, v, strict=True):
        assert_rounds_from(got, exact(*arrays)[0])


def test_window_prefix_and_sink():
    q, k, v = randn(4, 6, 192), randn(2, 90, 192), randn(2, 90, 128)
    sink = torch.tensor([0, 2, -1, 4], dtype=BF16)
    out = dsv4_attention(q, k, v, 0.1, swa_len=16, is_causal=True, n_comp=7, sink_bias=sink)
    options = {"scale": 0.1, "mask": "causal", "window": 16, "prefix": 7, "sink": sink}
    assert_rounds_from(out, exact(q, k, v, **options)[0])


@pytest.mark.parametrize(("heads", "kv_heads", "tokens"), [(4, 4, 1), (128, 1, 1), (8, 2, 3)])
def test_raw_decode_takes_a_sink_of_0_for_none(heads, kv_heads, tokens):
    q, k = randn(2, heads, tokens, 64, dtype=BF16), randn(2, kv_heads, 130, 64, dtype=BF16)
    v, sink = randn(2, kv_heads, 64, 130, dtype=BF16), 3 + randn(2, heads)
    sink[:, ::2] = 0
    given = sink.clone()
    out, lse = fmha_multihead_decode_raw(q, k, v, 0.125, 5, 20, True, given)
    assert torch.equal(given, sink)
    sink[:, ::2] = -torch.inf
    for b in range(2):
        options = {"scale": 0.125, "mask": "causal", "window": 20, "prefix": 5, "sink": sink[b]}
        exact_out, exact_lse = exact(q[b], k[b], v[b].mT, **options)
        assert_rounds_from(out[b], exact_out)
        assert_rounds_from(lse[b], exact_lse)


def test_parameters_that_need_gradients_are_read():
    q, k, sink = randn(2, 1, 16), randn(9, 16), torch.nn.Parameter(randn(2))
    out = dsv4_attention(q, k, k, sink_bias=sink)
    assert_rounds_from(out, exact(q, k[None], k[None], sink=sink.detach())[0])


def test_wrong_arguments_are_named():
    q, k = randn(1, 2, 1, 16), randn(1, 2, 9, 16)
    with pytest.raises(ValueError, match=r"dsv4_attention: q has shape \[1, 16\], expected \[Hq"):
        dsv4_attention(q[0, 0], k, k)
    with pytest.raises(TypeError, match="dsv4_attention: v has type ndarray"):
        dsv4_attention(q, k, k.numpy())
    with pytest.raises(ValueError, match=r"v has shape \[1, 2, 9, 16\], expected \[B, Hk, D, N\]"):
        fmha_multihead_decode_raw(q, k, k, 1.0)


def test_the_kernels_refusals_quote_the_callers_own_shapes():
    q, k = randn(4, 2, 8), randn(3, 5, 8)
    with pytest.raises(ValueError, match=r"^dsv4_attention: .* k \[3, 5, 8\].* divides the 4 of q"):
        dsv4_attention(q, k, k)
    with pytest.raises(TypeError, match=r"^fmha_multihead_decode_raw: .* k has dtype bfloat16"):
        fmha_multihead_decode_raw(q[None], k[None].to(BF16), k[None].mT, 1.0)
