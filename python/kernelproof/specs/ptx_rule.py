"""Planting a bug in compiled CUDA kernels, by a rule over their PTX instructions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

FIRST, SECOND, LAST = slice(1), slice(1, 2), slice(-1, None)

_KERNEL = re.compile(r"\.entry (\w+).*?(?=\.entry |\Z)", re.DOTALL)
_INSTRUCTION = re.compile(r"^\$\w+:|(?:^|(?<=[{\t]))(?:(@)\S+ )?([a-z][\w.:]*)([^;\n]*);", re.M)
_OPERAND = re.compile(r"\{[^}]*\}|[^\s,|\[\]]+")
_NAME = re.compile(r"(?<![\w.%])[a-z_]+(?![\w.])")
_COMMUTATIVE = ("add.", "and.", "max.", "mul.", "or.")

Names = dict[str, str]


class _Instruction(NamedTuple):
    opcode: str  # "" for a label; it starts with "@" under a predicate
    operands: list[str]
    span: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Rule:
    """In a pattern, a word in lower case stands for one operand throughout the rule, `_` for any,
    and `*` for any part of an opcode. Trailing operands may be left out."""

    replace: str  # a pattern
    by: str = ""  # PTX, in which those words may be used
    where: str = ""  # patterns that the kernel must hold too; those of one opcode, in this order
    skipping: str = ""  # an opcode that the branch jumps over, for replace="@bra"
    only: slice | None = None  # of the matches in each kernel
    kernels: str = ""  # a regular expression for their symbols

    def apply(self, ptx: str) -> str:
        """The same text if nothing matches."""
        return _KERNEL.sub(lambda found: self._edit(found[1], found[0]), ptx)

    def _edit(self, symbol: str, text: str) -> str:
        if re.search(self.kernels, symbol):
            for (start, end), by in [*self._edits(text)][self.only or slice(None)][::-1]:
                text = text[:start] + by + text[end:]
        return text

    def _edits(self, text: str) -> Iterator[tuple[tuple[int, int], str]]:
        kernel = _Kernel(text)
        target, *context = map(_pattern, filter(None, [self.replace, *self.where.split(";")]))
        for place, instruction in enumerate(kernel.code):
            ways = _ways(target, instruction, {})
            names = next((it for way in ways for it in kernel.holding(context, way, {})), None)
            if names is not None and (not self.skipping or kernel.skips(place, self.skipping)):
                yield instruction.span, _filled(self.by, names)


class _Kernel:
    def __init__(self, text: str) -> None:
        self.code = [*map(_parsed, _INSTRUCTION.finditer(text))]
        self._users = defaultdict(list)
        for instruction in self.code:
            for operand in instruction.operands:
                self._users[operand].append(instruction)

    def skips(self, place: int, opcode: str) -> bool:
        block = takewhile(lambda it: it.opcode and "bra" not in it.opcode, self.code[place + 1 :])
        return any(fnmatchcase(it.opcode, opcode) for it in block)

    def holding(
        self, patterns: Sequence[_Instruction], names: Names, reached: dict[str, int]
    ) -> Iterator[Names]:
        if not patterns:
            yield names
            return
        pattern, *rest = patterns
        known = [self._users[names[word]] for word in pattern.operands if word in names]
        for it in min(known, key=len, default=self.code):
            if it.span[0] >= reached.get(pattern.opcode, 0):
                for more in _ways(pattern, it, names):
                    yield from self.holding(rest, more, reached | {pattern.opcode: it.span[1]})


def _parsed(found: re.Match[str]) -> _Instruction:
    opcode, operands = (found[1] or "") + (found[2] or ""), _OPERAND.findall(found[3] or "")
    if opcode.startswith("red."):  # how some compilers write an atomic whose result is unused
        opcode, operands = "atom" + opcode[3:], ["_", *operands]
    return _Instruction(opcode, operands, found.span())


def _pattern(text: str) -> _Instruction:
    opcode, *operands = _OPERAND.findall(text)
    return _Instruction(opcode, operands)


def _ways(pattern: _Instruction, instruction: _Instruction, names: Names) -> Iterator[Names]:
    """`names`, with those that the instruction adds in each way that it fits."""
    opcode, operands, _ = instruction
    if not fnmatchcase(opcode, pattern.opcode) or len(operands) < len(pattern.operands):
        return
    swapped = [[operands[0], *operands[:0:-1]]] if opcode.startswith(_COMMUTATIVE) else []
    for order in (operands, *swapped):
        more = dict(names)
        if all(
            word == "_" or its == (more.setdefault(word, its) if _NAME.fullmatch(word) else word)
            for word, its in zip(pattern.operands, order, strict=False)
        ):
            yield more


def _filled(text: str, names: Names) -> str:
    return _NAME.sub(lambda word: names[word[0]], text)
