"""The modules of a decoder layer that engines split, and along which axis."""

from typing import NamedTuple

from kernelproof.pad.geometry import Axis

ROWS, COLUMNS = 0, 1


class Rule(NamedTuple):
    module: str  # within a layer
    axis: Axis
    dim: int  # ROWS where each rank computes some outputs, COLUMNS where the ranks' results add up

    @property
    def label(self) -> str:
        return self.module.rpartition(".")[2]


ATTENTION = (
    Rule("self_attn.q_proj", Axis.QUERY, ROWS),
    Rule("self_attn.k_proj", Axis.KV, ROWS),
    Rule("self_attn.v_proj", Axis.KV, ROWS),
    Rule("self_attn.o_proj", Axis.ATTENDED, COLUMNS),
)
MLP = (
    Rule("mlp.gate_proj", Axis.MLP, ROWS),
    Rule("mlp.up_proj", Axis.MLP, ROWS),
    Rule("mlp.down_proj", Axis.MLP, COLUMNS),
)
LINEAR_PROJECTIONS = (
    Rule("linear_attn.in_proj_qkv", Axis.LINEAR_QKV, ROWS),
    Rule("linear_attn.in_proj_z", Axis.LINEAR_VALUE, ROWS),
    Rule("linear_attn.in_proj_a", Axis.LINEAR_HEADS, ROWS),
    Rule("linear_attn.in_proj_b", Axis.LINEAR_HEADS, ROWS),
    Rule("linear_attn.out_proj", Axis.LINEAR_VALUE, COLUMNS),
)
CONVOLUTION = Rule("linear_attn.conv1d", Axis.LINEAR_QKV, ROWS)
DECAY = (
    Rule("linear_attn.A_log", Axis.LINEAR_HEADS, ROWS),
    Rule("linear_attn.dt_bias", Axis.LINEAR_HEADS, ROWS),
)
