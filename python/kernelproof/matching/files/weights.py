"""Other values for the weights that start as ones or zeros, which a kernel could ignore unseen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

Filled = list[tuple[str, int]]  # each weight's initialiser and number of elements

_MIDDLES = {"ones_": 1.0, "zeros_": 0.0}


@contextmanager
def uneven_weights() -> Iterator[Filled]:
    """They are set as a model is built, so that whatever it packs or folds then follows."""
    filled: Filled = []
    usual = {name: getattr(torch.nn.init, name) for name in _MIDDLES}

    def filling(name: str) -> Any:
        def fill(tensor: Any) -> Any:
            if not isinstance(tensor, torch.nn.Parameter):
                return usual[name](tensor)
            filled.append((name, tensor.numel()))
            # Its own generator: two models may make their layers in different orders.
            generator = torch.Generator().manual_seed(list(_MIDDLES).index(name))
            values = torch.rand(tensor.shape, generator=generator) + (_MIDDLES[name] - 0.5)
            with torch.no_grad():
                return tensor.copy_(values)

        return fill

    for name in usual:
        setattr(torch.nn.init, name, filling(name))
    try:
        yield filled
    finally:
        for name, function in usual.items():
            setattr(torch.nn.init, name, function)
        filled.sort()
