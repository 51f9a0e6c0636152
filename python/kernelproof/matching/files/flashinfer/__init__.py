"""FlashInfer-Bench: its definitions, workloads and solutions are read, and its traces written."""
