"""A stand-in with DeepGEMM's calls. It lacks the grouped one for bf16, as a release might."""

import torch


def bf16_gemm_nt(a, b, d):
    d.copy_(a.float() @ b.float().T)


def fp8_gemm_nt(a, b, d):
    bf16_gemm_nt(_scaled(*a, rows=1), _scaled(*b, rows=128), d)


def m_grouped_fp8_gemm_nt_contiguous(a, b, d, m_indices):
    assert (m_indices.dtype, m_indices.shape) == (torch.int32, d.shape[:1])
    products = _scaled(*a, rows=1) @ _scaled(*b, rows=128).mT
    d.copy_(products[m_indices, torch.arange(len(d))])


def _scaled(values, scales, rows):
    assert (values.dtype, scales.dtype) == (torch.float8_e4m3fn, torch.float32)
    return values.float() * scales.repeat_interleave(rows, -2).repeat_interleave(128, -1)
