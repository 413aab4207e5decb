"""Which releases to try next, and between which of them the outcome changes. It runs nothing itself."""

import itertools
from collections.abc import Mapping, Sequence
from enum import Enum

from ortmatrix._records.status import Status
from ortmatrix._records.versions import is_prerelease, version_key

Tried = Mapping[str, Status]


class Depth(Enum):
    FIRST = "first"  # stop at the first change that is found
    MINORS = "minors"  # the newest patch of every minor, and the patches between two that differ
    EVERY = "every"


def changes(releases: Sequence[str], tried: Tried) -> list[tuple[str, str]]:
    """Neighbours, among the releases that gave a result, whose outcomes differ. Good ones are all alike."""
    results = [release for release in releases if release in tried and not tried[release].no_result]
    return [
        (old, new)
        for old, new in itertools.pairwise(results)
        if tried[old] is not tried[new] and not (tried[old].good and tried[new].good)
    ]


def between(releases: Sequence[str], old: str, new: str) -> Sequence[str]:
    return releases[releases.index(old) + 1 : releases.index(new)]


def next_releases(releases: Sequence[str], tried: Tried, depth: Depth) -> list[str]:
    """Those that can be tried side by side. Empty when the search is over."""
    if ends := [end for end in (releases[0], releases[-1]) if end not in tried]:
        return ends
    found = changes(releases, tried)
    gaps = [[r for r in between(releases, *change) if r not in tried] for change in found]
    if depth is Depth.FIRST and gaps:
        gaps = [min(gaps, key=len)]
    if any(gaps) or (gaps and depth is Depth.FIRST):
        return [gap[len(gap) // 2] for gap in gaps if gap]
    # A fault can come and go between two releases that agree, so the stretches between them are halved too.
    stable = [release for release in releases if not is_prerelease(release)]
    stand_ins = {version_key(r)[0][:2]: r for r in stable if r not in tried or not tried[r].no_result}
    if middles := _middles(releases, tried, set(stand_ins.values())):
        return middles
    return _middles(releases, tried, set(stable)) if depth is Depth.EVERY or not found else []


def _middles(releases: Sequence[str], tried: Tried, wanted: set[str]) -> list[str]:
    stretches = (
        [release for release in stretch if release in wanted]
        for done, stretch in itertools.groupby(releases, key=tried.__contains__)
        if not done
    )
    return [stretch[len(stretch) // 2] for stretch in sorted(stretches, key=len, reverse=True) if stretch]
