"""Which formats a config allows, and which of them a module's tensors are in."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelproof.errors import UsageError
from kernelproof.pad import formats
from kernelproof.pad.formats import BIAS, PLAIN, SUPPORTED, WHOLE, Format, Grain, Part
from kernelproof.pad.header import Tensor
from kernelproof.pad.rules import Rule

DISAGREES = "config.json disagrees with the tensors"
# These methods can store FP8, INT8 or FP4. The tensors then show whether they did.
_PLAIN_METHODS = ("fp8", "fbgemm_fp8", "quark", "mxfp4", "modelopt")
_ROW, _TENSOR = (1, WHOLE), (WHOLE, WHOLE)


class Stored(NamedTuple):
    """One tensor of a module: what it is, and the order in which it holds the matrix's axes."""

    part: Part
    layout: list[int]


def allowed_formats(quantization: Any) -> tuple[Format, ...]:
    """Those that a checkpoint with this quantization_config may mix."""
    if not quantization:
        return _floating([(128, 128)])
    match quantization:
        case {"quant_method": "awq"}:
            return (*PLAIN, _awq(quantization))
        case {"quant_method": "gptq"}:
            return (*PLAIN, *_gptq(quantization))
        case {"quant_method": "compressed-tensors"}:
            return _compressed_tensors(quantization)
        case {"quant_method": method} if method in _PLAIN_METHODS:
            return _floating(_blocks(quantization))
        case {"quant_algo": "NVFP4" | "FP8"} if "quant_method" not in quantization:  # ModelOpt's
            return _floating(_blocks(quantization))
    named = quantization.get("quant_method") if isinstance(quantization, dict) else quantization
    raise UsageError(f"unknown quantisation {reprlib.repr(named)}. The formats are {SUPPORTED}")


def _floating(blocks: Sequence[Grain]) -> tuple[Format, ...]:
    """The formats whose tensors say all but the size of a block."""
    *blocked, rows, whole = (formats.scaled_bytes("FP8", g) for g in (*blocks, _ROW, _TENSOR))
    inverse = (stored.renamed(weight_scale="weight_scale_inv") for stored in (*blocked, whole))
    packed = {"weight": "weight_packed", "weight_scale_2": "weight_global_scale"}
    return (
        *(*PLAIN, *blocked, rows, whole, *inverse),
        *(formats.MXFP4, formats.MXFP4.renamed(**packed), formats.MXFP4_BLOCKS),
        *(formats.NVFP4, formats.NVFP4.renamed(**packed)),
    )


def _blocks(settings: Mapping[str, Any]) -> list[Grain]:
    given = [settings.get("weight_block_size")]
    given += [weights.get("block_structure") for weights in _weight_schemes(settings)]
    blocks = []
    for block in given:
        match block:
            case [int(rows), int(columns)] if rows > 0 and columns > 0:
                blocks.append((rows, columns))
            case _ if block is not None:
                raise UsageError(
                    f"the quantisation's block size must be two whole numbers, not {block!r}"
                )
    return list(dict.fromkeys(blocks)) or [(128, 128)]


