"""Covering failing cells with few entries. An entry names every pairing of its cases and its targets."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable

Pair = tuple[str, str]
Block = tuple[frozenset[str], frozenset[str]]


def fewest_blocks(cells: Collection[Pair]) -> list[Block]:
    """Blocks of cases by targets that together are exactly these cells. They may overlap.

    The true minimum is NP-hard, so this takes the best of grouping by case, by target, and greedily.
    """
    by_case = _alike(cells)
    by_target = [(cases, targets) for targets, cases in _alike((target, case) for case, target in cells)]
    return min(by_case, by_target, _greedy(by_case, by_target), key=len)


def _alike(pairs: Iterable[Pair]) -> list[Block]:
    """Rows with the same columns, and those columns."""
    columns: defaultdict[str, set[str]] = defaultdict(set)
    for row, column in sorted(pairs):
        columns[row].add(column)
    rows: defaultdict[frozenset[str], set[str]] = defaultdict(set)
    for row, own in columns.items():
        rows[frozenset(own)].add(row)
    return [(frozenset(alike), own) for own, alike in rows.items()]


def _greedy(by_case: list[Block], by_target: list[Block]) -> list[Block]:
    """Each group of like cases counts as one row, so thousands of cases cost no more than a few."""
    rows = [targets for _, targets in by_case]
    shared = [
        functools.reduce(frozenset.intersection, (row for row in rows if targets <= row))
        for _, targets in by_target
    ]
    candidates = {
        targets: {(index, target) for index, row in enumerate(rows) if targets <= row for target in targets}
        for targets in (*rows, *shared)
    }
    left = set().union(*candidates.values())
    picked = []
    while left:
        picked.append(max(candidates, key=lambda targets: len(candidates[targets] & left)))
        left -= candidates[picked[-1]]
    for targets in list(picked):  # later picks may have made an early one needless
        if candidates[targets] <= set().union(*(candidates[other] for other in picked if other != targets)):
            picked.remove(targets)
    return [
        (frozenset().union(*(cases for cases, row in by_case if targets <= row)), targets)
        for targets in picked
    ]
