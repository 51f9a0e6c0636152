"""LLM inference kernels, and the pipeline that builds, stages and verifies them."""
