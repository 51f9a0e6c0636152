"""The shapes of real models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.numerics.formats import BF16, FLOATS
from kernelproof.specs.case import FULL, QUICK, Case
from kernelproof.specs.common_axes import LARGE_POOL, most_slots
from kernelproof.specs.models import MODELS, Model
from kernelproof.specs.spec import Spec

_LONGEST_WINDOW, _LONGEST_IN_A_PROMPT = 32_768, 1024


def of_model(spec: Spec, model: Model) -> Iterator[Case]:
    """Each kind of layer that it has: with its window, and without."""
    if model.window:
        yield from _of_layer(spec, model, f"{model.name}-window", model.window)
    if model.has_full_layers or not model.window:
        yield from _of_layer(spec, model, model.name, 0)


def _of_layer(spec: Spec, model: Model, name: str, window: int) -> Iterator[Case]:
    """A model with latent attention decodes on its latent, and prefills on whole heads."""
    sink = "heads" if model.has_sinks else ""
    case = partial(spec.case, mask="causal", window=window, sink=sink, scale=model.scale)
    options: dict[str, Any] = {"softcap": model.softcap, "fp8": model.has_fp8_cache}
    options["value_size"] = model.value_size
    case = partial(case, **{option: value for option, value in options.items() if value})
    decode = prefill = partial(case, group=model.heads // model.kv_heads)
    if model.latent:
        decode = partial(case, group=model.heads, value_size=model.latent, storage="v-in-k")
        prefill = case

    reach = window if window <= _LONGEST_WINDOW else 0  # every phase goes past the window
    for run, batch, queries, keys, suites in (
        ("decode", 1, 1, 33, QUICK),
        *[("past-it", 1, 1, reach + 19, FULL)] * bool(reach),
        ("speculative", 2, 4, 600 + reach, FULL),
        ("batch", 5, 1, 1500 + reach, FULL),
        ("long-decode", 1, 1, max(33_000, window + 100), FULL),
    ):
        shape, lengths = (batch, queries, model.heads, model.cached_size), (keys, 513, 64, 1025, 7)
        sized = partial(decode, keys=keys, kv_lens=lengths if batch > 1 else (), suites=suites)
        yield sized(f"{name}-{run}", model.dtype, shape, "model", "decode")
    if spec.op == "paged_attention" and (slots := min(most_slots(model), 16)):
        pooled = partial(decode, keys=70, block_size=1 << slots.bit_length() - 1, gap=LARGE_POOL)
        shape = (2, 1, model.heads, model.cached_size)
        yield pooled(f"{name}-large-pool", model.dtype, shape, "model", "decode")
    fresh = max(300, window + 40 if window <= _LONGEST_IN_A_PROMPT else 0)
    for run, queries, keys, suites in (
        ("prompt", 18, 18, QUICK),
        ("chunk", 130, 700 + reach, FULL),
        ("first-chunk", fresh, fresh, FULL),
    ):
        shape, sized = (1, queries, model.heads, model.head_size), partial(prefill, keys=keys)
        yield sized(f"{name}-{run}", model.dtype, shape, "model", "prefill", suites=suites)


def _deepseek(spec: Spec) -> Iterator[Case]:
    v4 = partial(spec.case, group=128, mask="causal", sink="heads", lse=True)
    for run, queries, keys, window, prefix, suites in (
        ("short", 1, 90, 32, 11, QUICK),
        ("decode", 1, 4300, 128, 1024, FULL),
        ("speculative", 3, 1500, 128, 512, FULL),
    ):
        case = partial(v4, keys=keys, window=window, prefix=prefix, suites=suites)
        yield case(f"deepseek-v4-{run}", BF16, (1, queries, 128, 512), "model")
    latent = partial(spec.case, value_size=512, scale=0.072, storage="v-in-k")
    for run, heads, keys, suites in (("short", 16, 70, QUICK), ("decode", 128, 2100, FULL)):
        case = partial(latent, keys=keys, group=heads, suites=suites)
        yield case(f"deepseek-v3-latent-{run}", BF16, (1, 1, heads, 576), "model")
    case = partial(spec.case, keys=300, value_size=128, mask="causal", suites=FULL)
    yield case("deepseek-v3-prefill", BF16, (1, 300, 16, 192), "model")


def well_known(spec: Spec) -> Iterator[Case]:
    yield from _deepseek(spec)
    for heads, kv_heads in ((28, 4), (24, 4), (64, 4), (32, 8)):
        case = partial(spec.case, keys=33, group=heads // kv_heads)
        yield case(f"heads-{heads}-{kv_heads}", BF16, (1, 1, heads, 128), "groups", "model")
    for model in {(m.heads, m.kv_heads, m.head_size): m for m in reversed(MODELS)}.values():
        yield from (case for case in of_model(spec, model) if case.suites == FULL)
    large = partial(spec.case, lse=True, mask="causal", suites=FULL)
    for dtype in FLOATS:
        yield large("long-prefill", dtype, (1, 2048, 2, 128), "large", "prefill", keys=2048)
        yield large("long-decode", dtype, (1, 1, 8, 64), "large", "splits", keys=131_075, group=8)
