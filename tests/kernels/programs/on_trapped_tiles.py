"""Under tile_traps.cpp: prints the set that a target's modules chose, and what they then did."""

import ctypes
import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kernelproof.numerics.formats import BF16
from kernelproof.prebuilt.target import load_module

traps = ctypes.CDLL(os.environ["LD_PRELOAD"])
if not traps.claim_amx():
    print("null")
    sys.exit()
attention, moe = (load_module(Path(sys.argv[1], f"xllm_{op}.so")) for op in ("attention", "moe"))


def digest(seed):
    """Sizes that leave panels of one vector and of two, and part of a tile along every axis."""
    random = np.random.default_rng(seed)
    shapes = (1, 40, 2, 72), (1, 300, 2, 72), (60, 300), (2, 70, 300)
    q, k, a, b = (random.normal(size=shape).astype(BF16.numpy) for shape in shapes)
    attended, product = np.empty_like(q), np.empty((60, 70), BF16.numpy)
    attention.attention(attended, q, k, k, mask="causal")
    moe.group_gemm(a, b, np.int32([9, 51]), product)
    return hashlib.sha256(attended.tobytes() + product.tobytes()).hexdigest()


with ThreadPoolExecutor(2) as pool:
    digests = [digest(0), *pool.map(digest, (1, 2))]
if not (child := os.fork()):
    os._exit(digest(0) != digests[0])
report = {
    "set": attention.__variant__,
    "has permission": bool(traps.has_permission()),
    "used tiles": traps.tile_products() > 0,
    "palette": traps.palette(),
    "forked child": os.waitpid(child, 0)[1],
    "digests": digests,
}
print(json.dumps(report))
