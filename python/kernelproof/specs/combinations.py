"""The cases that a spec's axes give. Each is named by its values, so the name makes it again."""

import difflib
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernelproof.specs.axes import DTYPE, Axis, check_axes
from kernelproof.specs.case import FULL, HARDENING, QUICK, Case
from kernelproof.specs.covering import Row, Space, covering
from kernelproof.specs.models import Model
from kernelproof.specs.spec import Spec

TAG = "combinations"
_START = "with"


class Combinations:
    def __init__(self, spec: Spec, seed: int = 0, model: Model | None = None) -> None:
        self.axes = list(spec.axes_for(model) if model else spec.axes())
        self._spec, self._seed, self._model = spec, seed, model
        check_axes(self.axes)

    def cases(self, suite: str, only: Sequence[str] = (), skip: Sequence[str] = ()) -> list[Case]:
        """Every pair of values, and in the full suite every triple.

        The terms choose values, not cases, so that the values that remain are still combined in
        every way. The caller applies them to the cases too.
        """
        if not self.axes or suite not in QUICK:
            return []
        skipped = {axis.name: _words_matching(axis, skip) for axis in self.axes}
        cases = [case for term in only if (case := self.named(term.strip("/")))]
        for barred in self._narrowed(skipped, only):
            light = {axis.name: barred[axis.name] | set(axis.heavy) for axis in self.axes}
            seed = self._seed ^ zlib.crc32(self._spec.op.encode())
            rows = quick = covering(Space(self.axes, light), 2, seed)
            if suite == "full":
                rows = rows + covering(Space(self.axes, light), 3, seed, rows)
                rows = rows + covering(Space(self.axes, barred), 2, seed, rows)
            cases += [self._case(row) for row in quick]
            cases += [replace(self._case(row), suites=FULL) for row in rows[len(quick) :]]
        return list({case.name: case for case in cases}.values())

    def _narrowed(
        self, skipped: Mapping[str, set[str]], only: Sequence[str]
    ) -> Iterator[Mapping[str, set[str]]]:
        """The words to bar, for each array that is needed."""
        op = self._spec.op
        if not only or any(term in f"/{op}/{_START}+" or term in TAG for term in only):
            yield skipped
            return
        for term in (term for term in only if "+" in term and not self.named(term.strip("/"))):
            words = set(term.split("+"))  # all of them at once, unless it is a part of some names
            others = {a.name: a.values.keys() - words for a in self.axes if a.values.keys() & words}
            yield {name: skipped[name] | others.get(name, set()) for name in skipped}
        for axis in self.axes:
            if wanted := _words_matching(axis, only):
                yield {**skipped, axis.name: skipped[axis.name] | (axis.values.keys() - wanted)}

    def named(self, name: str) -> Case | None:
        """Words may come in any order, and an axis with none has its first value."""
        op, label, dtype = (*name.split("/"), "", "")[:3]
        start, *words = label.split("+")
        if (op, start) != (self._spec.op, _START) or name.count("/") != 2 or not self.axes:
            return None
        point = {a.name: w for a in self.axes for w in (*words, dtype) if w and w in a.values}
        if len(point) != len(words) + any(axis.name == DTYPE for axis in self.axes):
            return None
        return self.at(point)

    def at(self, words: Mapping[str, str]) -> Case | None:
        """None if the rules do not allow it."""
        row = tuple(axis.words.index(words.get(axis.name, axis.words[0])) for axis in self.axes)
        return self._case(row) if self._space.allows(np.array([row]))[0] else None

    @cached_property
    def _space(self) -> Space:
        return Space(self.axes)

    def fault_in(self, name: str) -> str:
        """Why a name that begins as these cases' do is none of theirs."""
        _, label, dtype = (*name.split("/"), "", "")[:3]
        words = label.split("+")[1:]
        known = [word for axis in self.axes if axis.name != DTYPE for word in axis.words if word]
        for word in (word for word in words if word not in known):
            near = difflib.get_close_matches(word, known, n=1)
            return f"{word!r} is no value of its axes." + (
                f" Did you mean {near[0]}?" if near else ""
            )
        for axis in self.axes:
            if len(own := [word for word in words if word in axis.values]) > 1:
                return f"{' and '.join(own)} are both values of the axis {axis.name}."
            if axis.name == DTYPE and dtype not in axis.values:
                return f"It must end in a dtype: /{', /'.join(axis.words)}."
        return "Its values do not go together, or make too large a case."

    def is_term(self, term: str) -> bool:
        """Whether it means some of these cases, though they may have been left out."""
        in_all = bool(self.axes) and (term in TAG or term in f"/{self._spec.op}/{_START}+")
        return in_all or any(_words_matching(axis, [term]) for axis in self.axes)

    def _case(self, row: Row) -> Case:
        chosen = [(axis, axis.words[number]) for axis, number in zip(self.axes, row, strict=True)]
        words = {axis.name: word for axis, word in chosen}
        rng = random.Random(f"{self._seed} {self._spec.op} {words}")
        values = {axis.name: axis.values[word] for axis, word in chosen}
        case = self._spec.case_at(
            {name: _drawn(v, rng) if isinstance(v, range) else v for name, v in values.items()}
        )
        label = "+".join([_START, *(w for name, w in words.items() if w and name != DTYPE)])
        tags = [TAG, *(tag for axis, word in chosen for tag in _tags(axis, word)), *case.tags]
        name = f"{case.op}/{label}/{words.get(DTYPE) or case.dtype}"
        return replace(
            case, name=name, tags=tuple(dict.fromkeys(tags)), words=words, model=self._model
        )


def _drawn(band: range, rng: random.Random) -> int:
    """A power of two more often than chance has it, as kernels keep their fast paths for those."""
    powers = [1 << exponent for exponent in range(band[-1].bit_length()) if 1 << exponent in band]
    return rng.choice(powers if powers and rng.random() < 1 / 3 else band)


def _tags(axis: Axis, word: str) -> list[str]:
    return [*(axis.tags if word else ()), *[HARDENING] * (word in axis.hardening)]


def _words_matching(axis: Axis, terms: Sequence[str]) -> set[str]:
    def as_in_names(word: str) -> str:
        return f"/{word}/" if axis.name == DTYPE else word and f"+{word}+"

    texts = {word: [as_in_names(word), *_tags(axis, word)] for word in axis.values}
    return {word for word, own in texts.items() if any(t in text for t in terms for text in own)}
