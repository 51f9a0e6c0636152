"""Attention in fp32, right and wrong."""

from kernelproof.catalog.attention.mutants.catalogue import of_attention, of_paged_attention

__all__ = ["of_attention", "of_paged_attention"]
