"""What a model computes, as parts. Two equal parts need the same cases, in whatever layer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal

from kernelproof.numerics.formats import BF16, DType

Layer = int | None  # None is outside the layers
NormForm = Literal["", "rounded once", "1+w", "centred", "gated", "gated first"]
_DIGITS = 9  # of a real option, so that two ways to work it out give one part


@dataclass(frozen=True)
class Part:
    kind: ClassVar[str]  # its name in the listing, and its cases' tag

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float):
                object.__setattr__(self, name, float(f"{value:.{_DIGITS}g}"))

    def __str__(self) -> str:
        """Each size, and each option that is not the usual one."""
        words = []
        for each in fields(self):
            name, value = each.name.replace("_", " "), getattr(self, each.name)
            if value == each.default:
                continue
            if value is True or isinstance(value, str):
                words.append(name if value is True else value)
            elif isinstance(value, tuple):
                words.append(f"{name} {'/'.join(map(str, value))}")
            else:
                words.append(f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}")
        return ", ".join(words)

    def past_limit(self) -> str:
        """The limit of our ops that it breaks."""
        return ""


@dataclass(frozen=True)
class Framework(Part):
    """It is left to torch or to the engine, and does not count."""

    kind = "framework"
    name: str


@dataclass(frozen=True)
class Uncovered(Part):
    kind = "uncovered"
    name: str
    reason: str


EMBEDDING = Framework("embedding")
PROJECTIONS = Framework("dense projections")
SUMS = Framework("sums and constant factors")
SHARED_GATE = Framework("one gate for each token")


@dataclass(frozen=True)
class Norm(Part):
    kind = "norm"
    width: int
    eps: float
    form: NormForm = ""
    bias: bool = False


@dataclass(frozen=True)
class Rope(Part):
    kind = "rope"
    heads: int
    kv_heads: int
    head_size: int
    rotated: int
    at_the_end: bool = False  # of a head
    adjacent_pairs: bool = False


@dataclass(frozen=True)
class Mrope(Part):
    """For the positions of images. Text has three equal ones, which `Rope` serves."""

    kind = "mrope"
    heads: int
    kv_heads: int
    head_size: int
    sections: tuple[int, ...]
    interleaved: bool = False


@dataclass(frozen=True)
class Attention(Part):
    kind = "attention"
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    value_size: int = 0  # if it is not the head size
    window: int = 0
    softcap: float = 0.0
    sinks: bool = False
    # With a latent, the cache holds that and the rotated keys, which all heads share.
    latent: int = 0
    rotated: int = 0
    query_latent: int = 0

    def past_limit(self) -> str:
        sizes = (self.head_size, self.value_size, self.latent, self.latent + self.rotated)
        is_past = any(size % 8 or size > 576 for size in sizes)
        return "head sizes must be multiples of 8, up to 576" * is_past


@dataclass(frozen=True)
class Cache(Part):
    kind = "kv-cache"
    kv_heads: int
    key_size: int
    value_size: int = 0  # if it is another
    fp8: bool = False


@dataclass(frozen=True)
class LatentCache(Part):
    kind = "kv-cache"
    latent: int
    rotated: int
    fp8: bool = False


@dataclass(frozen=True)
class OutputGate(Part):
    kind = "output-gate"
    width: int


@dataclass(frozen=True)
class Convolution(Part):
    kind = "convolution"
    channels: int
    taps: int
    silu: bool = False
    bias: bool = False

    def past_limit(self) -> str:
        return "a convolution may have up to 4 taps" * (self.taps > 4)


@dataclass(frozen=True)
class DecayGates(Part):
    kind = "decay-gates"
    heads: int


@dataclass(frozen=True)
class DeltaRule(Part):
    kind = "delta-rule"
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int

    def past_limit(self) -> str:
        return "a key may have up to 256 elements" * (self.key_size > 256)


@dataclass(frozen=True)
class Activation(Part):
    kind = "activation"
    function: str  # silu, gelu, gelu_tanh or swigluoai
    width: int
    alpha: float = 0.0
    limit: float = 0.0


@dataclass(frozen=True)
class Router(Part):
    kind = "router"
    scoring: str
    experts: int
    topk: int
    renormalized: bool = False
    bias: bool = False
    groups: int = 1
    kept_groups: int = 1
    factor: float = 1.0

    def past_limit(self) -> str:
        return "a router may have up to 1024 experts" * (self.experts > 1024)


@dataclass(frozen=True)
class Experts(Part):
    kind = "experts"
    function: str
    experts: int
    topk: int
    hidden: int
    width: int
    alpha: float = 0.0
    limit: float = 0.0
    bias: bool = False
    weights: str = ""  # a format of `quantised`, if not the model's dtype


@dataclass(frozen=True)
class Fp8Projection(Part):
    """With the quantisation of its input."""

    kind = "fp8-projection"
    weights: str
    rows: int
    columns: int
    static_input_scale: bool = False
    ue8m0: bool = False  # the input's scales are powers of two


@dataclass(frozen=True)
class Softcap(Part):
    kind = "final-softcap"
    width: int
    cap: float


@dataclass(frozen=True)
class Sampling(Part):
    kind = "sampling"
    vocabulary: int


@dataclass(frozen=True)
class Anatomy:
    name: str
    hidden: int
    layers: Mapping[Layer, tuple[Part, ...]]
    dtype: DType = BF16
    notes: tuple[str, ...] = field(default=(), compare=False)  # how it was read

    @property
    def parts(self) -> list[Part]:
        """Each once."""
        return list(dict.fromkeys(part for parts in self.layers.values() for part in parts))


def by_layer(placed: Iterable[tuple[Layer, Part]]) -> dict[Layer, tuple[Part, ...]]:
    """A layer names each of its parts once. What is outside the layers comes last."""
    layers: dict[Layer, dict[Part, None]] = {}
    for layer, part in placed:
        layers.setdefault(layer, {})[part] = None
    order = sorted(layers, key=lambda layer: (layer is None, layer))
    return {layer: tuple(layers[layer]) for layer in order}
