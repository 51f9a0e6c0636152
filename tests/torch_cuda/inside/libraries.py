"""Liger-Kernel and flash-linear-attention as PyPI has them, forward and backward, against formulas
in float64 on the CPU."""

import fla.modules.activations as fla_activations
import fla.ops as fla
import liger_kernel.transformers.functional as liger
import pytest
import torch
import torch.nn.functional as F
from fla.modules.norm.l2norm import l2norm
from fla.ops.hgrn import chunk_hgrn
from torch.utils._pytree import tree_leaves

ROWS, WIDTH, TOKENS, HEADS, HEAD = 5, 200, 80, 2, 32


def normal(*shape):
    return lambda: torch.randn(shape)


def shares():
    return torch.randn(ROWS, WIDTH).softmax(-1)


def labels(x):
    return torch.tensor([3, 199, -100, 0, 77], device=x.device)


def rms(x, weight=1):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def angles(x):
    turns = torch.outer(torch.arange(x.shape[2]), 0.7 ** torch.arange(HEAD // 2)).repeat(1, 2)
    return turns.cos()[None].to(x), turns.sin()[None].to(x)


def rotated(x):
    (cos, sin), (low, high) = angles(x), x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def sparsemax(x):
    ordered = x.sort(descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, WIDTH + 1)
    return (x - thresholds.amax(-1, keepdim=True)).clamp(min=0)


def jensen_shannon(log_q, log_p):
    mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return sum((it.exp() * (it - mean)).sum() for it in (log_p, log_q)) / 2 / ROWS


def recurrence(q, k, v, decay=None, beta=None):
    """The state decays, along its keys or as a whole, and learns a value or only its error."""
    state, outputs = q.new_zeros(1, HEADS, HEAD, HEAD), []
    for t in range(TOKENS):
        if decay is not None:
            state = state * decay[:, t].exp().view(1, HEADS, -1, 1)
        value = v[:, t]
        if beta is not None:
            value = beta[:, t, :, None] * (value - (k[:, t, :, :, None] * state).sum(-2))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(-2) * HEAD**-0.5)
    return torch.stack(outputs, 1)


def gated_sum(x, decay):
    outputs = [x[:, 0]]
    for t in range(1, TOKENS):
        outputs.append(outputs[-1] * decay[:, t].exp() + x[:, t])
    return torch.stack(outputs, 1)


def causal(q, k, v):
    heads_first = (it.transpose(1, 2) for it in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


def first(function):
    return lambda *inputs: function(*inputs)[0]


def fixed(made):
    """For an input that takes no gradient."""
    return lambda: made().requires_grad_(False).as_subclass(Constant)


class Constant(torch.Tensor):
    pass


def half(made):
    return lambda: made().bfloat16()


def decays(*shape):
    return lambda: F.logsigmoid(torch.randn(shape)) / 8


X, W = normal(ROWS, WIDTH), normal(WIDTH)
Q = half(normal(1, TOKENS, HEADS, HEAD))
K = half(lambda: F.normalize(torch.randn(1, TOKENS, HEADS, HEAD), dim=-1))
BETA = half(lambda: torch.rand(1, TOKENS, HEADS))
G, G_OF_KEYS = decays(1, TOKENS, HEADS), decays(1, TOKENS, HEADS, HEAD)
RETAINED = (1 - 2.0 ** (-5 - torch.arange(HEADS))).log().expand(1, TOKENS, HEADS)

# The kernel, its formula, and what makes each input.
LIGER = {
    "rms_norm": (lambda x, w: liger.liger_rms_norm(x, w, 1e-6), rms, X, W),
    "add_rms_norm": (
        lambda x, r, w: liger.liger_fused_add_rms_norm(x, r, w, 1e-6),
        lambda x, r, w: (rms(x + r, w), x + r),
        *(X, X, W),
    ),
    "layer_norm": (
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, [WIDTH], w, b, 1e-6),
        *(X, W, W),
    ),
    "group_norm": (
        lambda x, w, b: liger.liger_group_norm(x, w, b, 6, 3, 1e-6),
        lambda x, w, b: F.group_norm(x, 3, w, b, 1e-6),
        *(normal(2, 6, 50), normal(6), normal(6)),
    ),
    "poly_norm": (
        liger.liger_poly_norm,
        lambda x, w, b: w[0] * rms(x**3) + w[1] * rms(x**2) + w[2] * rms(x) + b,
        *(X, normal(3), normal()),
    ),
    "dyt": (liger.liger_dyt, lambda x, a, w, b: w * torch.tanh(a * x) + b, X, normal(1), W, W),
    "swiglu": (liger.liger_swiglu, lambda a, b: F.silu(a) * b, X, X),
    "geglu": (liger.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b, X, X),
    "relu_squared": (liger.liger_relu_squared, lambda x: x.relu().square(), X),
    "softmax": (liger.liger_softmax, lambda x: x.softmax(-1), X),
    "sparsemax": (liger.liger_sparsemax, sparsemax, X),
    "rope": (
        lambda q, k: liger.liger_rope(q, k, *angles(q)),
        lambda q, k: (rotated(q), rotated(k)),
        *(normal(2, 3, 7, HEAD), normal(2, 1, 7, HEAD)),
    ),
    "cross_entropy": (
        lambda x: liger.liger_cross_entropy(x, labels(x), label_smoothing=0.1),
        lambda x: F.cross_entropy(x, labels(x), label_smoothing=0.1),
        X,
    ),
    "linear_cross_entropy": (
        lambda x, w: liger.liger_fused_linear_cross_entropy(x, w, labels(x)),
        lambda x, w: F.cross_entropy(x @ w.T, labels(x)),
        *(normal(ROWS, 24), normal(WIDTH, 24)),
    ),
    "kl_div": (
        lambda x, p: liger.liger_kl_div(x.log(), p, reduction="batchmean"),
        lambda x, p: F.kl_div(x.log(), p, reduction="batchmean"),
        *(shares, fixed(shares)),
    ),
    "jsd": (
        lambda q, p: liger.liger_jsd(q.log(), p.log()),
        lambda q, p: jensen_shannon(q.log(), p.log()),
        *(shares, fixed(shares)),
    ),
    "tvd": (
        lambda p, q: liger.liger_tvd(p, q, reduction="batchmean"),
        lambda p, q: (p - q).abs().sum() / 2 / ROWS,
        *(shares, fixed(shares)),
    ),
}
FLA = {
    "recurrent_gla": (first(fla.fused_recurrent_gla), recurrence, Q, K, Q, G_OF_KEYS),
    "recurrent_delta_rule": (
        first(fla.fused_recurrent_delta_rule),
        lambda q, k, v, beta: recurrence(q, k, v, None, beta),
        *(Q, K, Q, BETA),
    ),
    "chunk_gated_delta_rule": (first(fla.chunk_gated_delta_rule), recurrence, Q, K, Q, G, BETA),
    "chunk_simple_gla": (first(fla.chunk_simple_gla), recurrence, Q, K, Q, G),
    "hgrn": (first(chunk_hgrn), gated_sum, normal(1, TOKENS, 40), decays(1, TOKENS, 40)),
    "l2norm": (l2norm, lambda x: F.normalize(x, dim=-1), X),
    "swiglu": (fla_activations.swiglu, lambda a, b: F.silu(a) * b, X, X),
}
MORE_OF_FLA = {
    "chunk_gla": (first(fla.chunk_gla), recurrence, Q, K, Q, G_OF_KEYS),
    "chunk_kda": (first(fla.chunk_kda), recurrence, Q, K, Q, G_OF_KEYS, BETA),
    "chunk_delta_rule": (first(fla.chunk_delta_rule), *FLA["recurrent_delta_rule"][1:]),
    "chunk_linear_attn": (
        lambda q, k, v: fla.chunk_linear_attn(q, k, v, normalize=False)[0],
        *(recurrence, Q, K, Q),
    ),
    "chunk_retention": (
        first(fla.chunk_retention),
        lambda q, k, v: recurrence(q, k, v, RETAINED.to(q)),
        *(Q, K, Q),
    ),
    "parallel_attn": (fla.parallel_attn, causal, Q, Q, Q),
}


def results_of(function, inputs, takes_gradient):
    leaves = [it.requires_grad_(wanted) for it, wanted in zip(inputs, takes_gradient, strict=True)]
    outputs = tree_leaves(function(*(it.clone() for it in leaves)))  # some work in place
    kept = [it.detach().clone() for it in outputs]
    weights = [torch.arange(it.numel()).cos().view(it.shape).to(it) for it in outputs]
    return [
        *kept,
        *torch.autograd.grad(outputs, [it for it in leaves if it.requires_grad], weights),
    ]


def check(kernel, formula, *makers):
    torch.manual_seed(0)
    made = [make() for make in makers]
    inputs = [it.as_subclass(torch.Tensor) for it in made]
    takes_gradient = [not isinstance(it, Constant) for it in made]
    found = results_of(kernel, [it.cuda() for it in inputs], takes_gradient)
    expected = results_of(formula, [it.double() for it in inputs], takes_gradient)
    # In the norm of each result: four roundings to bf16, or some hundred to fp32.
    bound = 2**-6 if any(it.dtype == torch.bfloat16 for it in inputs) else 2**-16
    errors = [
        float((got.cpu().reshape(due.shape) - due).norm() / due.norm())
        for got, due in zip(found, expected, strict=True)
    ]
    assert all(error < bound for error in errors), errors


@pytest.mark.parametrize("name", LIGER)
def test_liger(name):
    check(*LIGER[name])


@pytest.mark.parametrize("name", FLA)
def test_fla(name):
    check(*FLA[name])


@pytest.mark.parametrize("name", MORE_OF_FLA)
def test_more_of_fla(name):
    check(*MORE_OF_FLA[name])
