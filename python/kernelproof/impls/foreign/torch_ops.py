"""PyTorch's own operators, with no more around them than each op's definition asks for."""

import torch

from kernelproof.catalog import peers_in

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = str(torch.__version__)
globals().update(peers_in("torch"))
