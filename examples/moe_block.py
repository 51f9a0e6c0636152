"""A mixture-of-experts block from the three routing ops, held against transformers' Qwen3-MoE.

python examples/moe_block.py
"""

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

from kernelproof import ops


def moe_block(
    x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int, renormalize: bool
) -> Tensor:
    """`x` is [tokens, hidden]. The weights' first axis is the expert."""
    weights, ids = ops.moe_fused_topk(linear(x, router), topk, renormalize)
    src_dst, dst_src, sizes = ops.moe_compute_index(ids, len(router))

    # Sorted by expert, each expert's tokens are one matrix.
    results = []
    for expert, rows in enumerate(x[dst_src // topk].split(sizes.tolist())):
        active = rows.new_empty(len(rows), down.shape[-1])
        ops.silu_and_mul(active, linear(rows, gate_up[expert]))
        results.append(linear(active, down[expert]))
    return ops.moe_combine_result(torch.cat(results)[src_dst], weights, len(x), topk)


@torch.inference_mode()
def both_ways(tokens: int = 37, renormalize: bool = True) -> tuple[Tensor, Tensor]:
    """Our result and transformers', with random weights and Qwen3-30B-A3B's 8 of 128 experts."""
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        hidden_size=128,
        moe_intermediate_size=48,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=renormalize,
        experts_implementation="eager",
    )
    block = Qwen3MoeSparseMoeBlock(config)
    for parameter in block.parameters():
        parameter.normal_(std=0.1)
    x = torch.randn(tokens, config.hidden_size)
    weights = block.gate.weight, block.experts.gate_up_proj, block.experts.down_proj
    return moe_block(x, *weights, config.num_experts_per_tok, renormalize), block(x[None])[0]


if __name__ == "__main__":
    ours, theirs = both_ways()
    print(f"largest value {theirs.abs().max():.3g}, difference {(ours - theirs).abs().max():.3g}")
    torch.testing.assert_close(ours, theirs)
