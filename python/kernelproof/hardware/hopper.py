"""Checks an H100's own kernels against torch, and times them beside it and any installed peer.

Usage: LIBRARY DEVICE REPORT [SIZE], with a build of gemm.cu.
"""

import ctypes
import importlib
import importlib.util
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelproof import ops
from kernelproof.bench.gpu import torch_stopwatch
from kernelproof.bench.timing import interleave, times_as_long
from kernelproof.files import write_whole

_BLOCK, _GROUPS, _PAGE, _MLA_HEADS, _SECONDS = 128, 8, 64, 16, 0.2

_Call = Callable[[], torch.Tensor]


class _Contest(NamedTuple):
    ours: _Call
    torchs: Callable[[], object]
    peer: str  # its module
    peers_call: Callable[[Any], _Call]  # given that
    is_right: Callable[[torch.Tensor], bool]
    unit: str
    work: float  # of one call, which the unit counts in a second
    after_checks: Callable[[], object] = object


def _gemm(library: ctypes.CDLL, size: int, is_scaled: bool, groups: int) -> _Contest:
    """Small integers make the check exact. Normal values are timed, as they draw more power."""
    dtype, blocks = torch.float8_e4m3fn if is_scaled else torch.bfloat16, size // _BLOCK
    a, b = (torch.randint(-2, 3, it).to(dtype) for it in ((size, size), (groups, size, size)))
    of_a, of_b = (torch.randint(1, 3, it) for it in ((blocks, size), (groups, blocks, blocks)))
    of_a, of_b = (scales.float() ** is_scaled for scales in (of_a, of_b))
    ends = torch.arange(1, groups + 1, dtype=torch.int32) * (size // groups)
    out, in_groups = torch.empty(size, size, dtype=torch.bfloat16), (groups, -1, size)
    left = a.float() * of_a.T.repeat_interleave(_BLOCK, 1)
    right = b.float() * of_b.repeat_interleave(_BLOCK, 1).repeat_interleave(_BLOCK, 2)
    due, one = (left.view(in_groups) @ right.mT).bfloat16().view_as(out), torch.ones(())

    def ours() -> torch.Tensor:
        arrays = [c_void_p(each.data_ptr()) for each in (a, b, out)]
        scales = [c_void_p(each.data_ptr() * is_scaled) for each in (of_a, of_b)]
        group_ends = c_void_p(ends.data_ptr() * (groups > 1))
        place = out.device.index, c_void_p(torch.cuda.current_stream().cuda_stream)
        if not library.kernelproof_gemm(*arrays, size, groups, group_ends, *scales, *place):
            raise AssertionError("the GEMM core refused its arrays")
        return out

    def torchs() -> object:
        """Its FP8 has one scale for a tensor, and so less to do."""
        if not is_scaled:
            return a.view(in_groups) @ b.mT
        multiply = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=out.dtype)
        return [multiply(x, w.T) for x, w in zip(a.view(in_groups), b, strict=True)]

    def deep_gemms(module: Any) -> _Call:
        name, theirs = f"{'fp8' if is_scaled else 'bf16'}_gemm_nt", torch.zeros_like(out)
        weights, scales = (b, of_b) if groups > 1 else (b[0], of_b[0])
        arguments = [(a, of_a.T), (weights, scales)] if is_scaled else [a, weights]
        arguments.append(theirs)
        if groups > 1:
            name = f"m_grouped_{name}_contiguous"
            arguments.append(torch.arange(size, dtype=torch.int32) // (size // groups))
        multiply = partial(getattr(module, name), *arguments)
        return lambda: (multiply(), theirs)[1]

    def make_normal() -> None:
        a.copy_(torch.randn(a.shape)), b.copy_(torch.randn(b.shape))

    calls = ours, torchs, "deep_gemm", deep_gemms
    return _Contest(*calls, due.equal, "TFLOP/s", 2e-12 * size**3, make_normal)


def _is_attention(out: torch.Tensor, qkv: Sequence[torch.Tensor], is_causal: bool = False) -> bool:
    """Of [problems, tokens, size]. One at a time, as the scores are large."""
    for got, *factors in zip(out, *qkv, strict=True):
        queries, keys, values = (each.float() for each in factors)
        scores = queries @ keys.T * keys.shape[-1] ** -0.5
        if is_causal:
            scores += torch.full_like(scores, -torch.inf).triu(1)
        weights = scores.softmax(-1)
        # Rounding the weights and the result each lose up to 2⁻⁸ of the values' weighted size.
        if not ((got - weights @ values).abs() <= 2**-7 * weights @ values.abs()).all():
            return False
    return True


def _prefill(tokens: int, head_size: int, is_causal: bool) -> _Contest:
    heads = max(tokens // 512, 1)
    q, k, v, out = torch.randn(4, 1, tokens, heads, head_size, dtype=torch.bfloat16)
    by_head = [each.transpose(1, 2) for each in (q, k, v)]

    def ours() -> torch.Tensor:
        ops.attention(out, q, k, v, mask="causal" if is_causal else "none")
        return out

    def flash_attentions(module: Any) -> _Call:
        def call() -> torch.Tensor:
            given = module.flash_attn_func(q, k, v, causal=is_causal)
            return given[0] if isinstance(given, tuple) else given  # early releases add the lse

        return call

    def is_right(got: torch.Tensor) -> bool:
        first, *others = (each[0].transpose(0, 1) for each in (got, q, k, v))
        return _is_attention(first, others, is_causal)

    torchs = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)
    calls = ours, partial(torchs, *by_head), "flash_attn_interface", flash_attentions
    work = 4e-12 * tokens**2 * heads * head_size / (1 + is_causal)
    return _Contest(*calls, is_right, "TFLOP/s", work)


def _latent_decode(keys: int) -> _Contest:
    batch = keys // _PAGE
    cache = torch.randn(batch, keys, 576, dtype=torch.bfloat16)
    q = torch.randn(batch, _MLA_HEADS, 576, dtype=cache.dtype)
    pages, out = cache.view(-1, _PAGE, 1, 576), q.new_empty(batch, _MLA_HEADS, 512)
    table = torch.arange(len(pages), dtype=torch.int32).view(batch, -1)
    lengths, values = torch.full((batch,), keys, dtype=torch.int32), cache[..., :512]

    def ours() -> torch.Tensor:
        ops.paged_attention(out, q, pages, pages[..., :512], table, lengths)
        return out

    def torchs() -> object:
        return (q @ cache.mT * 576**-0.5).softmax(-1) @ values

    def flash_mlas(module: Any) -> _Call:
        plan = module.get_mla_metadata(lengths, _MLA_HEADS, 1)
        arguments = q[:, None], pages, table, lengths, 512, *plan
        return lambda: module.flash_mla_with_kvcache(*arguments)[0][:, 0]

    is_right = partial(_is_attention, qkv=(q, cache, values))
    return _Contest(ours, torchs, "flash_mla", flash_mlas, is_right, "TB/s", 1e-12 * cache.nbytes)


def _hold(name: str, contest: _Contest) -> dict[str, object]:
    """A peer that is absent, fails or is wrong is not timed, and the row says why."""
    if not contest.is_right(contest.ours()):
        raise AssertionError(f"our {name} differs from torch's")
    calls = {"ours": contest.ours, "torch": contest.torchs}
    stopwatches = {who: torch_stopwatch(torch.cuda, [call]) for who, call in calls.items()}
    peer, untimed = contest.peer, {}
    try:
        if not importlib.util.find_spec(peer):
            untimed[peer] = "is not installed"
        elif contest.is_right((call := contest.peers_call(importlib.import_module(peer)))()):
            stopwatches[peer] = torch_stopwatch(torch.cuda, [call])
        else:
            untimed[peer] = "differs from torch"
    except Exception as error:
        untimed[peer] = f"failed: {error!r}"
    contest.after_checks()

    samples = interleave(stopwatches, _SECONDS)
    ours = samples.pop("ours")
    rate = contest.work / statistics.median(ours)
    ratios = {who: times_as_long(theirs, ours) for who, theirs in samples.items()}
    said = [f"{ratio:.2f} times as fast as {who}" for who, ratio in ratios.items()]
    said += [f"{who} {why}" for who, why in untimed.items()]
    print(f"{name}: right, {rate:.3g} {contest.unit}, {', '.join(said)}")
    figures = {"rate": rate, "unit": contest.unit, "over_ours": ratios}
    return {"name": name, **figures, "untimed": untimed}


def main(path: str, device: str, report: str, size: str = "8192") -> None:
    torch.cuda.set_device(int(device))
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    library = ctypes.CDLL(path)
    library.kernelproof_gemm.restype = ctypes.c_bool
    makers = {
        f"{kind}gemm/{name}": partial(_gemm, library, int(size), name == "fp8", groups)
        for name in ("bf16", "fp8")
        for kind, groups in (("", 1), ("grouped-", _GROUPS))
    }
    makers["prefill-128-causal/bf16"] = partial(_prefill, int(size), 128, True)
    makers["prefill-256/bf16"] = partial(_prefill, int(size), 256, False)
    makers["mla-decode/bf16"] = partial(_latent_decode, int(size))
    rows = [_hold(name, make()) for name, make in makers.items()]
    summary = {"schema": 1, "device": torch.cuda.get_device_name(), "size": int(size), "rows": rows}
    write_whole(Path(report), json.dumps(summary, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
