"""Attention through torch's scaled_dot_product_attention, in float64, with the mask spelt out."""

import torch


def visible(queries, keys, mask="none", window=0, prefix=0):
    def sees(i, j):
        place = i if mask == "causal_top_left" else i + keys - queries
        in_reach = (mask == "none" or j <= place) and (window == 0 or j > place - window)
        return j < prefix or in_reach

    rows = [[sees(i, j) for j in range(keys)] for i in range(queries)]
    return torch.tensor(rows, dtype=torch.bool).reshape(queries, keys)


def attend(q, k, v, scale=None, sink=None, **mask):
    """One sequence's out and lse, from arrays that are [tokens, heads, size]."""
    q, k, v = (array.double().transpose(0, 1) for array in (q, k, v))
    heads, queries, size = q.shape
    k, v = (array.repeat_interleave(heads // len(array), 0) for array in (k, v))
    bias = visible(queries, k.shape[1], **mask).double().log().expand(heads, -1, -1)

    # A sink is one more key, of zeros, whose logit comes in through the bias.
    logits = torch.full((heads,), -torch.inf) if sink is None else sink
    bias = torch.cat([bias, logits.double()[:, None, None].expand(-1, queries, 1)], -1)
    k, v = (torch.nn.functional.pad(array, (0, 0, 0, 1)) for array in (k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=scale)
    lse = (q @ k.mT * (size**-0.5 if scale is None else scale) + bias).logsumexp(-1)
    sizes = torch.nn.functional.scaled_dot_product_attention(q, k, v.abs(), bias, scale=scale)
    out = out.transpose(0, 1)
    out.sizes_of_terms = sizes.transpose(0, 1)
    return out, lse.T


def assert_rounds_from(got, exact):
    """The CPU kernels work in fp32 and round once. In bf16 they may round each probability too."""
    roundoff = torch.finfo(got.dtype).eps / 2
    bound = (roundoff + 1e-5) * exact.abs().nan_to_num(posinf=0) + 1e-5
    if got.dtype == torch.bfloat16:
        bound += roundoff * (1 + roundoff) * exact.sizes_of_terms
    assert got.shape == exact.shape
    assert ((got == exact) | ((got - exact).abs() <= bound)).all()


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)
