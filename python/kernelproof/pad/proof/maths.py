"""The mathematics within one rank, in float64. Arrays are [token, head, feature]."""

import numpy as np

from kernelproof.pad.proof.shards import Array

_EPSILON = 1e-6
_ROPE_THETA = 10_000.0


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def gelu(x: Array) -> Array:
    return x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))  # the tanh form


def clamped_swiglu(gate: Array, up: Array) -> Array:
    """gpt-oss's."""
    gate = np.minimum(gate, 7.0)
    return (np.clip(up, -7.0, 7.0) + 1) * gate * sigmoid(1.702 * gate)


def rms_norm(x: Array, weight: Array) -> Array:
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + _EPSILON) * weight)


def rotate(x: Array, rotary_dim: int) -> Array:
    half = rotary_dim // 2
    angles = np.arange(len(x))[:, None, None] * _ROPE_THETA ** (-np.arange(half) / half)
    cos, sin = np.cos(angles), np.sin(angles)
    a, b, rest = np.split(x, [half, rotary_dim], axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


def attend(
    query: Array, key: Array, value: Array, causal: bool, sinks: Array | None = None
) -> Array:
    """A head's sink is a score that takes its share of the attention, and has no value."""
    group = query.shape[1] // key.shape[1]
    scores = np.einsum("thd,shd->hts", query, key.repeat(group, 1)) / np.sqrt(query.shape[-1])
    if causal:
        scores = np.where(np.tri(len(query), dtype=bool), scores, -np.inf)
    largest = scores.max(-1, keepdims=True)
    weights = np.exp(scores - largest)
    sunk = 0 if sinks is None else np.exp(sinks[:, None, None] - largest)
    weights /= weights.sum(-1, keepdims=True) + sunk
    return np.asarray(np.einsum("hts,shd->thd", weights, value.repeat(group, 1)))


def causal_convolution(x: Array, kernel: Array) -> Array:
    """x is [token, channel], and the kernel [channel, tap]."""
    taps = kernel.shape[1]
    history = np.pad(x, ((taps - 1, 0), (0, 0)))
    return np.asarray(sum(history[tap : tap + len(x)] * kernel[:, tap] for tap in range(taps)))


def gated_delta_rule(query: Array, key: Array, value: Array, decay: Array, beta: Array) -> Array:
    """Linear attention. `decay` and `beta` are [token, value head]."""
    group = value.shape[1] // key.shape[1]
    query, key = (_unit(x).repeat(group, 1) for x in (query, key))
    state = np.zeros((*key.shape[1:], value.shape[-1]))
    out = np.empty_like(value)
    for t in range(len(value)):
        state *= decay[t, :, None, None]
        surprise = value[t] - np.einsum("hk,hkv->hv", key[t], state)
        state += np.einsum("hk,hv->hkv", key[t], beta[t, :, None] * surprise)
        out[t] = np.einsum("hk,hkv->hv", query[t], state) / np.sqrt(key.shape[-1])
    return out


def _unit(x: Array) -> Array:
    return np.asarray(x / np.sqrt((x * x).sum(-1, keepdims=True) + _EPSILON))
