"""Without a head axis the library asks for head_size, where xllm_rope has xLLM's default."""

import numpy as np
import pytest

from kernelproof import ops as library

from .test_modules import Exported

POSITIONS = np.int32([0])
QUARTER_TURN = np.float32([[0, 1]])  # of a head's first two elements


def flat():
    return np.float32([[1, 2, 3, 4]])


@pytest.mark.parametrize("kind", [np.asarray, Exported])
def test_the_library_does_not_guess(kind):
    query, key = flat(), flat()
    for other in (None, kind(key)):
        with pytest.raises(ValueError, match="rotary_embedding: head_size is None, and neither"):
            library.rotary_embedding(POSITIONS, kind(query), other, QUARTER_TURN)
    library.rotary_embedding(POSITIONS, kind(query), None, QUARTER_TURN, head_size=4)
    assert query.tolist() == [[-2, 1, 3, 4]]
    library.rotary_embedding(POSITIONS, kind(query), kind(key[:, None]), QUARTER_TURN)
    assert (query.tolist(), key.tolist()) == ([[-1, -2, 3, 4]], [[-2, 1, 3, 4]])


def test_the_operator_does_not_either():
    torch = pytest.importorskip("torch")
    library.register_with_torch()
    positions, query, cache = map(torch.from_numpy, (POSITIONS, flat(), QUARTER_TURN))
    with pytest.raises(ValueError, match="rotary_embedding: head_size is None, and neither"):
        torch.ops.kernelproof.rotary_embedding(positions, query, None, cache)
    assert query.tolist() == flat().tolist()


def test_the_module_takes_a_row_of_the_cache_for_a_head(ops):
    query = flat()
    ops.rotary_embedding(POSITIONS, query, None, QUARTER_TURN)
    assert query.tolist() == [[-2, 1, -4, 3]]
