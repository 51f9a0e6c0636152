"""Sampling from Qwen3.5's vocabulary, for one sequence and for a batch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Call, Goal, Workload, returning, scaled


def _warpers(temperatures: Any, top_k: Any, top_p: Any) -> Any:
    import transformers

    steps: list[Any] = [transformers.TemperatureLogitsWarper(temperatures.item())]
    steps += [] if top_k is None else [transformers.TopKLogitsWarper(top_k.item())]
    return transformers.LogitsProcessorList([*steps, transformers.TopPLogitsWarper(top_p.item())])


def _filter(logits: Any, *options: Any) -> Call:
    warp = partial(_warpers(*options), None, logits.float())
    return returning(warp, lambda result: {"logits": result.to(logits.dtype)})


def _sample(logits: Any, *options: Any) -> Call:
    """As `generate` does, in fp32."""
    warp = partial(_warpers(*options), None, logits.float())
    return lambda: warp().softmax(-1).multinomial(1)[:, 0]


def _draw(probs: Any) -> Call:
    return lambda: probs.multinomial(1)[:, 0]


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs, shape = all_specs(), (1, scaled(248_320, scale))
    both: dict[str, Any] = {"temperature": 0.8, "top_k": 50, "top_p": 0.8}
    for op, label, peer, options in (
        ("top_k_top_p_sample", "decode", _sample, both),
        ("top_k_top_p_sample", "decode-top-p", _sample, both | {"top_k": 0}),
        ("apply_top_k_top_p", "decode", _filter, both),
        ("random_sample", "decode", _draw, {}),
    ):
        case = specs[op].case(label, dtype, shape, is_random=True, **options)
        work = shape[1] * dtype.itemsize
        yield Workload(case, work, None, Goal(0, 5), {"transformers": peer}, cold=False)
    batch = (scaled(64, scale), shape[1])
    case = specs["top_k_top_p_sample"].case("batch", dtype, batch, is_random=True, **both)
    yield Workload(case, batch[0] * work, "read")
