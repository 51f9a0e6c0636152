"""Checks an H100's GEMM core and MLA decode against torch, and times them beside it.

`bench` has no row for either. Usage: LIBRARY DEVICE REPORT [SIZE], with a build of gemm.cu.
"""

import ctypes
import json
import statistics
import sys
from collections.abc import Callable
from ctypes import c_int, c_void_p
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from kernelproof import ops
from kernelproof.bench.timing import interleave, times_as_long
from kernelproof.files import write_whole

_BLOCK, _GROUPS, _PAGE, _MLA_HEADS, _SECONDS = 128, 8, 64, 16, 0.2


class _Contest(NamedTuple):
    ours: Callable[[], object]
    torchs: Callable[[], object]
    unit: str
    work: float  # of one call, which the unit counts in a second


class _GemmParams(ctypes.Structure):
    _fields_ = (
        ("arrays", c_void_p * 3),
        ("sizes", c_int * 4),
        ("group_ends", c_void_p),
        ("scales", c_void_p * 2),
    )


def _gemm(library: ctypes.CDLL, size: int, is_scaled: bool, groups: int) -> _Contest:
    """Small integers make the check exact. Normal values are timed, as they draw more power."""
    dtype, blocks = torch.float8_e4m3fn if is_scaled else torch.bfloat16, size // _BLOCK
    a, b = (torch.randint(-2, 3, (count, size, size)).to(dtype) for count in (1, groups))
    of_a, of_b = (torch.randint(1, 3, it) for it in ((blocks, size), (groups, blocks, blocks)))
    of_a, of_b = (scales.float() ** is_scaled for scales in (of_a, of_b))
    ends = torch.arange(1, groups + 1, dtype=torch.int32) * (size // groups)
    out = torch.empty(groups, size // groups, size, dtype=torch.bfloat16)
    a = a.view(out.shape)

    def ours() -> None:
        p = _GemmParams((a.data_ptr(), b.data_ptr(), out.data_ptr()), (size, size, size, groups))
        p.group_ends = ends.data_ptr() if groups > 1 else None
        p.scales[:] = (of_a.data_ptr(), of_b.data_ptr()) if is_scaled else (None, None)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        if not library.kernelproof_gemm(ctypes.byref(p), out.device.index, stream):
            raise AssertionError("the GEMM core refused its arrays")

    ours()
    left = a.float() * of_a.T.repeat_interleave(_BLOCK, 1).view(a.shape)
    right = b.float() * of_b.repeat_interleave(_BLOCK, 1).repeat_interleave(_BLOCK, 2)
    torch.testing.assert_close(out, (left @ right.mT).bfloat16(), rtol=0, atol=0)

    a.copy_(torch.randn(a.shape)), b.copy_(torch.randn(b.shape))
    one = torch.ones(())

    def torchs() -> object:
        """Its FP8 has one scale for a tensor, and so less to do."""
        if not is_scaled:
            return a @ b.mT
        multiply = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=out.dtype)
        return [multiply(rows, weights.T) for rows, weights in zip(a, b, strict=True)]

    return _Contest(ours, torchs, "TFLOP/s", 2e-12 * size**3)


def _latent_decode(keys: int) -> _Contest:
    batch = keys // _PAGE
    cache = torch.randn(batch, keys, 576, dtype=torch.bfloat16)
    q = torch.randn(batch, _MLA_HEADS, 576, dtype=cache.dtype)
    pages, out = cache.view(-1, _PAGE, 1, 576), q.new_empty(batch, _MLA_HEADS, 512)
    table = torch.arange(len(pages), dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), keys, dtype=torch.int32)
    ours = partial(ops.paged_attention, out, q, pages, pages[..., :512], table, lengths)

    def attend(q: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return (q @ keys.mT * 576**-0.5).softmax(-1) @ values[..., :512]

    ours()
    # Rounding the weights and the result each lose up to 2⁻⁸ of the values' weighted size.
    exact = cache.float()
    due, size = (attend(q.float(), exact, values) for values in (exact, exact.abs()))
    if not ((out - due).abs() <= 2**-7 * size).all():
        raise AssertionError("MLA decode differs from torch's")
    return _Contest(ours, partial(attend, q, cache, cache), "TB/s", 1e-12 * cache.nbytes)


def _seconds(call: Callable[[], object], _: int, count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()  # so that the device never waits for us
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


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
    rows = []
    for name, make in (makers | {"mla-decode/bf16": partial(_latent_decode, int(size))}).items():
        ours, torchs, unit, work = make()
        stopwatches = {"ours": partial(_seconds, ours), "torch": partial(_seconds, torchs)}
        samples = interleave(stopwatches, _SECONDS)
        rate = work / statistics.median(samples["ours"])
        ratio = times_as_long(samples["torch"], samples["ours"])
        rows.append({"name": name, "rate": rate, "unit": unit, "torch_over_ours": ratio})
        print(f"{name}: right, {rate:.3g} {unit}, {ratio:.2f} times as fast as torch")
    summary = {"schema": 1, "device": torch.cuda.get_device_name(), "size": int(size), "rows": rows}
    write_whole(Path(report), json.dumps(summary, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
