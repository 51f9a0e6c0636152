"""DeepSeek-V4 attention on torch tensors, over kernelproof.ops. docs/attention.md describes it."""
