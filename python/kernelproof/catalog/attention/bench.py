"""Attention with heads of size 128: decode on 16,384 keys, and prefill of up to 8,192 tokens."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import ggml, peers
from kernelproof.specs.workload import Call, Goal, Workload, returning, scaled

HEAD_SIZE, DECODE_KEYS = 128, 16_384
_PREFILLS = {"-512": (512, 32), "": (2048, 8), "-8192": (8192, 2)}  # tokens and heads
_VLLM_BLOCK = 128


def _torch(out: Any, q: Any, k: Any, v: Any, mask: str = "none") -> Call:
    """It gets head-major copies, on which it is fastest."""
    import torch

    q, k, v = (array.transpose(1, 2).contiguous() for array in (q, k, v))
    options = {"is_causal": mask == "causal", "enable_gqa": q.shape[1] != k.shape[1]}
    attend = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, **options)
    return returning(attend, lambda result: {"out": result.transpose(1, 2)})


def _vllm(out: Any, q: Any, k: Any, v: Any, mask: str = "none") -> Call:
    """It gets a copy in its own cache, and its schedule is made beforehand."""
    import torch

    if q.is_cuda:
        raise NotImplementedError("only its CPU attention is called")
    (_, queries, heads, size), (_, keys, kv_heads, _) = q.shape, k.shape
    blocks, is_causal = -(-keys // _VLLM_BLOCK), mask == "causal"
    caches = k.new_zeros(2, blocks, kv_heads, _VLLM_BLOCK, size).unbind()
    peers.vllm_op("cpu_attn_reshape_and_cache", k[0], v[0], *caches, torch.arange(keys), "vec")()
    starts, lengths = torch.tensor([0, queries]).int(), torch.tensor([keys]).int()
    schedule = peers.vllm_op(
        *("get_scheduler_metadata", 1, heads, kv_heads, size, lengths, q.dtype, starts),
        *(is_causal, -1, "vec", True, None),
    )()
    return peers.vllm_op(
        *("cpu_attention_with_kv_cache", q[0], *caches, out[0], starts, lengths, size**-0.5),
        *(is_causal, None, -1, torch.arange(blocks).int()[None], 0.0, schedule, None, None),
    )


def _llama_cpp(out: Any, q: Any, k: Any, v: Any, mask: str = "none") -> Call:
    """Its queries and results are fp32, and it gets head-major copies."""
    import torch

    hidden = torch.full((q.shape[1], k.shape[1]), -torch.inf, dtype=torch.float16).triu(1)
    graph = ggml.Graph(q, 8 * q.numel() + 2 * k.nbytes + hidden.nbytes)
    arrays = [graph.tensor(array.transpose(1, 2)) for array in (q.float(), k, v)]
    bias = graph.tensor(hidden) if mask == "causal" else None
    result = graph.op("flash_attn_ext", *arrays, bias, q.shape[-1] ** -0.5, 0.0, 0.0)
    return returning(graph.computing(result, out.shape), lambda it: {"out": it.to(q.dtype)})


def _flashinfer(out: Any, q: Any, k: Any, v: Any, mask: str = "none") -> Call:
    library = peers.flashinfer(q)
    if q.shape[1] == 1:
        attend = partial(library.single_decode_with_kv_cache, q[0, 0], k[0], v[0])
    else:
        attend = partial(
            library.single_prefill_with_kv_cache, q[0], k[0], v[0], causal=mask == "causal"
        )
    return returning(attend, lambda result: {"out": result})


def _gathered(peer: Any, out: Any, q: Any, k: Any, v: Any, table: Any, kv_lens: Any) -> Call:
    """A peer gets the one sequence in its own layout, and the gathering is not timed."""
    k, v = (cache[table[0].long()].flatten(0, 1)[None, : int(kv_lens[0])] for cache in (k, v))
    call: Call = peer(out[None], q[None], k, v)
    return call


_PEERS = {"torch": _torch, "vllm": _vllm, "llama.cpp": _llama_cpp, "flashinfer": _flashinfer}


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    contiguous, paged = all_specs()["attention"], all_specs()["paged_attention"]
    keys = scaled(DECODE_KEYS, scale)
    for spec, label, queries, kv_heads, goal in (
        (contiguous, "decode-32x32", 1, 32, Goal(0.8, 1.5)),
        (contiguous, "decode-32x8", 1, 8, Goal(0.7, 1.5)),
        (paged, "decode-32x8", 1, 8, Goal(0.7, 1.5)),
        (contiguous, "decode-32x32-4-queries", 4, 32, Goal(0.5, 1)),
        (contiguous, "decode-32x2", 1, 2, Goal(0, 1)),
    ):
        shape, group = (1, queries, 32, HEAD_SIZE), 32 // kv_heads
        yield Workload(
            spec.case(label, dtype, shape, keys=keys, group=group, data="normal"),
            2 * keys * kv_heads * HEAD_SIZE * dtype.itemsize,
            "read",
            goal,
            {n: partial(_gathered, p) if spec is paged else p for n, p in _PEERS.items()},
        )

    for suffix, (length, heads) in _PREFILLS.items():
        tokens = scaled(length, scale)
        for label, mask, pairs in (
            (f"prefill{suffix}", None, tokens * tokens),
            (f"prefill-causal{suffix}", "causal", tokens * (tokens + 1) // 2),
        ):
            shape = (1, tokens, heads, HEAD_SIZE)
            case = contiguous.case(label, dtype, shape, keys=tokens, mask=mask, data="normal")
            yield Workload(case, 4 * pairs * heads * HEAD_SIZE, "matmul", Goal(0, 1), _PEERS)
