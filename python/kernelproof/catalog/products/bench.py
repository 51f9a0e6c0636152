"""Qwen3.5's experts, of 2048 by 512 with 8 to a token, and products of that size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import BF16, FP16, DType
from kernelproof.specs.workload import Call, Goal, Workload, returning, scaled

HIDDEN, WIDTH, TOPK = 2048, 512, 8
_BITS = {"plain": 16, "block": 8, "mxfp4": 4.25}


def _torch(out: Any, x: Any, ids: Any, shares: Any, w1: Any, w2: Any) -> Call:
    """Its rows are sorted by expert beforehand."""
    import torch

    order = ids.flatten().argsort(stable=True)
    counts, tokens = ids.flatten().bincount(minlength=len(w1)).tolist(), order // ids.shape[1]
    shares, places = shares.to(x.dtype)[..., None], order.argsort()

    def call() -> Any:
        parts = []
        for expert, rows in enumerate(x[tokens].split(counts)):
            gate, up = (rows @ w1[expert].T).chunk(2, -1)
            parts.append((torch.nn.functional.silu(gate) * up) @ w2[expert].T)
        return (torch.cat(parts)[places].view(*ids.shape, -1) * shares).sum(1)

    return returning(call, lambda result: {"out": result})


def _torch_grouped(a: Any, b: Any, token_count: Any, output: Any) -> Call:
    import torch

    runs = list(zip(a.split(token_count.tolist()), b.mT, strict=True))
    call = partial(lambda: [rows @ w for rows, w in runs])
    return returning(call, lambda parts: {"output": torch.cat(parts)})


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs, hidden = all_specs(), -(-scaled(HIDDEN, scale) // 128) * 128
    weights, tokens = 3 * hidden * WIDTH, scaled(128, scale)
    for form, bits in _BITS.items() if dtype.itemsize == 2 else ():
        if (form, dtype) == ("mxfp4", FP16):
            continue
        name = {"plain": "", "block": "-fp8"}.get(form, f"-{form}")
        peers = {"torch": _torch} if form == "plain" else {}
        case = partial(specs["fused_experts"].case, form=form, topk=TOPK)
        decode = case(f"decode{name}", dtype, (1, hidden, WIDTH), experts=TOPK)
        yield Workload(
            decode, int(TOPK * weights * bits / 8), "read", Goal(0.8 * (not name)), peers
        )
        prefill = case(f"prefill{name}", dtype, (tokens, hidden, WIDTH), experts=2 * TOPK)
        yield Workload(prefill, 2 * tokens * TOPK * weights, "matmul", Goal(0, 1.2), peers)

    shape = (4 * tokens, 2 * WIDTH, hidden)
    work = 2 * shape[0] * shape[1] * shape[2]
    grouped = specs["group_gemm"].case("prefill", dtype, shape, experts=8)
    yield Workload(grouped, work, "matmul", Goal(0, 1), {"torch": _torch_grouped})
    in_fp8 = specs["fp8_scaled_matmul"].case("prefill", dtype, shape)
    yield Workload(in_fp8, work, "matmul" if dtype == BF16 else None)  # it multiplies in bf16
