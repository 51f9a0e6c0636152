"""What an attention case asks for. Its shape is [batch, queries, heads, head size]."""

from dataclasses import dataclass

from kernelproof.catalog.attention.masks import Sight, sight_of
from kernelproof.specs.case import Case


@dataclass(frozen=True)
class Problem:
    """A case's shape, and then the parameters that it may have."""

    batch: int
    queries: int  # of the longest sequence
    heads: int
    head_size: int

    keys: int  # of the longest sequence
    group: int = 1  # query heads to a KV head
    value_size: int | None = None  # the head size if None
    mask: str | None = None  # None leaves the argument out, as for scale
    scale: float | None = None
    window: int = 0
    prefix: int = 0
    sink: str = ""  # "heads", or "sequences" for [batch, heads]
    lse: bool = False
    softcap: float | None = None
    data: str = "probing"  # a name in data.KINDS
    kv_lens: tuple[int, ...] = ()  # repeated to fill the batch
    int64: bool | str = False  # the type of all the indices, or of the one that it names
    storage: str = ""  # "head-major", "transposed-v", "fused", "fused-kv" or "v-in-k"
    evicted: bool = False  # NaN in the keys that no query sees; if paged, in whole blocks
    legacy_seed: int | None = None  # of a case in the legacy suite; see sweep.py

    # For paged attention only.
    block_size: int = 16
    fp8: bool = False  # the caches
    q_lens: tuple[int, ...] = ()  # repeated to fill the batch
    gap: int = 0  # unused blocks at the start of the pool
    shared_blocks: int = 0  # every sequence starts with the same ones
    table_tail: int | None = None  # in entries past a sequence's end; by default a block of NaN
    bad_index: tuple[str, int] | None = None  # an argument, and a value that is out of range

    @classmethod
    def of(cls, case: Case) -> "Problem":
        batch, queries, heads, head_size = case.shape
        return cls(batch, queries, heads, head_size, **case.params)

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def out_size(self) -> int:
        return self.head_size if self.value_size is None else self.value_size

    def query_count(self, sequence: int) -> int:
        return _nth(self.q_lens, sequence, self.queries)

    def key_count(self, sequence: int) -> int:
        return _nth(self.kv_lens, sequence, self.keys)

    def sight(self, sequence: int, default_mask: str) -> Sight:
        lengths = self.query_count(sequence), self.key_count(sequence)
        return sight_of(*lengths, self.mask or default_mask, self.window, self.prefix)


def _nth(lengths: tuple[int, ...], sequence: int, longest: int) -> int:
    return min(lengths[sequence % len(lengths)], longest) if lengths else longest
