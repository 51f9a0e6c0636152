"""What was replaced and what was not, with the layers that are alike on one line."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping

from kernelproof.models.patch.judged import Referee

_WIDTH = 100


def _table(by_module: Mapping[str, str]) -> Iterator[str]:
    groups: dict[str, Counter[str]] = {}
    for name, said in by_module.items():
        groups.setdefault(said, Counter())[re.sub(r"^.*\.\d+\.|(?<=\.)\d+$", "*.", name)] += 1
    for said, names in groups.items():
        counted = (name.rstrip(".") + f" ({n})" * (n > 1) for name, n in names.items())
        listed = ", ".join(counted).replace(" (", "\0(")
        lines = textwrap.wrap(listed, _WIDTH, initial_indent="    ", subsequent_indent="    ")
        yield "\n".join([f"  {said}", *lines]).replace("\0", " ")


def left_table(left: Mapping[str, str]) -> str:
    return "\n".join(["Not replaced:", *_table(left)])


def _counts(counter: Mapping[str, int]) -> str:
    return ", ".join(f"{op} {count}" for op, count in counter.items())


def text(
    title: str,
    replaced: Mapping[str, tuple[str, ...]],
    left: Mapping[str, str],
    fallbacks: Mapping[str, int],
    referee: Referee,
) -> str:
    lines = [f"kernelproof.patch of {title}", "Replaced:"]
    lines += _table({name: ", ".join(ops) for name, ops in replaced.items()})
    lines.append(left_table(left))
    if theirs := referee.theirs.functions:
        used = {op for ops in replaced.values() for op in ops}
        lines.append(f"From {referee.theirs.name}: {', '.join(op for op in theirs if op in used)}")
        if unused := [op for op in theirs if op not in used]:
            lines.append(f"Never called by this model: {', '.join(unused)}")
    if referee.is_checking:
        lines.append(f"Calls within their bounds: {_counts(referee.passed) or 'none yet'}")
    if referee.declined:
        lines.append(f"Calls declined, and served by our kernels: {_counts(referee.declined)}")
    lines += [f"Left to transformers {count} times: {why}" for why, count in fallbacks.items()]
    if referee.failure:
        lines.append(f"First failure: {referee.failure}")
    return "\n".join(lines)
