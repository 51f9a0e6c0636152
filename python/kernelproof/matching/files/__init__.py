"""References and kernels that come as files: our own form, KernelBench's and FlashInfer-Bench's."""
