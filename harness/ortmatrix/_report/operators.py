"""The operator table: what the conformance suite says of each operator, opset and dtype, on each runtime."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum

from ortmatrix._records.results import Cell, Results
from ortmatrix._records.status import Status
from ortmatrix._records.target import Target
from ortmatrix._report.layout import targets_of
from ortmatrix._report.ranges import fold, spell_releases

NEWER_THAN_RELEASE = frozenset({"opset-too-new", "ir-version-too-new"})
# The build, its binding or the machine says that it lacks something. Any other failure is broken.
LACKING = frozenset(
    {
        "missing-kernel",
        "unknown-operator",
        "operator-not-in-build",
        "kernel-lacks-form",
        "type-not-in-binding",
        "non-tensor-value",
        "float16-typed-array",
        "locale-missing",
        "pool-ceil-mode",
        "conv-rank-unsupported",
        "webgpu-no-f16",
        "webgl-missing-operator",
        "webgl-int64",
        "webgl-unsupported-type",
        "webgl-unsupported-form",
    }
)


class Standing(StrEnum):
    """What one test says of its operator."""

    WORKS = "works"
    CPU = "cpu"
    UNJUDGED = "unjudged"
    BROKEN = "broken"
    UNSUPPORTED = "unsupported"
    TOO_NEW = "too-new"
    NO_RESULT = "no-result"


def standings_of(cells: Sequence[Cell]) -> list[Standing]:
    can_fall_back = {cell.target for cell in cells if len(cell.placement or {}) > 1}
    return [_standing(cell, can_fall_back=cell.target in can_fall_back) for cell in cells]


def _standing(cell: Cell, *, can_fall_back: bool) -> Standing:
    if cell.status.no_result:
        return Standing.NO_RESULT
    if cell.status is Status.UNJUDGED:
        return Standing.UNJUDGED
    if cell.status.good:
        # With any node on the CPU, the test has not shown that the provider can do it. Nor has one
        # with no node placed at all: it was folded into a constant, on the CPU, as it loaded.
        on_cpu = cell.placement is None or cell.placement.get("cpu")
        return Standing.CPU if can_fall_back and on_cpu else Standing.WORKS
    if cell.cause in NEWER_THAN_RELEASE:
        return Standing.TOO_NEW
    return Standing.UNSUPPORTED if cell.cause in LACKING else Standing.BROKEN


Tests = dict[str, Standing]  # by case
Row = dict[str, dict[str, Tests]]  # by family, then release


def operator_table(results: Results) -> dict[str, object] | None:
    """As `operators_view.js` reads it, or None for a run with no conformance tests."""
    tags = {
        case.name: case.tags for case in results.cases if {"operator", "opset", "dtype"} <= case.tags.keys()
    }
    if not tags:
        return None
    targets = {info.target: Target.parse(info.target) for info in targets_of(results)}
    family_of = {name: target.family for name, target in targets.items()}
    families = list(dict.fromkeys(family_of.values()))
    standings = standings_of(results.cells)
    rows: defaultdict[tuple[str, str, str], Row] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for cell, own in zip(results.cells, standings, strict=True):
        # An expanded test runs the operators of a function's body, not the function.
        if (tag := tags.get(cell.case)) and "expanded" not in tag:
            for key in ((tag["operator"], "", ""), (tag["operator"], tag["opset"], tag["dtype"])):
                rows[key][family_of[cell.target]][targets[cell.target].version][cell.case] = own
    order = sorted(rows, key=lambda key: (key[0].lower(), key[0], key[1].zfill(4), key[2]))
    numbers = {each: str(number) for number, each in enumerate(Standing)}
    return {
        "families": [
            [family, [name for name in targets if family_of[name] == family]] for family in families
        ],
        "standings": list(Standing),
        "ofCells": "".join(numbers[each] for each in standings),
        "rows": [[*key, [release_spans(rows[key][family]) for family in families]] for key in order],
    }


def release_spans(by_release: dict[str, Tests]) -> list[dict[str, object]]:
    """Neighbouring releases on which every test stands the same, oldest first."""
    # A release with no result is no evidence of a change, so it must not split "since" in two.
    tried = {
        release: tests for release, tests in by_release.items() if set(tests.values()) != {Standing.NO_RESULT}
    }
    folded = fold(tried or by_release, lambda tests: frozenset(tests.items()))
    spans: list[dict[str, object]] = []
    worked: set[str] = set()
    for releases, (tests, *_) in folded:
        failing = {case for case, own in tests.items() if own in (Standing.BROKEN, Standing.UNSUPPORTED)}
        working = {case for case, own in tests.items() if own in (Standing.WORKS, Standing.CPU)}
        broke = bool(failing & worked)
        if broke:
            label = f"broken in {spell_releases(releases)}"
        elif working and spans and releases is folded[-1][0]:
            label = f"since {releases[0]}"
        else:
            label = spell_releases(releases)
        counts = Counter(tests.values())
        spans.append(
            {
                "label": label,
                "release": releases[-1],
                "counts": {each: counts[each] for each in Standing if counts[each]},
                **({"broke": True} if broke else {}),
            }
        )
        worked |= working
    return spans
