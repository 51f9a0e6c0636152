"""Finds the --skip that leaves out the cases that were not verified, and no others."""

import shlex
from collections.abc import Sequence

from kernelproof.row import DECLINED, Row, Status, has_term

_MOST_TERMS = 3


def flag_for(rows: Sequence[Row]) -> str:
    unverified = [row for row in rows if row.is_unverified]
    terms, left = _cover(unverified, rows)
    if any(row.status is Status.REJECTED for row in left):  # they have too little in common
        terms, left = _cover([row for row in unverified if not row.may_be_declined], rows)
        terms.append(DECLINED)
    terms += dict.fromkeys(
        f"/{row.family}/with+" if "+" in row.name else f"/{row.name}/" for row in left
    )
    return f"--skip {shlex.quote(','.join(terms))}"


def _cover(wanted: Sequence[Row], rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """A few terms, the widest first and then the shortest, and the rows that none matches."""
    taken = [
        r for r in rows if r.failed or (r.status is Status.GREEN and "hardening" not in _tags(r))
    ]
    names = [row.name for row in taken] + [n for row in rows for n in row.extra.get("instead", ())]
    kept = "\n".join({*(f"/{name}/" for name in names), *(t for row in taken for t in _tags(row))})
    candidates = dict.fromkeys(term for row in wanted for term in _terms(row))
    fitting = {term: _matching(wanted, term) for term in candidates if term not in kept}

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
    terms = [op, f"/{op}/", f"/{dtype}", setting, *_tags(row), *label.split("+")[1:]]
    return [term for term in terms if term and "," not in term]
