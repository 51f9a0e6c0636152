"""Iluvatar's ixformer, whose outputs come after its inputs."""

import importlib

import torch

from kernelproof.catalog import peers_in
from kernelproof.specs.peers import ixformer

ixformer()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = str(getattr(importlib.import_module("ixformer"), "__version__", ""))
globals().update(peers_in("ixformer"))
