"""Telling a change that uncovered the next fault from one that did nothing."""

from ortmatrix._records.results import Cell
from ortmatrix._records.status import Status

HOW_FAR = {Status.LOAD_ERROR: 0, Status.CRASH: 1, Status.TIMEOUT: 1, Status.RUN_ERROR: 1, Status.MISMATCH: 2}


def has_moved(before: Cell, after: Cell) -> bool:
    """The failure is another one, and comes no earlier."""
    if not after.status.failed or HOW_FAR[after.status] < HOW_FAR.get(before.status, 0):
        return False
    if before.status is after.status is Status.MISMATCH:
        return _wrong(after) != _wrong(before)
    # A bare number is an address, which differs from one model to the next.
    return after.status is not before.status or (
        after.message != before.message and not after.message.isdigit()
    )


def _wrong(cell: Cell) -> list[tuple[str, str, int, bool]]:
    return [(o.name, o.actual, o.wrong, o.all_zero) for o in cell.outputs if not o.status.good]


def in_turn(*summaries: str) -> str:
    """One summary for changes that are made on top of each other. Empty ones are left out."""
    first, *others = filter(None, summaries)
    return ", then ".join([first, *(text[0].lower() + text[1:] for text in others)])
