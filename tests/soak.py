"""A long sweep runs in `nox -s soak`, and a seeded sample of it with the other tests."""

import random

import pytest


def sample_of(values, count):
    return random.Random(0).sample(list(values), count)


def sampled(values, count):
    """Parameters, of which all but `count` are left to the soak."""
    kept = sample_of(range(len(values)), count)
    return [
        it
        if n in kept
        else pytest.param(*it if type(it) is tuple else [it], marks=pytest.mark.soak)
        for n, it in enumerate(values)
    ]


def sample_and_whole(name, sample, whole):
    """Runs a test with the argument `sample`, and in the soak with `whole`."""
    sizes = [
        pytest.param(sample, id="sample"),
        pytest.param(whole, id="whole", marks=pytest.mark.soak),
    ]
    return pytest.mark.parametrize(name, sizes)
