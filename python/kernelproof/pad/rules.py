"""The modules that decoder layers are made of, and which axis of each engines split."""

from dataclasses import dataclass, replace

from kernelproof.pad.geometry import Axis

ROWS, COLUMNS = 0, 1
HIDDEN, EXPERTS = "hidden_size", "experts"
LATENT = "latent"  # the compressed keys and values, and the rotary key that all heads share
EACH_EXPERT = "*"


@dataclass(frozen=True)
class Rule:
    """Strings name what the config decides. `model.describe` puts the values in their place."""

    module: str  # within a layer
    shape: tuple[Axis | str | int, ...]  # of the weight, unquantised, outputs first
    bias: bool | str = False
    when: str | None = None  # the module exists only if this is set,
    unless: str | None = None  # or only if this is not
    bare: bool = False  # the weight has the module's own name, with no ".weight"
    stacked: bool = False  # all experts in one tensor, along a first axis
    transposed: bool = False  # floats are stored inputs first

    @property
    def label(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def is_split(self) -> bool:
        return any(isinstance(size, Axis) for size in self.shape)

    @property
    def is_routed(self) -> bool:
        return self.stacked or EACH_EXPERT in self.module

    @property
    def axis(self) -> Axis:
        return next(size for size in self.shape if isinstance(size, Axis))

    @property
    def dim(self) -> int:
        """ROWS where each rank computes some outputs, COLUMNS where the ranks' results add up."""
        return self.shape.index(self.axis)


Block = tuple[Rule, ...]


def norms(*modules: str, size: str = HIDDEN, when: str | None = None) -> Block:
    return tuple(Rule(module, (size,), when=when) for module in modules)


def attention(qkv_bias: bool | str = False, o_bias: bool | str = False) -> Block:
    return (
        Rule("self_attn.q_proj", (Axis.QUERY, HIDDEN), qkv_bias),
        Rule("self_attn.k_proj", (Axis.KV, HIDDEN), qkv_bias),
        Rule("self_attn.v_proj", (Axis.KV, HIDDEN), qkv_bias),
        Rule("self_attn.o_proj", (HIDDEN, Axis.ATTENDED), o_bias),
    )


def qk_norms(when: str | None = None) -> Block:
    return norms("self_attn.q_norm", "self_attn.k_norm", size="head_dim", when=when)


def mlp(
    block: str = "mlp",
    axis: Axis = Axis.MLP,
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    bias: bool | str = False,
    when: str | None = None,
) -> Block:
    shapes: tuple[tuple[Axis | str, ...], ...] = ((axis, HIDDEN), (axis, HIDDEN), (HIDDEN, axis))
    return tuple(
        Rule(f"{block}.{name}", shape, bias, when)
        for name, shape in zip(names, shapes, strict=True)
    )


def stacked_experts(gate_up: Axis, down: Axis, block: str = "mlp") -> Block:
    return (
        Rule(f"{block}.experts.gate_up_proj", (gate_up, HIDDEN), bare=True, stacked=True),
        Rule(f"{block}.experts.down_proj", (HIDDEN, down), bare=True, stacked=True),
    )


def router(module: str = "mlp.gate", bias: bool = False) -> Rule:
    return Rule(module, (EXPERTS, HIDDEN), bias)


def biased_and_transposed(block: Block) -> Block:
    return tuple(replace(rule, bias=True, transposed=True) for rule in block)


NORMS = norms("input_layernorm", "post_attention_layernorm")
ATTENTION = attention()
MLP = mlp()

FUSED_ATTENTION = (Rule("self_attn.qkv_proj", (Axis.QKV, HIDDEN)), ATTENTION[-1])
FUSED_MLP = (Rule("mlp.gate_up_proj", (Axis.MLP_FUSED, HIDDEN)), MLP[-1])
SINKS = Rule("self_attn.sinks", (Axis.HEADS,), bare=True)

LATENT_ATTENTION = (
    Rule("self_attn.q_proj", (Axis.QUERY, HIDDEN), unless="q_lora_rank"),
    Rule("self_attn.q_a_proj", ("q_lora_rank", HIDDEN), "attention_bias", when="q_lora_rank"),
    Rule("self_attn.q_a_layernorm", ("q_lora_rank",), when="q_lora_rank"),
    Rule("self_attn.q_b_proj", (Axis.QUERY, "q_lora_rank"), when="q_lora_rank"),
    Rule("self_attn.kv_a_proj_with_mqa", (LATENT, HIDDEN), "attention_bias"),
    Rule("self_attn.kv_a_layernorm", ("kv_lora_rank",)),
    Rule("self_attn.kv_b_proj", (Axis.KV, "kv_lora_rank")),
    Rule("self_attn.o_proj", (HIDDEN, Axis.ATTENDED), "attention_bias"),
)

LINEAR_PROJECTIONS = (
    Rule("linear_attn.in_proj_qkv", (Axis.LINEAR_QKV, HIDDEN)),
    Rule("linear_attn.in_proj_z", (Axis.LINEAR_VALUE, HIDDEN)),
    Rule("linear_attn.in_proj_a", (Axis.LINEAR_HEADS, HIDDEN)),
    Rule("linear_attn.in_proj_b", (Axis.LINEAR_HEADS, HIDDEN)),
    Rule("linear_attn.out_proj", (HIDDEN, Axis.LINEAR_VALUE)),
)
FUSED_LINEAR_PROJECTIONS = (
    Rule("linear_attn.in_proj_qkvz", (Axis.LINEAR_QKVZ, HIDDEN)),
    Rule("linear_attn.in_proj_ba", (Axis.LINEAR_BA, HIDDEN)),
    LINEAR_PROJECTIONS[-1],
)
CONVOLUTION = Rule("linear_attn.conv1d", (Axis.LINEAR_QKV, 1, "linear_conv_kernel_dim"))
DECAY = (
    Rule("linear_attn.A_log", (Axis.LINEAR_HEADS,), bare=True),
    Rule("linear_attn.dt_bias", (Axis.LINEAR_HEADS,), bare=True),
)
DELTA_RULE = (CONVOLUTION, *DECAY, Rule("linear_attn.norm", ("linear_value_head_dim",)))

SINGLE_EXPERTS = mlp(f"mlp.experts.{EACH_EXPERT}", Axis.EXPERT)
STACKED_EXPERTS = stacked_experts(Axis.EXPERT_FUSED, Axis.EXPERT)
GATED_SHARED_EXPERT = (
    *mlp("mlp.shared_expert", Axis.SHARED_EXPERT),
    Rule("mlp.shared_expert_gate", (1, HIDDEN)),
)
SHARED_EXPERTS = mlp("mlp.shared_experts", Axis.SHARED_EXPERTS, when="n_shared_experts")
ROUTER_CORRECTION = Rule("mlp.gate.e_score_correction_bias", (EXPERTS,), bare=True)


def table(module: str) -> Rule:
    return Rule(module, (Axis.VOCABULARY, HIDDEN))
