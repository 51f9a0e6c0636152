"""Finds the --skip that leaves out the cases that were not verified, and few others."""

import shlex
from collections.abc import Sequence

from kernelproof.row import DECLINED, Row, Status, has_term

_MOST_TERMS = 8
_MOST_LOST = 0.25  # cases that passed, for each that a term rightly leaves out


def flag_for(rows: Sequence[Row]) -> str:
    unverified = [row for row in rows if row.is_unverified]
    terms, left = _cover(unverified, rows)
    if any(row.status is Status.REJECTED for row in left):  # they have nothing in common
        terms, left = _cover([row for row in unverified if row.status is Status.SKIPPED], rows)
        terms.append(DECLINED)
    terms += dict.fromkeys(f"/{row.name}/" for row in left)
    return f"--skip {shlex.quote(','.join(terms))}"


def _cover(wanted: Sequence[Row], rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """A few terms, the widest first and then the shortest, and the rows that none matches."""
    passed = [r for r in rows if r.status is Status.GREEN and "hardening" not in _tags(r)]
    failed = [row for row in rows if row.failed]
    fitting = {}
    for term in dict.fromkeys(term for row in wanted for term in _terms(row)):
        own = _matching(wanted, term)
        if not _matching(failed, term) and len(_matching(passed, term)) <= _MOST_LOST * len(own):
            fitting[term] = own

    terms: list[str] = []
    left = {row.name for row in wanted}
    while len(terms) < _MOST_TERMS and any(own & left for own in fitting.values()):
        terms.append(max(fitting, key=lambda term: (len(fitting[term] & left), -len(term))))
        left -= fitting[terms[-1]]
    return terms, [row for row in wanted if row.name in left]


def _tags(row: Row) -> list[str]:
    return list(row.extra.get("tags", ()))


def _matching(rows: Sequence[Row], term: str) -> set[str]:
    return {row.name for row in rows if has_term(row.name, _tags(row), term)}


def _terms(row: Row) -> list[str]:
    """Its op, dtype, setting and tags, and the words of a combination."""
    op, _, rest = row.name.partition("/")
    label, _, dtype = rest.rpartition("/")
    dtype, _, setting = dtype.partition("@")
    terms = [op, f"/{op}/", dtype, f"/{dtype}", setting, *_tags(row), *label.split("+")[1:]]
    return [term for term in terms if term and "," not in term]
