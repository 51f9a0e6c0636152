"""vLLM's compiled operators."""

import importlib.metadata

from kernelproof.catalog import peers_in
from kernelproof.specs.peers import load_vllm

DEVICE = load_vllm()
_NAMES = sorted(set(importlib.metadata.packages_distributions().get("vllm", [])))
VERSION = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _NAMES)
globals().update(peers_in("vllm"))
