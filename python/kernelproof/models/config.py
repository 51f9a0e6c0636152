"""A Hugging Face config, with each value checked as it is read."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.errors import UsageError

MOST_WIDTH, MOST_HEADS, MOST_LAYERS, MOST_TOKENS = 1 << 18, 1024, 1024, (1 << 23) - 1
_NESTED = ("text_config", "llm_config", "language_config")  # where a multimodal model has its LLM


@dataclass(frozen=True)
class Config:
    place: str  # for errors
    entries: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def language_model(self) -> "Config":
        nested = (self.entries[key] for key in _NESTED if isinstance(self.entries.get(key), dict))
        return replace(self, entries=next(nested, self.entries))

    def get(self, key: str) -> Any:
        """A null is not the default: it turns an option off."""
        return self.entries.get(key, self.defaults.get(key))

    def table(self, key: str) -> "Config":
        if not isinstance(value := self.get(key) or {}, dict):
            raise self.wrong(key, "an object")
        return Config(self.place, value)

    def size(self, key: str, most: int = MOST_WIDTH, unset: int | None = None) -> int:
        """`unset` stands for null and 0, where those are allowed."""
        value = self.get(key)
        if unset is not None and value in (None, 0):
            return unset
        if type(value) is not int or not 1 <= value <= most:
            raise self.wrong(key, f"a whole number from 1 to {most}")
        return value

    def number(self, key: str, most: float = 1e9, unset: float | None = None) -> float:
        value = self.get(key)
        if unset is not None and value in (None, 0):
            return unset
        if type(value) not in (int, float) or not 0 < value <= most:
            raise self.wrong(key, f"a number above 0, up to {most:g}")
        return float(value)

    def flag(self, key: str) -> bool:
        if self.get(key) not in (True, False, None):
            raise self.wrong(key, "true or false")
        return bool(self.get(key))

    def listed(self, key: str, kind: type, length: int | None = None) -> Sequence[Any]:
        values = self.get(key) or []
        is_list = isinstance(values, list) and all(type(value) is kind for value in values)
        if not is_list or (values and length not in (None, len(values))):
            count = "" if length is None else f"{length} "
            raise self.wrong(key, f"a list of {count}{'names' if kind is str else 'whole numbers'}")
        return list(values)

    def wrong(self, key: str, expected: str) -> UsageError:
        value = reprlib.repr(self.get(key))
        return UsageError(f"{self.place}: {key} is {value}, expected {expected}")
