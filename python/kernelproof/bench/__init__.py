"""Times the staged kernels beside the machine's limits and other people's kernels."""
