"""Rows that tie after TopK or NonMaxSuppression may come in any order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ortmatrix._judge.compare import outside
from ortmatrix._records.values import Tensor

# Scores this close are a tie: targets round differently on the way to them.
TIE_RTOL = 1e-5
LARGEST_GROUP = 2000


@dataclass(frozen=True, slots=True)
class Ranking:
    """What one selecting node saw on the reference."""

    scores: Tensor  # [lists, rows], in the order of its output
    left_out: Tensor  # [lists]: the best score that was not selected, or NaN
    outputs: frozenset[str]  # the model's outputs that depend on the node


@dataclass(frozen=True, slots=True)
class Rows:
    """One output, with its tolerance."""

    actual: Tensor
    expected: Tensor
    atol: float
    rtol: float


def ties_explain(differing: Sequence[Rows], matching: Sequence[Rows], ranking: Ranking) -> bool:
    """Whether one reordering of tied rows, the same for every output that has rows, makes them all match."""
    lists, length = ranking.scores.shape
    arranged = [_by_row(output, lists, length) for output in (*differing, *matching)]
    if any(output is None for output in arranged[: len(differing)]):
        return False
    tables = [output for output in arranged if output is not None]
    for which, scores in enumerate(ranking.scores):
        for group in _tie_groups(scores):
            # Rows that tie with one left out need not even be the same rows.
            open_ended = group.stop == length and _tied(scores[-1], ranking.left_out[which])
            if not (_is_reordering(tables, which, group) or (open_ended and _distinct(tables, which, group))):
                return False
    return True


def _by_row(output: Rows, lists: int, length: int) -> Rows | None:
    """As [lists, rows, the rest], by the first axis that can be the rows."""
    shape = output.expected.shape
    if output.actual.shape != shape or output.actual.dtype != output.expected.dtype:
        return None
    for axis, size in enumerate(shape):
        if size == length and (math.prod(shape[:axis]) == lists or lists in (1, math.prod(shape) // size)):
            actual, expected = (_rows_second(t, axis, lists) for t in (output.actual, output.expected))
            return Rows(actual, expected, output.atol, output.rtol)
    return None


def _rows_second(tensor: Tensor, axis: int, lists: int) -> Tensor:
    return np.moveaxis(tensor, axis, -1).reshape(lists, -1, tensor.shape[axis]).swapaxes(1, 2)


def _tied(one: float, other: float) -> bool:
    return bool(one == other or abs(one - other) <= TIE_RTOL * max(abs(one), abs(other)) < math.inf)


def _tie_groups(scores: Tensor) -> Iterator[slice]:
    start = 0
    for end in range(1, len(scores) + 1):
        if end == len(scores) or not _tied(scores[end - 1], scores[end]):
            yield slice(start, end)
            start = end


def _is_reordering(tables: Sequence[Rows], which: int, group: slice) -> bool:
    size = group.stop - group.start
    if size > LARGEST_GROUP:
        return False
    free = np.ones(size, bool)
    for row in range(group.start, group.stop):
        fits = free.copy()
        for table in tables:
            candidates = table.expected[which, group]
            got = np.broadcast_to(table.actual[which, row], candidates.shape)
            fits &= ~outside(got, candidates, table.atol, table.rtol).any(axis=1)
        if not fits.any():
            return False
        free[np.argmax(fits)] = False
    return True


def _distinct(tables: Sequence[Rows], which: int, group: slice) -> bool:
    """Other rows may be chosen, but not one row many times, as an unwritten buffer would look."""

    def kinds(tensors: Sequence[Tensor]) -> int:
        return len(
            {b"".join(t[which, row].tobytes() for t in tensors) for row in range(group.start, group.stop)}
        )

    return kinds([table.actual for table in tables]) >= kinds([table.expected for table in tables])
