"""The causal convolution, gates and recurrence of a gated delta net."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.models.parts import Convolution, DecayGates, DeltaRule, Part
from kernelproof.models.trace.graph import Node, Region, Value, agree

_RULE_STEPS = (
    "add bmm cumsum div exp linalg_solve_triangular linalg_vector_norm masked_fill mul neg pow "
    "rsqrt sub sum tril"
)


def convolution_of(node: Node, later: Sequence[Node]) -> Convolution | None:
    """`later` follow it in its module's call. Among them are the cut to length, and any SiLU."""
    x, weight, *bias = node.inputs
    if len(x.shape) != 3 or weight.shape[:2] != (x.shape[1], 1) or not weight.node.is_weight:
        return None
    following = [n for n in later if n.inputs and n.inputs[0].origin().node is node]
    cut = next((n for n in following if n.is_move and n.shape == x.shape), node)
    region = Region(cut.outputs[0], starts=[x.node])
    if region.steps != [node] or x.writers or x.index:
        return None
    # Stand-ins have no values, so the weights are given too.
    given = region.noise() | {value.node: torch.randn(value.shape) for value in (weight, *bias)}
    padded = functional.pad(given[x.node], (weight.shape[2] - 1, 0))
    due = functional.conv1d(padded, *(given[v.node] for v in (weight, *bias)), groups=x.shape[1])
    if not agree(region.run(given)[0], due):
        return None
    silu = [n for n in following if n.name == "silu" and n.outputs[0].size == x.size]
    for each in (node, *silu):
        each.is_known = True
    return Convolution(x.shape[1], weight.shape[2], bool(silu), bool(bias))


def parts_before(output: Value, nodes: Sequence[Node]) -> Iterator[Part]:
    """If `output`, the input of a gated norm, is that of a delta rule."""
    whole = Region(output)
    softplus, sigmoid = whole.named("softplus"), whole.named("sigmoid")
    if len(softplus) != 1 or len(sigmoid) != 1:
        return
    reads = lambda node: any(v.origin().node is softplus[0] for v in node.inputs)  # noqa: E731
    decay, beta = next(filter(reads, whole.steps)), sigmoid[0]
    if not _is_decay(decay, softplus[0]) or decay.shape != beta.shape:
        return
    rule = Region(output, starts=[decay, beta])
    mixed = [node for node in rule.sources if node not in (decay, beta)]
    heads = decay.shape[-1]
    if len(mixed) != 1 or len(mixed[0].shape) != 3 or not rule.does_only(_RULE_STEPS):
        return

    given = rule.noise() | {decay: -torch.rand(decay.shape), beta: torch.rand(beta.shape)}
    [got], qkv, size = rule.run(given), given[mixed[0]][0].T, output.shape[-1]
    keys = (qkv.shape[1] - heads * size) // 2
    for key_heads in range(heads, 0, -1):
        if heads % key_heads or keys <= 0 or keys % key_heads:
            continue
        part = DeltaRule(key_heads, heads, keys // key_heads, size)
        if agree(got, _recurrence(part, qkv, given[decay][0], given[beta][0])):
            span = nodes[rule.steps[0].order : output.node.order + 1]  # with the last state's steps
            for node in (*span, beta, decay, softplus[0], softplus[0].inputs[0].origin().node):
                node.is_known |= node.is_active and not node.is_move
            yield from (DecayGates(heads), part)
            return


def _is_decay(product: Node, softplus: Node) -> bool:
    """A negative weight for each head, times the softplus of a sum with another."""
    total = softplus.inputs[0].origin().node
    if (product.name, total.name) != ("mul", "add") or softplus.constants not in ([], [1, 20]):
        return False
    rates, biases = ([v for v in node.inputs if v.node.is_weight] for node in (product, total))
    is_per_head = [v.shape for v in (*rates, *biases)] == [product.shape[-1:]] * 2
    return is_per_head and bool(rates) and bool((Region(*rates).run()[0] < 0).all())


def _recurrence(part: DeltaRule, qkv: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    keys, heads = part.key_heads * part.key_size, part.value_heads
    q, k, v = qkv.split([keys, keys, qkv.shape[1] - 2 * keys], 1)
    q, k = (
        (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).repeat_interleave(
            heads // part.key_heads, 1
        )
        for x in (q.unflatten(1, (part.key_heads, 1, -1)), k.unflatten(1, (part.key_heads, 1, -1)))
    )
    v, state = v.unflatten(1, (heads, 1, -1)), torch.zeros(heads, part.key_size, part.value_size)
    outputs = []
    for t in range(len(qkv)):
        state *= decay[t].exp()[:, None, None]
        state += k[t].mT * (beta[t][:, None, None] * (v[t] - k[t] @ state))
        outputs.append(q[t] @ state * part.key_size**-0.5)
    return torch.stack(outputs)
