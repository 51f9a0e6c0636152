"""torch's CUDA build on the simulator. Its own kernels ship without PTX, so the host computes them.

`operators` takes a call and queues it, `plans` says what it will return, `jobs` runs it when its
stream gets there, and `arithmetic` holds the CPU's version of each operator.
"""

from typing import Any


def fit(torch: Any) -> None:
    if torch.version.cuda:
        from .device import install

        install()
