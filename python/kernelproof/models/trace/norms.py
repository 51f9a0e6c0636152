"""Which norm a module is, from what it gives for chosen inputs."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from kernelproof.models.parts import Norm, NormForm
from kernelproof.models.trace.graph import agree
from kernelproof.models.trace.recording import Call

_ROOTS = {"rsqrt", "sqrt", "pow", "native_layer_norm", "_fused_rms_norm"}
_STEPS = _ROOTS | {"add", "div", "mean", "mul", "sigmoid", "silu", "sub", "sum", "var"}
_ROWS = 8


def norm_of(call: Call, known: dict[object, Norm | None]) -> Norm | None:
    """`known` holds the answers for modules that ran the same ops with the same numbers."""
    steps = [node for node in call.nodes if node.is_active and not node.is_move]
    names, shapes = {node.name for node in steps}, {value.shape for value in call.inputs}
    is_plain = names & _ROOTS and names <= _STEPS and not any(node.is_known for node in steps)
    if not (is_plain and len(call.inputs) <= 2 and len(shapes) == len(call.outputs) == 1):
        return None
    weights = tuple(weight.shape for weight in call.module.parameters())
    key = (type(call.module), *shapes, weights, *((n.name, *n.constants) for n in call.nodes))
    if key not in known:
        numbers = {number for node in steps for number in node.constants if 0 < number < 1}
        known[key] = _probed(call, sorted(numbers) or [0.0])
    return known[key]


def _probed(call: Call, epsilons: Sequence[float]) -> Norm | None:
    shape, weights = call.inputs[0].shape, [each.data for each in call.module.parameters()]
    width = shape[-1]
    if len(weights) > 2 or any(weight.shape != (width,) for weight in weights):
        return None
    shape = (_ROWS, *shape[1:])
    for norm in _candidates(width, epsilons, len(call.inputs) == 2, len(weights) == 2):
        # Rows as small as the root of eps show where it is added, and their mean shows centring.
        scales = torch.tensor([norm.eps**0.5 or 1, 1] * (_ROWS // 2))
        x = (torch.randn(shape) + 0.5) * scales.view(-1, *[1] * (len(shape) - 1))
        inputs = [x, torch.randn(shape)][: len(call.inputs)]
        if agree(call.module(*inputs), _formula(norm, inputs, *weights)):
            is_once = not norm.form and weights and _rounds_once(call, norm, x)
            return Norm(width, norm.eps, "rounded once", norm.bias) if is_once else norm
    return None


def _candidates(width: int, epsilons: Sequence[float], gated: bool, bias: bool) -> Iterator[Norm]:
    forms: Sequence[NormForm] = ("gated", "gated first") if gated else ("", "centred", "1+w")
    if bias and not gated:  # only the op that rounds once has one
        forms = ("rounded once", "centred")
    return (Norm(width, eps, form, bias) for form, eps in itertools.product(forms, epsilons))


def _formula(
    norm: Norm, inputs: Sequence[Tensor], weight: Tensor | int = 1, bias: Tensor | int = 0
) -> Tensor:
    x = inputs[0] * silu(inputs[1]) if norm.form == "gated first" else inputs[0]
    x = x - x.mean(-1, keepdim=True) if norm.form == "centred" else x
    y = x * (x.square().mean(-1, keepdim=True) + norm.eps).rsqrt()
    y = y * (weight + (norm.form == "1+w")) + bias
    return y * silu(inputs[1]) if norm.form == "gated" else y


def _rounds_once(call: Call, norm: Norm, x: Tensor) -> bool:
    """In bf16, a rounding before the weight changes about a quarter of the results."""
    [(name, weight)] = call.module.named_parameters()
    x, narrow = x.bfloat16(), weight.bfloat16()
    got = torch.func.functional_call(call.module, {name: narrow}, x).bfloat16()
    normal = _formula(norm, [x.float()])
    once, twice = (normal * narrow).bfloat16(), normal.bfloat16() * narrow
    return bool((got != once).sum() < (got != twice).sum())
