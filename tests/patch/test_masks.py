"""The pieces of a mask show each query exactly the keys that the mask does."""

import itertools
import random

import pytest
import torch

from kernelproof.models.patch.masks import pieces_of


def shown_by(pieces, shape):
    """By the rule that docs/attention.md gives. It counts, so a query served twice is seen."""
    shown, served = torch.zeros(shape, dtype=torch.bool), torch.zeros(shape[:3], dtype=torch.int)
    for sequences, run in pieces:
        part = shown[sequences, 0, run.queries, run.keys]
        queries, keys = part.shape[1:]
        j, p = torch.arange(keys), torch.arange(queries)[:, None] + keys - queries
        part[:] = ((j <= p) | (not run.is_causal)) & ((j > p - run.window) | (run.window == 0))
        served[sequences, 0, run.queries] += 1
    assert (served == 1).all()
    return shown


def of_spans(spans, keys):
    low, high = torch.tensor(spans).movedim(-1, 0)[:, :, None, :, None]
    return (low <= torch.arange(keys)) & (torch.arange(keys) < high)


def test_every_small_mask_without_a_gap():
    spans = [(0, 0), *itertools.combinations(range(5), 2)]
    mask = of_spans(list(itertools.product(spans, repeat=3)), 4)
    assert torch.equal(shown_by(pieces_of(mask), mask.shape), mask)


def test_random_masks_whose_edges_mostly_step():
    rng, sequences = random.Random(0), []
    for _ in range(300):
        low, high, spans = rng.randrange(3), rng.randrange(4), []
        for _ in range(12):
            low += rng.choice([0, 0, 1, 1, 1, 2]) if len(spans) > 3 else 0
            high += rng.choice([1, 1, 1, 1, 1, 0, 2])
            spans.append((low, high))
        sequences.append(spans)
    mask = of_spans(sequences, 20)
    additive = torch.where(mask, 0, torch.finfo(torch.float16).min).half()
    assert pieces_of(additive) == pieces_of(mask)
    assert torch.equal(shown_by(pieces_of(mask), mask.shape), mask)


def test_a_window_over_a_whole_batch_is_one_call():
    (piece,) = pieces_of(of_spans([[(max(i - 99, 0), i + 1) for i in range(500)]] * 3, 500))
    assert piece.run.window == 100


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (torch.tensor([True, False, True]), "gap"),
        (torch.tensor([0, -1.0, 0]), "bias"),
        (torch.tensor([0, torch.nan, 0]), "bias"),
        (torch.eye(200, dtype=torch.bool).flip(0), "irregular"),
    ],
)
def test_what_attention_cannot_express_is_named(mask, cause):
    assert cause in pieces_of(torch.atleast_2d(mask)[None, None])
