"""Where a case ran, if it launched nothing: it was empty, or declined, or its worker crashed."""

from collections.abc import Sequence

from kernelproof.row import Row, Status

_JUDGED = (Status.GREEN, Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)


def spread_simulator(rows: Sequence[Row]) -> None:
    """Such a row of a simulated op is no evidence from hardware. `rows` are of one subject."""
    answered = (row for row in rows if "worker_lost" not in row.extra)
    simulated = {row.family: row for row in answered if row.ran_on == "simulator"}
    judged = {row.family for row in rows if row.status in _JUDGED}
    for row in rows if simulated else ():
        if row.family in simulated or row.family not in judged:
            model = simulated.get(row.family) or next(iter(simulated.values()))
            if row.ran_on != model.ran_on:
                row.ran_on, row.device = model.ran_on, model.device
