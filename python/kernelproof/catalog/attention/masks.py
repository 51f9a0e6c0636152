"""Which keys each query of one sequence sees."""

from dataclasses import dataclass

import numpy as np

from kernelproof.numerics.formats import Array

MASKS = ("none", "causal", "causal_top_left")


@dataclass(frozen=True)
class Sight:
    """Query i sees the keys below `prefix`, and those from `begin[i]` up to `end[i]`."""

    prefix: int
    begin: Array
    end: Array

    def __getitem__(self, queries: slice) -> "Sight":
        return Sight(self.prefix, self.begin[queries], self.end[queries])

    def sees(self, keys: Array) -> Array:
        """[queries, keys], true where the key is visible."""
        within = (keys >= self.begin[:, None]) & (keys < self.end[:, None])
        visible: Array = within | (keys < self.prefix)
        return visible

    @property
    def counts(self) -> Array:
        beyond_prefix = np.maximum(self.end - np.maximum(self.begin, self.prefix), 0)
        counts: Array = self.prefix + beyond_prefix
        return counts

    @property
    def keys(self) -> Array:
        """Those that any query sees, in order."""
        if not len(self.begin):
            return np.arange(0)
        later = np.arange(max(self.begin[0], self.prefix), self.end[-1])
        return np.concatenate([np.arange(self.prefix), later])


def sight_of(queries: int, keys: int, mask: str, window: int = 0, prefix: int = 0) -> Sight:
    place = np.arange(queries) + (0 if mask == "causal_top_left" else keys - queries)
    end = np.full(queries, keys) if mask == "none" else np.clip(place + 1, 0, keys)
    reach = min(window, queries + keys) or queries + keys
    return Sight(min(prefix, keys), np.clip(place + 1 - reach, 0, end), end)
