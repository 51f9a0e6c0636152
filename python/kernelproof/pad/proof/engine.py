"""Run a sample checkpoint as a tensor-parallel engine does: rank by rank, then add up."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelproof.pad.proof.shards import Array, LoadError, Share, Weights

_EPSILON = 1e-6
_ROPE_THETA = 10_000.0

TOKENS = (3, 41, 7, 7, 19, 30)


class Engine:
    def __init__(self, folder: Path, ranks: int) -> None:
        self._config = config = json.loads((folder / "config.json").read_text())
        self._weights, self._ranks = Weights(folder), ranks
        self._hybrid = config["model_type"] == "qwen3_5_text"
        self._drafter = "fc.weight" in self._weights
        self._heads, self._kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self._head_dim = config.get("head_dim") or config["hidden_size"] // self._heads
        self._check_counts()

    def run(self) -> dict[str, Array]:
        """Everything that the model computes from TOKENS: logits, or a drafter's hidden states."""
        weights, config = self._weights, self._config
        if self._drafter:
            features = np.random.default_rng(0).standard_normal(
                (len(TOKENS), 2 * config["hidden_size"])
            )
            prefix, x = "", self._norm("hidden_norm", features @ weights.whole("fc.weight").T)
        else:
            prefix, x = "model.", weights.whole("model.embed_tokens.weight")[list(TOKENS)]
        inputs = x
        for i in range(config["num_hidden_layers"]):
            x = self._layer(f"{prefix}layers.{i}", x)
        x = self._norm(f"{prefix}norm", x)
        if self._drafter:
            return {"hidden states": x}

        head = weights.whole("lm_head.weight").T
        outputs = {"logits": x @ head}
        if "mtp.fc.weight" in weights:
            x = self._layer(
                "mtp.layers.0", np.hstack([inputs, x]) @ weights.whole("mtp.fc.weight").T
            )
            outputs["MTP logits"] = self._norm("mtp.norm", x) @ head
        return outputs

    def _check_counts(self) -> None:
        config, ranks, kv_heads = self._config, self._ranks, self._kv_heads
        linear = ["linear_num_key_heads", "linear_num_value_heads"] if self._hybrid else []
        for key in ("num_attention_heads", "intermediate_size", *linear):
            if config[key] % ranks:
                raise LoadError(f"{key} ({config[key]}) does not divide by {ranks}")
        if (kv_heads % ranks and ranks % kv_heads) or self._heads % kv_heads:
            raise LoadError(f"{self._heads}/{kv_heads} heads do not split over {ranks} ranks")
        if config["model_type"] == "llama" and config["hidden_size"] % self._heads:
            raise LoadError(f"{self._heads} heads do not divide Llama's hidden_size")

    def _layer(self, layer: str, x: Array) -> Array:
        normed = self._norm(f"{layer}.input_layernorm", x)
        if f"{layer}.self_attn.o_proj.weight" in self._weights:
            x = x + self._all_reduce(self._attention, f"{layer}.self_attn", "o_proj", normed)
        else:
            x = x + self._all_reduce(self._linear, f"{layer}.linear_attn", "out_proj", normed)
        normed = self._norm(f"{layer}.post_attention_layernorm", x)
        return x + self._all_reduce(self._mlp, f"{layer}.mlp", "down_proj", normed)

    def _all_reduce(
        self, compute: Callable[[str, Array, int], Array], block: str, last: str, x: Array
    ) -> Array:
        """Each rank multiplies what it computed by its columns of the block's last projection."""
        total = np.zeros_like(x)
        for rank in range(self._ranks):
            local = compute(block, x, rank).reshape(len(x), -1)
            columns = self._share(rank, local.shape[1] * self._ranks)
            total += local @ self._weights.shard(f"{block}.{last}.weight", columns, axis=1).T
        if (bias := f"{block}.{last}.bias") in self._weights:
            total += self._weights.whole(bias)
        return total

    def _attention(self, block: str, x: Array, rank: int) -> Array:
        width, tokens = self._head_dim, len(x)
        query_width = width * (2 if self._hybrid else 1)
        query = self._project(f"{block}.q_proj", x, self._share(rank, self._heads * query_width))
        query, gate = np.split(query.reshape(tokens, -1, query_width), [width], axis=-1)

        pieces = min(self._ranks, self._kv_heads)  # neighbouring ranks share a KV head
        kv = Share([self._kv_heads * width], rank * pieces // self._ranks, pieces)
        key = self._project(f"{block}.k_proj", x, kv).reshape(tokens, -1, width)
        value = self._project(f"{block}.v_proj", x, kv).reshape(tokens, -1, width)
        if f"{block}.q_norm.weight" in self._weights:
            query, key = self._norm(f"{block}.q_norm", query), self._norm(f"{block}.k_norm", key)

        query, key = (rotate(y, width // 4 if self._hybrid else width) for y in (query, key))
        out = attend(query, key, value, causal=not self._drafter)
        return out * sigmoid(gate) if self._hybrid else out

    def _linear(self, block: str, x: Array, rank: int) -> Array:
        config, weights, tokens = self._config, self._weights, len(x)
        key_dim, value_dim = config["linear_key_head_dim"], config["linear_value_head_dim"]
        heads = config["linear_num_value_heads"]
        keys, values = config["linear_num_key_heads"] * key_dim, heads * value_dim
        qkv, per_head = self._share(rank, keys, keys, values), self._share(rank, heads)

        kernel = weights.shard(f"{block}.conv1d.weight", qkv)[:, 0]
        mixed = causal_convolution(self._project(f"{block}.in_proj_qkv", x, qkv), kernel)
        local = keys // self._ranks
        query, key, value = np.split(silu(mixed), [local, 2 * local], axis=-1)

        step = self._project(f"{block}.in_proj_a", x, per_head)
        step = np.logaddexp(0, step + weights.shard(f"{block}.dt_bias", per_head))
        out = gated_delta_rule(
            query.reshape(tokens, -1, key_dim),
            key.reshape(tokens, -1, key_dim),
            value.reshape(tokens, -1, value_dim),
            decay=np.exp(-np.exp(weights.shard(f"{block}.A_log", per_head)) * step),
            beta=sigmoid(self._project(f"{block}.in_proj_b", x, per_head)),
        )
        gate = self._project(f"{block}.in_proj_z", x, self._share(rank, values)).reshape(out.shape)
        return rms_norm(out, weights.whole(f"{block}.norm.weight")) * silu(gate)

    def _mlp(self, block: str, x: Array, rank: int) -> Array:
        share = self._share(rank, self._config["intermediate_size"])
        gate = self._project(f"{block}.gate_proj", x, share)
        return silu(gate) * self._project(f"{block}.up_proj", x, share)

    def _share(self, rank: int, *sections: int) -> Share:
        return Share(sections, rank, self._ranks)

    def _project(self, module: str, x: Array, rows: Share) -> Array:
        out = x @ self._weights.shard(f"{module}.weight", rows).T
        if (bias := f"{module}.bias") in self._weights:
            out += self._weights.shard(bias, rows)
        return out

    def _norm(self, module: str, x: Array) -> Array:
        weight = self._weights.whole(f"{module}.weight")
        return rms_norm(x, 1 + weight if self._hybrid else weight)


# The mathematics within one rank, in float64. Arrays are [token, head, feature].


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def rms_norm(x: Array, weight: Array) -> Array:
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + _EPSILON) * weight)


def rotate(x: Array, rotary_dim: int) -> Array:
    half = rotary_dim // 2
    angles = np.arange(len(x))[:, None, None] * _ROPE_THETA ** (-np.arange(half) / half)
    cos, sin = np.cos(angles), np.sin(angles)
    a, b, rest = np.split(x, [half, rotary_dim], axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


def attend(query: Array, key: Array, value: Array, causal: bool) -> Array:
    group = query.shape[1] // key.shape[1]
    scores = np.einsum("thd,shd->hts", query, key.repeat(group, 1)) / np.sqrt(query.shape[-1])
    if causal:
        scores = np.where(np.tri(len(query), dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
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