def _weight_schemes(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    schemes = (group.get("weights") for group in _tables(settings.get("config_groups")))
    return [weights for weights in schemes if isinstance(weights, dict)]


def _tables(table: Any) -> list[dict[str, Any]]:
    return [v for v in table.values() if isinstance(v, dict)] if isinstance(table, dict) else []


def _awq(settings: Mapping[str, Any]) -> Format:
    layout = settings.get("version") or settings.get("format") or "gemm"
    if str(layout).lower() != "gemm":
        raise UsageError(f"AWQ's {layout!r} layout is not supported, only 'gemm'")
    bits = _bits(settings.get("bits", settings.get("w_bit", 4)), (4,))
    return formats.awq(bits, _group(settings.get("group_size", settings.get("q_group_size", 128))))


def _gptq(settings: Mapping[str, Any]) -> Iterator[Format]:
    layout = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    if settings.get("is_marlin_format"):
        layout = "marlin"
    if layout not in ("gptq", "gptq_v2"):
        raise UsageError(f"GPTQ's {layout!r} layout is not supported, only 'gptq' and 'gptq_v2'")
    schemes = [{**settings, **overrides} for overrides in ({}, *_tables(settings.get("dynamic")))]
    # The tensors show neither, so the stricter reading holds for all.
    symmetric = all(scheme.get("sym", True) is True for scheme in schemes)
    act_order = any(scheme.get("desc_act") for scheme in schemes)
    sizes = ((_bits(s.get("bits"), (2, 4, 8)), _group(s.get("group_size", 128))) for s in schemes)
    for bits, group in dict.fromkeys(sizes):
        yield formats.gptq(bits, group, symmetric, act_order, 1 if layout == "gptq" else 2)


def _compressed_tensors(settings: Mapping[str, Any]) -> tuple[Format, ...]:
    if settings.get("transform_config"):
        raise UsageError(
            "transform_config rotates heads and columns together, so none can be added"
        )
    schemes = dict.fromkeys(
        (
            _bits(weights.get("num_bits"), (2, 4, 8)),
            _group(weights.get("group_size") or -1),
            weights.get("symmetric", True) is True,
            weights.get("actorder") in (True, "group", "dynamic"),
        )
        for weights in _weight_schemes(settings)
        if weights.get("type", "int") == "int"
    )
    return (
        *_floating(_blocks(settings)),
        *(formats.scaled_bytes("INT8", grain) for grain in (_ROW, _TENSOR)),
        *(formats.packed_integers(*scheme) for scheme in schemes),
    )


def _bits(bits: Any, allowed: tuple[int, ...]) -> int:
    if type(bits) is not int or bits not in allowed:
        choices = ", ".join(map(str, allowed))
        raise UsageError(f"the quantisation's bits must be one of {choices}, not {bits!r}")
    return bits


def _group(size: Any) -> int:
    if type(size) is not int or not (size == -1 or size > 0):
        raise UsageError(f"the quantisation's group size must be above 0, or -1, not {size!r}")
    return WHOLE if size == -1 else size


def format_of(
    tensors: Mapping[str, Tensor],
    rule: Rule,
    matrix: tuple[int, ...],
    stack: tuple[int, ...],
    allowed: Sequence[Format],
) -> tuple[Format, dict[str, Stored]]:
    """How `tensors`, by their last names, store a matrix, or a `stack` of them."""
    typed = [
        (stored, parts)
        for stored in (allowed if len(matrix) == 2 else PLAIN)
        if _has_types(tensors, parts := _parts(stored, rule))
    ]
    fitting = []
    for stored, parts in typed:
        layouts = {name: _layout(t, parts[name], matrix, stack) for name, t in tensors.items()}
        found = {n: Stored(parts[n], order) for n, order in layouts.items() if order is not None}
        if len(found) == len(tensors):
            fitting.append((stored, found))
    rivals = {stored.name for stored, _ in fitting}
    if len(rivals) > 1 and any(tensor.dtype == "I32" for tensor in tensors.values()):
        raise UsageError(f"{_listed(tensors)} could be {' or '.join(sorted(rivals))}")
    if fitting:
        return fitting[0]

    for name, tensor in tensors.items():
        options = [parts[name] for _, parts in typed]
        if options and all(_layout(tensor, part, matrix, stack) is None for part in options):
            layouts_of_first = options[0].layouts(len(matrix))
            order = layouts_of_first[-1 if name in ("bias", "g_idx", "weight_g_idx") else 0]
            implied = [*stack, *options[0].shape(matrix, order)]
            raise UsageError(f"{DISAGREES}: it implies {implied} for {tensor}")
    raise UsageError(
        f"unknown quantisation: {_listed(tensors)}, for a weight of {[*stack, *matrix]}. "
        f"The formats are {SUPPORTED}"
    )


def _parts(stored: Format, rule: Rule) -> dict[str, Part]:
    parts = dict(stored.parts)
    if rule.transposed and stored in PLAIN:
        parts["weight"] = replace(parts["weight"], transposed=True)
    return parts | {"bias": BIAS} if rule.bias else parts


def _has_types(tensors: Mapping[str, Tensor], parts: Mapping[str, Part]) -> bool:
    return all(name in tensors or part.optional for name, part in parts.items()) and all(
        name in parts and tensor.dtype in parts[name].dtypes for name, tensor in tensors.items()
    )


def _layout(
    tensor: Tensor, part: Part, matrix: tuple[int, ...], stack: tuple[int, ...]
) -> list[int] | None:
    if part.grain == _TENSOR and tensor.shape in ((), (1,), (*stack, 2) if stack else ()):
        return []  # one for all experts, or one each for an expert's gate and up projections
    orders = part.layouts(len(matrix))
    return next((o for o in orders if tensor.shape == (*stack, *part.shape(matrix, o))), None)


def _listed(tensors: Mapping[str, Tensor]) -> str:
    first, *others = (str(tensor) for name, tensor in tensors.items() if name != "bias")
    return f"{first} with {' and '.join(others) or 'no scale'}"
