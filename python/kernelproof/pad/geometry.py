"""Head counts and widths, the tensor axes that they make up, and where padding moves their data."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Axis(Enum):
    """What the split axis of a tensor runs over."""

    QUERY = auto()  # query heads, each followed by its gate where there is one
    KV = auto()  # in latent attention, each head's key and then its value
    QKV = auto()  # all queries, then all keys, then all values
    ATTENDED = auto()  # the query heads' outputs
    HEADS = auto()  # one number for each query head
    LINEAR_QKV = auto()
    LINEAR_VALUE = auto()
    LINEAR_HEADS = auto()  # one number for each value head
    LINEAR_QKVZ = auto()  # for each key head: its query, its key, its values and their gates
    LINEAR_BA = auto()  # for each key head: two numbers for each of its value heads
    MLP = auto()
    MLP_FUSED = auto()  # all of the gate, then all of the up projection
    MLP_INTERLEAVED = auto()  # gate, up, gate, up
    EXPERT = auto()
    EXPERT_FUSED = auto()
    SHARED_EXPERTS = auto()  # n_shared_experts experts, side by side
    SHARED_EXPERT = auto()  # one with a width of its own
    VOCABULARY = auto()


ATTENTION_AXES = (Axis.QUERY, Axis.KV, Axis.QKV, Axis.ATTENDED, Axis.HEADS)
LINEAR_AXES = tuple(axis for axis in Axis if axis.name.startswith("LINEAR_"))
# Each MLP width, with the axes that follow it.
WIDTHS = {
    "intermediate_size": (Axis.MLP, Axis.MLP_FUSED, Axis.MLP_INTERLEAVED),
    "moe_intermediate_size": (Axis.EXPERT, Axis.EXPERT_FUSED, Axis.SHARED_EXPERTS),
    "shared_expert_intermediate_size": (Axis.SHARED_EXPERT,),
}
# The fields that padding may change, each with its title and an axis that runs over it.
COUNTS = {
    "num_attention_heads": ("query heads", Axis.ATTENDED),
    "num_key_value_heads": ("KV heads", Axis.KV),
    "linear_num_key_heads": ("linear key heads", Axis.LINEAR_VALUE),  # real if its values are
    "linear_num_value_heads": ("linear value heads", Axis.LINEAR_VALUE),
    "intermediate_size": ("MLP width", Axis.MLP),
    "moe_intermediate_size": ("expert width", Axis.EXPERT),
    "shared_expert_intermediate_size": ("shared expert width", Axis.SHARED_EXPERT),
}


class Section(NamedTuple):
    """A stretch of an axis that engines split on its own: groups of members of equal width."""

    groups: int
    members: int
    width: int
    shareable: bool = False  # with more ranks than groups, several ranks hold the same one

    @property
    def size(self) -> int:
        return self.groups * self.members * self.width

    def pieces(self, ranks: int) -> int:
        return min(ranks, self.groups) if self.shareable else ranks


class Move(NamedTuple):
    """A run of real data along an axis: where it starts before and after padding."""

    source: int
    target: int
    length: int


@dataclass(frozen=True)
class Geometry:
    """The fields are named as in config.json. Those that no tensor depends on are 0."""

    hidden_size: int
    head_dim: int  # in latent attention, of the values
    num_attention_heads: int
    num_key_value_heads: int
    intermediate_size: int = 0
    moe_intermediate_size: int = 0
    shared_expert_intermediate_size: int = 0
    n_shared_experts: int = 0
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    attn_output_gate: bool = False
    qk_nope_head_dim: int = 0
    qk_rope_head_dim: int = 0
    kv_lora_rank: int = 0
    vocab_size: int = 0

    @property
    def group_size(self) -> int:
        return self.num_attention_heads // self.num_key_value_heads

    def counts(self) -> dict[str, int]:
        return {key: count for key in COUNTS if (count := getattr(self, key))}

    def widths(self) -> dict[str, int]:
        return {key: width for key, width in self.counts().items() if key in WIDTHS}

    def sections(self, axis: Axis) -> tuple[Section, ...]:
        if axis in ATTENTION_AXES:
            return self._attention_sections()[axis]
        if axis in LINEAR_AXES:
            return self._linear_sections()[axis]
        mlp, expert = self.intermediate_size, self.moe_intermediate_size
        sizes = {
            Axis.MLP: (mlp,),
            Axis.MLP_FUSED: (mlp, mlp),
            Axis.MLP_INTERLEAVED: (2 * mlp,),
            Axis.EXPERT: (expert,),
            Axis.EXPERT_FUSED: (expert, expert),
            Axis.SHARED_EXPERTS: (expert * self.n_shared_experts,),
            Axis.SHARED_EXPERT: (self.shared_expert_intermediate_size,),
            Axis.VOCABULARY: (self.vocab_size,),
        }
        return tuple(Section(1, size, 1) for size in sizes[axis])

    def size(self, axis: Axis) -> int:
        return sum(section.size for section in self.sections(axis))

    def pieces(self, axis: Axis, ranks: int) -> int:
        """How many ways engines cut an axis of one section."""
        return self.sections(axis)[0].pieces(ranks)

    def _attention_sections(self) -> dict[Axis, tuple[Section, ...]]:
        heads = Section(self.num_key_value_heads, self.group_size, 1)
        query_dim = self.qk_nope_head_dim + self.qk_rope_head_dim or self.head_dim
        query = heads._replace(width=query_dim * (2 if self.attn_output_gate else 1))
        kv = Section(heads.groups, 1, self.qk_nope_head_dim + self.head_dim, shareable=True)
        return {
            Axis.QUERY: (query,),
            Axis.KV: (kv,),
            Axis.QKV: (query, kv, kv),
            Axis.ATTENDED: (heads._replace(width=self.head_dim),),
            Axis.HEADS: (heads,),
        }

    def _linear_sections(self) -> dict[Axis, tuple[Section, ...]]:
        key = Section(self.linear_num_key_heads, 1, self.linear_key_head_dim)
        per_key = self.linear_num_value_heads // max(key.groups, 1)
        value = Section(key.groups, per_key, self.linear_value_head_dim)
        return {
            Axis.LINEAR_QKV: (key, key, value),
            Axis.LINEAR_VALUE: (value,),
            Axis.LINEAR_HEADS: (value._replace(width=1),),
            Axis.LINEAR_QKVZ: (key._replace(width=2 * (key.width + per_key * value.width)),),
            Axis.LINEAR_BA: (key._replace(width=2 * per_key),),
        }


def moves(before: Geometry, after: Geometry, axis: Axis) -> list[Move]:
    """Dummy members follow each group's real ones, so a real query head keeps its KV head."""
    runs: list[Move] = []
    source = section_start = 0
    for old, new in zip(before.sections(axis), after.sections(axis), strict=True):
        length = old.members * old.width
        for group in range(old.groups):
            target = section_start + group * new.members * new.width
            if runs and runs[-1].target + runs[-1].length == target:
                runs[-1] = runs[-1]._replace(length=runs[-1].length + length)
            else:
                runs.append(Move(source, target, length))
            source += length
        section_start += new.size
    return runs


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
