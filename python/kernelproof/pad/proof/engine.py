"""Run a sample checkpoint as a tensor-parallel engine does: rank by rank, then add up."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelproof.pad.proof import maths
from kernelproof.pad.proof.maths import rms_norm, rotate, sigmoid, silu
from kernelproof.pad.proof.shards import Array, LoadError, Share, Weights

TOKENS = (3, 41, 7, 7, 19, 30)
_HYBRIDS = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
_MISTRAL_WINDOW = 4096  # where the config names none


class Engine:
    def __init__(self, folder: Path, ranks: int) -> None:
        self._config = config = json.loads((folder / "config.json").read_text())
        self.weights, self._ranks = Weights(folder, config), ranks
        self._kind = kind = config["model_type"]
        self._hybrid, self._gemma = kind in _HYBRIDS, kind == "gemma3_text"
        self._drafter = "fc.weight" in self.weights
        self._heads, self._kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self._head_dim = config.get("head_dim") or config["hidden_size"] // self._heads
        self.window = config.get("sliding_window", _MISTRAL_WINDOW if kind == "mistral" else None)
        self._check_counts()

    def run(self) -> dict[str, Array]:
        """Everything that the model computes from TOKENS: logits, or a drafter's hidden states."""
        weights, config = self.weights, self._config
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        if self._drafter:
            features = np.random.default_rng(0).standard_normal((len(TOKENS), 2 * hidden))
            prefix, x = "", self._norm("hidden_norm", features @ weights.whole("fc.weight").T)
        else:
            prefix, x = "model.", self._table("model.embed_tokens")[list(TOKENS)]
        inputs = x = x * hidden**0.5 if self._gemma else x
        for i in range(layers):
            x = self._layer(f"{prefix}layers.{i}", x)
        x = self._norm(f"{prefix}norm", x)
        if self._drafter:
            return {"hidden states": x}

        outputs, after = {"logits": x @ self._table("lm_head").T}, f"model.layers.{layers}"
        for join, layer, norm, head in (
            ("mtp.fc", "mtp.layers.0", "mtp.norm", "lm_head"),
            (f"{after}.eh_proj", after, f"{after}.shared_head.norm", f"{after}.shared_head.head"),
        ):
            if f"{join}.weight" in weights:
                y = self._layer(layer, np.hstack([inputs, x]) @ weights.whole(f"{join}.weight").T)
                outputs["MTP logits"] = self._norm(norm, y) @ self._table(head).T
        return outputs

    def _check_counts(self) -> None:
        config, ranks, kv_heads = self._config, self._ranks, self._kv_heads
        linear = ["linear_num_key_heads", "linear_num_value_heads"] if self._hybrid else []
        for key in ("num_attention_heads", *linear):
            if config[key] % ranks:
                raise LoadError(f"{key} ({config[key]}) does not divide by {ranks}")
        if (kv_heads % ranks and ranks % kv_heads) or self._heads % kv_heads:
            raise LoadError(f"{self._heads}/{kv_heads} heads do not split over {ranks} ranks")
        if self._kind in ("llama", "gemma3_text") and config["hidden_size"] % self._heads:
            raise LoadError(f"{self._heads} heads do not divide {self._kind}'s hidden_size")
        if self._kind == "mistral" and "model.layers.0.self_attn.q_proj.bias" in self.weights:
            raise LoadError("Mistral has no biases")
        if self._kind == "seed_oss":
            for name, key, default in (
                ("q_proj", "attention_bias", True),
                ("o_proj", "attention_out_bias", False),
            ):
                has_bias = f"model.layers.0.self_attn.{name}.bias" in self.weights
                if has_bias != config.get(key, default):
                    raise LoadError(f"{name} does not agree with {key}")

    def _layer(self, layer: str, x: Array) -> Array:
        normed = self._norm(f"{layer}.input_layernorm", x)
        if f"{layer}.self_attn.o_proj.weight" in self.weights:
            attention = self._latent if self._kind == "deepseek_v3" else self._attention
            mixed = self._all_reduce(attention, f"{layer}.self_attn", "o_proj", normed)
        else:
            mixed = self._all_reduce(self._linear, f"{layer}.linear_attn", "out_proj", normed)
        if not self._gemma:
            x = x + mixed
            return x + self._feed_forward(layer, self._norm(f"{layer}.post_attention_layernorm", x))
        x = x + self._norm(f"{layer}.post_attention_layernorm", mixed)
        fed = self._feed_forward(layer, self._norm(f"{layer}.pre_feedforward_layernorm", x))
        return x + self._norm(f"{layer}.post_feedforward_layernorm", fed)

    def _all_reduce(
        self, compute: Callable[[str, Array, int], Array], block: str, last: str, x: Array
    ) -> Array:
        """Each rank multiplies what it computed by its columns of the block's last projection."""
        total = np.zeros_like(x)
        for rank in range(self._ranks):
            local = compute(block, x, rank).reshape(len(x), -1)
            columns = self._share(rank, local.shape[1] * self._ranks)
            total += local @ self.weights.shard(f"{block}.{last}.weight", columns, axis=1).T
        if (bias := f"{block}.{last}.bias") in self.weights:
            total += self.weights.whole(bias)
        return total

    def _attention(self, block: str, x: Array, rank: int) -> Array:
        width, tokens, weights = self._head_dim, len(x), self.weights
        query_width = width * (2 if self._hybrid else 1)
        pieces = min(self._ranks, self._kv_heads)  # neighbouring ranks share a KV head
        kv = Share(self._kv_heads * width, rank * pieces // self._ranks, pieces)
        shares = [*self._share(rank, self._heads * query_width), kv, kv]
        if f"{block}.qkv_proj.weight" in weights:
            fused, local = self._project(f"{block}.qkv_proj", x, shares), kv.size // pieces
            query, key, value = np.split(fused, [-2 * local, -local], axis=-1)
        else:
            query, key, value = (
                self._project(f"{block}.{name}_proj", x, [share])
                for name, share in zip("qkv", shares, strict=True)
            )
        query, gate = np.split(query.reshape(tokens, -1, query_width), [width], axis=-1)
        key, value = key.reshape(tokens, -1, width), value.reshape(tokens, -1, width)
        if f"{block}.q_norm.weight" in weights:
            query, key = self._norm(f"{block}.q_norm", query), self._norm(f"{block}.k_norm", key)

        rotary = width // (4 if self._hybrid else 2 if self._kind == "glm4_moe" else 1)
        query = query * (width / self._config.get("query_pre_attn_scalar", width)) ** 0.5
        sinks = None
        if f"{block}.sinks" in weights:
            sinks = weights.shard(f"{block}.sinks", self._share(rank, self._heads))
        query, key = rotate(query, rotary), rotate(key, rotary)
        out = maths.attend(query, key, value, not self._drafter, sinks)
        return out * sigmoid(gate) if self._hybrid else out

    def _latent(self, block: str, x: Array, rank: int) -> Array:
        config = self._config
        plain, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]

        def by_head(module: str, y: Array, width: int) -> list[Array]:
            out = self._project(f"{block}.{module}", y, self._share(rank, self._heads * width))
            return np.split(out.reshape(len(x), -1, width), [plain], axis=-1)

        if config["q_lora_rank"]:
            low = self._norm(f"{block}.q_a_layernorm", self._whole(f"{block}.q_a_proj", x))
            query, turning = by_head("q_b_proj", low, plain + rotary)
        else:
            query, turning = by_head("q_proj", x, plain + rotary)
        latent, shared = np.split(self._whole(f"{block}.kv_a_proj_with_mqa", x), [-rotary], axis=-1)
        latent = self._norm(f"{block}.kv_a_layernorm", latent)
        key, value = by_head("kv_b_proj", latent, plain + config["v_head_dim"])
        shared = rotate(shared[:, None], rotary).repeat(key.shape[1], 1)
        query = np.concatenate([query, rotate(turning, rotary)], axis=-1)
        return maths.attend(query, np.concatenate([key, shared], axis=-1), value, causal=True)

    def _linear(self, block: str, x: Array, rank: int) -> Array:
        config, weights, tokens = self._config, self.weights, len(x)
        key_dim, value_dim = config["linear_key_head_dim"], config["linear_value_head_dim"]
        heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]
        keys, values = key_heads * key_dim, heads * value_dim
        qkv, per_head = self._share(rank, keys, keys, values), self._share(rank, heads)

        def by_key_head(module: str, *sizes: int) -> list[Array]:
            out = self._project(f"{block}.{module}", x, self._share(rank, sum(sizes)))
            ends = np.cumsum(sizes[:-1]) // key_heads
            parts = np.split(out.reshape(tokens, key_heads // self._ranks, -1), ends, axis=-1)
            return [part.reshape(tokens, -1) for part in parts]

        if self._kind == "qwen3_next":
            *unmixed, gate = by_key_head("in_proj_qkvz", keys, keys, values, values)
            projected, (strength, step) = (
                np.hstack(unmixed),
                by_key_head("in_proj_ba", heads, heads),
            )
        else:
            projected = self._project(f"{block}.in_proj_qkv", x, qkv)
            gate = self._project(f"{block}.in_proj_z", x, self._share(rank, values))
            strength, step = (self._project(f"{block}.in_proj_{n}", x, per_head) for n in "ba")

        kernel, local = weights.shard(f"{block}.conv1d.weight", qkv)[:, 0], keys // self._ranks
        mixed = silu(maths.causal_convolution(projected, kernel))
        query, key, value = np.split(mixed, [local, 2 * local], axis=-1)
        step = np.logaddexp(0, step + weights.shard(f"{block}.dt_bias", per_head))
        out = maths.gated_delta_rule(
            query.reshape(tokens, -1, key_dim),
            key.reshape(tokens, -1, key_dim),
            value.reshape(tokens, -1, value_dim),
            decay=np.exp(-np.exp(weights.shard(f"{block}.A_log", per_head)) * step),
            beta=sigmoid(strength),
        )
        return rms_norm(out, weights.whole(f"{block}.norm.weight")) * silu(gate.reshape(out.shape))

    def _feed_forward(self, layer: str, x: Array) -> Array:
        config, block = self._config, f"{layer}.mlp"
        routers = (f"{block}.gate", f"{block}.router", f"{layer}.block_sparse_moe.gate")
        router = next((name for name in routers if f"{name}.weight" in self.weights), None)
        if router is None:
            return self._mlp(block, x, config["intermediate_size"])

        block, total = router.rpartition(".")[0], np.zeros_like(x)
        width = config.get("moe_intermediate_size") or config["intermediate_size"]
        for expert, weight in enumerate(self._route(router, x).T):
            if f"{block}.experts.down_proj" in self.weights:
                total += weight[:, None] * self._stacked(f"{block}.experts", expert, x, width)
            else:
                total += weight[:, None] * self._mlp(f"{block}.experts.{expert}", x, width)
        if shared := config.get("n_shared_experts"):
            total += self._mlp(f"{block}.shared_experts", x, shared * width)
        if width := config.get("shared_expert_intermediate_size"):
            gate = sigmoid(self._whole(f"{block}.shared_expert_gate", x))
            total += gate * self._mlp(f"{block}.shared_expert", x, width)
        return total

    def _route(self, router: str, x: Array) -> Array:
        """Each token's weight for each expert."""
        logits, correction = self._whole(router, x), f"{router}.e_score_correction_bias"
        if correction in self.weights:
            scores = sigmoid(logits)
            ranking = scores + self.weights.whole(correction)
        else:
            scores = ranking = np.exp(logits)
        cutoff = np.sort(ranking)[:, [-self._config["num_experts_per_tok"]]]
        chosen = np.where(ranking >= cutoff, scores, 0)
        return np.asarray(chosen / chosen.sum(-1, keepdims=True))

    def _mlp(self, block: str, x: Array, width: int) -> Array:
        is_mixtral = f"{block}.w1.weight" in self.weights
        *firsts, last = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")

        def activated(block: str, x: Array, rank: int) -> Array:
            if f"{block}.gate_up_proj.weight" in self.weights:
                both = self._project(f"{block}.gate_up_proj", x, self._share(rank, width, width))
                gate, up = np.split(both, 2, axis=-1)
            else:
                gate, up = (
                    self._project(f"{block}.{n}", x, self._share(rank, width)) for n in firsts
                )
            return (maths.gelu(gate) if self._gemma else silu(gate)) * up

        return self._all_reduce(activated, block, last, x)

    def _stacked(self, block: str, expert: int, x: Array, width: int) -> Array:
        weights, interleaved, total = self.weights, self._kind == "gpt_oss", np.zeros_like(x)
        for rank in range(self._ranks):
            rows = self._share(rank, 2 * width) if interleaved else self._share(rank, width, width)
            both = x @ weights.shard(f"{block}.gate_up_proj", rows, 0, expert).T
            if interleaved:
                both += weights.shard(f"{block}.gate_up_proj_bias", rows, 0, expert)
                local = maths.clamped_swiglu(both[:, ::2], both[:, 1::2])
            else:
                gate, up = np.split(both, 2, axis=-1)
                local = silu(gate) * up
            columns = self._share(rank, width)
            total += local @ weights.shard(f"{block}.down_proj", columns, 1, expert).T
        return total + weights.whole(f"{block}.down_proj_bias")[expert] if interleaved else total

    def _share(self, rank: int, *sections: int) -> list[Share]:
        return [Share(size, rank, self._ranks) for size in sections]

    def _project(self, module: str, x: Array, rows: list[Share]) -> Array:
        out = x @ self.weights.shard(f"{module}.weight", rows).T
        if (bias := f"{module}.bias") in self.weights:
            out += self.weights.shard(bias, rows)
        return out

    def _whole(self, module: str, x: Array) -> Array:
        """A projection that every rank computes in full."""
        return self._project(module, x, [Share(len(self.weights.whole(f"{module}.weight")), 0, 1)])

    def _table(self, module: str) -> Array:
        return self.weights.shard(f"{module}.weight", [Share(self._config["vocab_size"], 0, 1)])

    def _norm(self, module: str, x: Array) -> Array:
        weight = self.weights.whole(f"{module}.weight")
        return rms_norm(x, 1 + weight if self._hybrid or self._gemma else weight)
