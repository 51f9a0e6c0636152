"""The sizes of real models, from their published configurations."""

from dataclasses import dataclass

from kernelproof.numerics.formats import BF16, DType


@dataclass(frozen=True)
class Routing:
    experts: int
    topk: int
    scoring: str = "softmax"
    has_bias: bool = False
    renormalize: bool = True


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    mlp_width: int  # of one expert, in a mixture
    heads: int
    kv_heads: int
    head_size: int
    eps: float
    rotated: int = 0  # the last this many of a head are rotated; 0 is all
    routing: Routing | None = None
    other_mlp_widths: tuple[int, ...] = ()  # of dense layers and shared experts
    other_norm_widths: tuple[int, ...] = ()  # of heads and latents
    partial: int = 0  # only the first this many of a head are rotated
    is_neox: bool = True
    latent: int = 0  # with `rotated`, the size of the one head that latent attention caches
    window: int = 0
    has_full_layers: bool = True  # that have no window
    has_sinks: bool = False
    scale: float | None = None  # of the scores, if it is not that of the head size
    dtype: DType = BF16
    value_size: int = 0  # of a head, if it is not that of the keys
    softcap: float = 0.0  # of the scores
    has_fp8_cache: bool = False

    @property
    def cached_size(self) -> int:
        return self.latent + self.rotated if self.latent else self.head_size


MODELS = (
    Model("llama3-8b", 4096, 14336, 32, 8, 128, 1e-5),
    Model("llama3-70b", 8192, 28672, 64, 8, 128, 1e-5),
    Model("qwen3-8b", 4096, 12288, 32, 8, 128, 1e-6),
    Model("qwen3-30b-a3b", 2048, 768, 32, 4, 128, 1e-6, routing=Routing(128, 8)),
    Model("mixtral-8x7b", 4096, 14336, 32, 8, 128, 1e-5, routing=Routing(8, 2)),
    Model(
        *("deepseek-v3", 7168, 2048, 128, 1, 192, 1e-6, 64, Routing(256, 8, "sigmoid", True)),
        is_neox=False,
    ),
    Model("gemma2-9b", 3584, 14336, 16, 8, 256, 1e-6),
)
