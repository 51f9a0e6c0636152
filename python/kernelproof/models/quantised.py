"""What a checkpoint's quantisation adds to its parts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelproof.models import parts
from kernelproof.models.config import Config
from kernelproof.models.parts import Experts, Fp8Projection, Layer, Part, Uncovered

BLOCK_FP8, ROW_FP8, TENSOR_FP8, MXFP4 = "block FP8", "row FP8", "tensor FP8", "MXFP4"
FP8_BLOCK, MX_BLOCK = 128, 32
_BY_STRATEGY = {"block": BLOCK_FP8, "channel": ROW_FP8, "tensor": TENSOR_FP8}
_KEYS = ("quantization_config", "compression_config")
_OWN_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
_EXEMPTIONS = ("modules_to_not_convert", "ignored_layers", "ignore")
_ROUTED_EXPERTS = re.compile(r"(?<!shared_)experts|layers\W{1,3}\d+(\W{1,3}mlp)?\W{0,5}$")
_LAYER = re.compile(r"layers\W{1,3}(\d{1,4})\b")


@dataclass(frozen=True)
class Quantisation:
    weights: str = ""  # one of the formats above
    unknown: str = ""  # or the name of another
    is_input_scale_static: bool = False
    has_fp8_cache: bool = False
    has_ue8m0_scales: bool = False
    plain_experts: frozenset[Layer] = frozenset()  # where some stay as they were; None is anywhere

    @classmethod
    def of(cls, config: Config, folder: Path | None, has_experts: bool) -> "Quantisation":
        """`folder` is the checkpoint's, in which older tools left a file of their own."""
        table, stored = settings_of(config), cls.in_config(config)
        files = [name for name in _OWN_FILES if folder and (folder / name).exists()]
        if files and not table.entries:
            return cls(unknown=f"the format of {files[0]}")
        if stored.weights == MXFP4 and not has_experts:
            return cls(unknown="MXFP4, outside experts")
        exempt = (name for key in _EXEMPTIONS for name in table.listed(key, str))
        experts = (n for n in exempt if _ROUTED_EXPERTS.search(n) and not re.search("mtp|vis", n))
        layers = (int(found[1]) if (found := _LAYER.search(name)) else None for name in experts)
        return replace(stored, plain_experts=frozenset(layers))

    @classmethod
    def in_config(cls, config: Config) -> "Quantisation":
        table = settings_of(config)
        method, block = table.get("quant_method"), table.listed("weight_block_size", int, 2)
        if not table.entries:
            return cls(unknown="MLX's format" * bool(config.get("quantization")))
        if method == "fp8" and block not in ([], [FP8_BLOCK] * 2):
            return cls(unknown=f"FP8 with blocks of {block[0]} by {block[1]}")
        if method == "fp8" and (form := table.get("fmt")) not in (None, "e4m3"):
            return cls(unknown=f"FP8 as {form!s:.20}")
        if method == "fp8" and (dtype := config.language_model().get("expert_dtype")) not in (
            None,
            "fp8",
        ):
            return cls(unknown=f"FP8 with experts in {dtype!s:.20}")
        if method == "fp8":
            is_static = table.get("activation_scheme") == "static"
            is_ue8m0 = bool(block) and not is_static and table.get("scale_fmt") == "ue8m0"
            return cls(BLOCK_FP8 if block else TENSOR_FP8, "", is_static, has_ue8m0_scales=is_ue8m0)
        if method == "compressed-tensors":
            return _compressed_tensors(table)
        weights = {"mxfp4": MXFP4, "fbgemm_fp8": ROW_FP8}.get(str(method), "")
        return cls(weights, "" if weights else f"{method or table.get('quant_algo')!s:.40}")

    def applied(
        self, own: Sequence[Part], number: Layer, layer: Sequence[Part], hidden: int
    ) -> Iterator[Part]:
        """`own` as they are stored, in a layer with these parts. MXFP4 is for experts alone."""
        has_body = any(isinstance(part, parts.Attention | parts.DeltaRule) for part in layer)
        for part in own:
            if self.unknown and (
                isinstance(part, Experts) or (part == parts.PROJECTIONS and has_body)
            ):
                name = "experts" if isinstance(part, Experts) else "projections"
                yield Uncovered(name, f"no op of ours takes weights in {self.unknown}")
            elif isinstance(part, Experts):
                yield replace(part, weights=self.weights)
                if self.plain_experts & {number, None}:
                    yield part
            else:
                yield part
            if self.weights not in ("", MXFP4):
                for shape in _projections(part, layer, hidden):
                    yield Fp8Projection(
                        self.weights, *shape, self.is_input_scale_static, self.has_ue8m0_scales
                    )


def settings_of(config: Config) -> Config:
    tables = (each.table(key) for each in (config, config.language_model()) for key in _KEYS)
    return next((table for table in tables if table.entries), Config(config.place, {}))


def _compressed_tensors(table: Config) -> Quantisation:
    def is_fp8(scheme: Any) -> bool:
        return isinstance(scheme, dict) and (scheme.get("type"), scheme.get("num_bits")) == (
            "float",
            8,
        )

    groups, cache = table.table("config_groups"), table.get("kv_cache_scheme")
    found = set()
    for group in map(groups.table, groups.entries):
        weights, inputs = group.table("weights"), group.table("input_activations")
        is_ours = is_fp8(weights.entries) and is_fp8(inputs.entries)
        is_ours &= weights.get("block_structure") in (None, [FP8_BLOCK] * 2)
        form = _BY_STRATEGY.get(str(weights.get("strategy")), "") * is_ours
        found.add((form, not inputs.get("dynamic")))
    form, is_static = next(iter(found), ("", False))
    is_sparse = table.table("sparsity_config").get("format") not in (None, "dense")
    if is_sparse or table.table("transform_config").get("config_groups"):
        return Quantisation(unknown="compressed-tensors' sparse or transformed forms")
    if len(found) > 1 or (found and not form) or (cache and not is_fp8(cache)):
        return Quantisation(unknown="this scheme of compressed-tensors")
    return Quantisation(form, "", is_static, bool(cache))


def _projections(part: Part, layer: Sequence[Part], hidden: int) -> list[tuple[int, int]]:
    """The rows and columns of the weights around a part."""
    if isinstance(part, parts.Activation):
        return [(part.width, hidden), (hidden, part.width)]
    if isinstance(part, parts.DeltaRule):
        keys, values = part.key_heads * part.key_size, part.value_heads * part.value_size
        return [(2 * keys + values, hidden), (values, hidden), (hidden, values)]
    if not isinstance(part, parts.Attention):
        return []
    value_size, queries = part.value_size or part.head_size, part.heads * part.head_size
    output = (hidden, part.heads * value_size)
    if part.latent:
        expanded = part.heads * (part.head_size - part.rotated + value_size)
        down = [(part.query_latent, hidden)] * bool(part.query_latent)
        keys_and_values = [(part.latent + part.rotated, hidden), (expanded, part.latent)]
        return [*down, (queries, part.query_latent or hidden), *keys_and_values, output]
    gates = sum(each.width for each in layer if isinstance(each, parts.OutputGate))
    rows = (queries + gates, part.kv_heads * part.head_size, part.kv_heads * value_size)
    return [*((count, hidden) for count in rows), output]
