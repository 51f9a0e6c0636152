"""A Llama-style model on kernelproof's ops. Torch does the matrix products and nothing else.

The sequences of a batch are packed end to end, with no padding, and share one paged KV cache.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

import kernelproof.ops

BLOCK_SIZE = 32


@dataclass
class Layer:
    attention_norm: Tensor
    qkv: Tensor
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor

    @classmethod
    def take(cls, weights: dict[str, Tensor], index: int) -> "Layer":
        def joined(*names: str) -> Tensor:
            return torch.cat([weights.pop(f"model.layers.{index}.{n}.weight") for n in names])

        return cls(
            joined("input_layernorm"),
            joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            joined("self_attn.o_proj"),
            joined("post_attention_layernorm"),
            joined("mlp.gate_proj", "mlp.up_proj"),
            joined("mlp.down_proj"),
        )


class Cache:
    """Blocks are dealt to the sequences in turn, as they would be while the sequences grow."""

    def __init__(self, model: "Llama", longest: Sequence[int]) -> None:
        needs = [-(-length // BLOCK_SIZE) for length in longest]
        self.table = torch.zeros(len(needs), max(needs), dtype=torch.int32)
        free = itertools.count()
        for column, row in itertools.product(range(max(needs)), range(len(needs))):
            if column < needs[row]:
                self.table[row, column] = next(free)
        shape = (len(model.layers), 2, sum(needs), BLOCK_SIZE, model.kv_heads, model.head_size)
        self.layers = [tuple(layer) for layer in model.embedding.new_zeros(shape)]
        self.lengths = torch.zeros(len(needs), dtype=torch.int32)

    def extend(self, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Makes room for so many more tokens of each sequence. Gives their positions and slots."""
        starts = self.lengths.tolist()
        positions = torch.cat([torch.arange(s, s + n) for s, n in zip(starts, counts, strict=True)])
        rows = torch.repeat_interleave(torch.tensor(counts))
        self.lengths += torch.tensor(counts)
        blocks = self.table[rows, positions // BLOCK_SIZE]
        return positions, blocks * BLOCK_SIZE + positions % BLOCK_SIZE


def _rotary_table(config: dict[str, Any], head_size: int) -> Tensor:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError(f"this example has only plain RoPE, and the model asks for {rope}")
    theta = rope.get("rope_theta", config.get("rope_theta", 10_000))
    frequencies = 1 / theta ** (torch.arange(0, head_size, 2) / head_size)
    angles = torch.outer(torch.arange(config["max_position_embeddings"]), frequencies)
    return torch.cat([angles.cos(), angles.sin()], -1)


class Llama:
    def __init__(
        self, folder: Path, dtype: torch.dtype, ops: Any = kernelproof.ops, device: str = "cpu"
    ) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = {
            name: weight.to(dtype).to(device)
            for file in sorted(folder.glob("*.safetensors"))
            for name, weight in load_file(file).items()
        }
        if config.get("model_type") != "llama" or any(name.endswith("bias") for name in weights):
            raise ValueError(f"{folder} is not a Llama model without biases")
        self.ops, self.eps = ops, config["rms_norm_eps"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_size = config.get("head_dim") or config["hidden_size"] // self.heads
        self.cos_sin = _rotary_table(config, self.head_size).to(device)
        self.layers = [Layer.take(weights, i) for i in range(config["num_hidden_layers"])]
        self.embedding = weights["model.embed_tokens.weight"]
        self.norm = weights["model.norm.weight"]
        self.head = weights.get("lm_head.weight", self.embedding)

    def forward(self, tokens: Sequence[Sequence[int]], cache: Cache) -> Tensor:
        """Appends the tokens to each sequence, and returns the logits after each one's last."""
        ops, counts = self.ops, [len(each) for each in tokens]
        bookkeeping = *cache.extend(counts), cache.table, cache.lengths  # it is done on the host
        positions, slots, table, lengths = (it.to(self.embedding.device) for it in bookkeeping)
        starts: Tensor | None = lengths.new_tensor([0, *itertools.accumulate(counts)])
        residual = self.embedding[[token for each in tokens for token in each], :]
        x = torch.empty_like(residual)
        ops.rms_norm(x, residual, self.layers[0].attention_norm, self.eps)
        next_norms = [layer.attention_norm for layer in self.layers[1:]] + [self.norm]

        # Every layer uses the same buffers. New ones would each be mapped and faulted in afresh.
        first, splits = self.layers[0], [self.heads, self.kv_heads, self.kv_heads]
        widths = (
            len(first.qkv),
            first.attention_out.shape[1],
            len(first.gate_up),
            first.down.shape[1],
        )
        qkv, attended, gate_up, active = (x.new_empty(len(x), width) for width in widths)
        q, k, v = qkv.view(len(x), -1, self.head_size).split(splits, 1)

        for layer, caches, next_norm in zip(self.layers, cache.layers, next_norms, strict=True):
            torch.mm(x, layer.qkv.T, out=qkv)
            ops.rotary_embedding(positions, q, k, self.cos_sin)
            ops.reshape_paged_cache(slots, k, v, *caches)
            if layer is self.layers[-1]:  # only the last token of a sequence is needed from here
                q, residual, starts = q[starts[1:] - 1], residual[starts[1:] - 1], None
                x, attended, gate_up, active = (b[: len(q)] for b in (x, attended, gate_up, active))
            ops.paged_attention(attended.view(q.shape), q, *caches, table, lengths, starts)
            torch.mm(attended, layer.attention_out.T, out=x)

            ops.fused_add_rms_norm(x, residual, layer.mlp_norm, self.eps)
            ops.silu_and_mul(active, torch.mm(x, layer.gate_up.T, out=gate_up))
            torch.mm(active, layer.down.T, out=x)
            ops.fused_add_rms_norm(x, residual, next_norm, self.eps)
        return x @ self.head.T

    def generate(self, prompts: Sequence[Sequence[int]], count: int) -> Iterator[list[int]]:
        """Yields the most likely next token of every sequence, `count` times."""
        longest = [len(prompt) + count for prompt in prompts]
        if not all(prompts) or max(longest) > len(self.cos_sin):
            raise ValueError(f"each prompt needs a token, and room within {len(self.cos_sin)}")
        cache, tokens = Cache(self, longest), prompts
        for _ in range(count):
            with torch.inference_mode():
                best = self.forward(tokens, cache).argmax(-1).tolist()
            yield best
            tokens = [[token] for token in best]
