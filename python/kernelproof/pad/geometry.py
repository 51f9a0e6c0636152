"""Head counts and widths, the tensor axes that they make up, and where padding moves their data."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Axis(Enum):
    """What the split axis of a tensor runs over."""

    QUERY = auto()  # query heads, each followed by its gate where there is one
    ATTENDED = auto()  # the query heads' outputs
    KV = auto()
    MLP = auto()
    LINEAR_QKV = auto()
    LINEAR_VALUE = auto()
    LINEAR_HEADS = auto()  # one number for each value head


# The fields that padding may change, each with its title and an axis that runs over it.
COUNTS = {
    "num_attention_heads": ("query heads", Axis.ATTENDED),
    "num_key_value_heads": ("KV heads", Axis.KV),
    "linear_num_key_heads": ("linear key heads", Axis.LINEAR_VALUE),  # real if its values are
    "linear_num_value_heads": ("linear value heads", Axis.LINEAR_VALUE),
    "intermediate_size": ("MLP width", Axis.MLP),
}


class Section(NamedTuple):
    """A stretch of an axis that engines split on its own: groups of members of equal width."""

    groups: int
    members: int
    width: int

    @property
    def size(self) -> int:
        return self.groups * self.members * self.width


class Move(NamedTuple):
    """A run of real data along an axis: where it starts before and after padding."""

    source: int
    target: int
    length: int


@dataclass(frozen=True)
class Geometry:
    """The fields are named as in config.json."""

    hidden_size: int
    head_dim: int
    num_attention_heads: int
    num_key_value_heads: int
    intermediate_size: int
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    attn_output_gate: bool = False

    @property
    def group_size(self) -> int:
        return self.num_attention_heads // self.num_key_value_heads

    def counts(self) -> dict[str, int]:
        return {key: count for key in COUNTS if (count := getattr(self, key))}

    def sections(self, axis: Axis) -> tuple[Section, ...]:
        kv_heads, key_heads = self.num_key_value_heads, self.linear_num_key_heads
        values_per_key = self.linear_num_value_heads // max(key_heads, 1)
        key = Section(key_heads, 1, self.linear_key_head_dim)
        value = Section(key_heads, values_per_key, self.linear_value_head_dim)
        match axis:
            case Axis.QUERY:
                width = self.head_dim * (2 if self.attn_output_gate else 1)
                return (Section(kv_heads, self.group_size, width),)
            case Axis.ATTENDED:
                return (Section(kv_heads, self.group_size, self.head_dim),)
            case Axis.KV:
                return (Section(kv_heads, 1, self.head_dim),)
            case Axis.MLP:
                return (Section(1, self.intermediate_size, 1),)
            case Axis.LINEAR_QKV:
                return (key, key, value)
            case Axis.LINEAR_VALUE:
                return (value,)
            case Axis.LINEAR_HEADS:
                return (Section(key_heads, values_per_key, 1),)

    def size(self, axis: Axis) -> int:
        return sum(section.size for section in self.sections(axis))

    def pieces(self, axis: Axis, ranks: int) -> int:
        """How many ways engines cut an axis: with more ranks than KV heads, ranks share a head."""
        return min(ranks, self.num_key_value_heads) if axis is Axis.KV else ranks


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
