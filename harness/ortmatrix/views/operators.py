"""Decides whether an operator works on a runtime, and since when, for the operator table and the site."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ortmatrix.causes.catalogue import Unsupported
from ortmatrix.causes.support import unsupported
from ortmatrix.records.results import CaseInfo, Cell, Results, targets_of
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target, is_prerelease
from ortmatrix.records.text import counted
from ortmatrix.views.html import Pool
from ortmatrix.views.layout import fold, releases_label


class Standing(StrEnum):
    """What one test shows about its operator.

    - `works`: it passes, and its provider left no node to the CPU.
    - `cpu`: it passes with some or all nodes on the CPU, or folded into a constant at load.
    - `too-new`, `unsupported`, `not-here`: the release lacks the opset or IR version, the build lacks the
      feature, or the test machine lacks something. `causes.support.unsupported` decides which.
    - `broken`: it fails in any other way.
    """

    WORKS = "works"
    CPU = "cpu"
    UNJUDGED = "unjudged"
    BROKEN = "broken"
    UNSUPPORTED = "unsupported"
    TOO_NEW = "too-new"
    NOT_HERE = "not-here"
    NO_RESULT = "no-result"


Tests = dict[str, Standing]  # by case
_PASSING = (Standing.WORKS, Standing.CPU)
_FAILING = (Standing.BROKEN, Standing.UNSUPPORTED)
# Each phrase follows a count of tests.
_PHRASES = {
    Standing.WORKS: "passed",
    Standing.CPU: "passed only with nodes on the CPU",
    Standing.BROKEN: "broken",
    Standing.UNSUPPORTED: "not supported",
    Standing.TOO_NEW: "at an opset or IR version that is too new for it",
    Standing.NOT_HERE: "needed what the test machine lacks, such as a GPU with float16",
    Standing.UNJUDGED: "ran but could not be judged",
    Standing.NO_RESULT: "gave no result",
}
Row = dict[str, dict[str, Tests]]  # by family, then release
_FAILURE_STANDINGS = {
    None: Standing.BROKEN,
    Unsupported.FEATURE: Standing.UNSUPPORTED,
    Unsupported.VERSION: Standing.TOO_NEW,
    Unsupported.MACHINE: Standing.NOT_HERE,
}


class Reply(StrEnum):
    """The answer to "does this operator work here?"."""

    YES = "yes"
    PARTLY = "partly"
    NO = "no"
    NOT_TESTED = "not tested"


@dataclass(frozen=True, slots=True)
class Stretch:
    """Neighbouring releases on which every test has the same standing."""

    releases: list[str]
    counts: dict[Standing, int]
    reply: Reply
    label: str
    broke: bool
    """A test fails that passed in the releases just before."""
    evidence: Tests
    """The tests that count towards the reply."""


@dataclass(frozen=True, slots=True)
class Support:
    """The answer for the newest release that was tested."""

    reply: Reply
    release: str = ""
    since: str = ""
    """Set only where the release tested before it did worse on the tests that both ran."""
    when: str = ""
    counts: tuple[tuple[Standing, int, str], ...] = ()
    """Each standing on that release, with its number of tests and the words that follow the number."""
    stretches: tuple[Stretch, ...] = ()

    @property
    def detail(self) -> str:
        parts = ", ".join(f"{count:,} {words}" for _, count, words in self.counts)
        return parts and f"Tests on {self.release}: {parts}."


def standings_of(cells: Sequence[Cell]) -> list[Standing]:
    """Return each cell's standing, in order."""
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
    return _FAILURE_STANDINGS[unsupported(cell)]


def _evidence(tests: Tests, of_one_opset: bool) -> Tests:
    """Keep the tests that show whether the operator works."""
    # A release that refuses a test's opset may well have the operator at an older one.
    telling = {*_PASSING, *_FAILING, *[Standing.TOO_NEW] * of_one_opset}
    return {case: own for case, own in tests.items() if own in telling}


def _reply(evidence: Iterable[Standing]) -> Reply:
    standings = set(evidence)
    if standings.isdisjoint(_PASSING):
        return Reply.NO if standings else Reply.NOT_TESTED
    return Reply.YES if standings == {Standing.WORKS} else Reply.PARTLY


def _shared(first: Tests, second: Tests) -> tuple[list[Standing], list[Standing]]:
    """Return both releases' standings on the tests that both ran. Other tests show no change between them."""
    cases = first.keys() & second.keys()
    return [first[case] for case in cases], [second[case] for case in cases]


def stretches_of(by_release: dict[str, Tests], *, of_one_opset: bool) -> list[Stretch]:
    """Fold the releases into stretches, oldest first, and label those at which support changed."""
    # A release with no result is no evidence of a change, so it must not split "since" in two.
    tried = {name: tests for name, tests in by_release.items() if set(tests.values()) != {Standing.NO_RESULT}}
    folded = fold(tried or by_release, lambda tests: frozenset(tests.items()))
    found: list[Stretch] = []
    for releases, (tests, *_) in folded:
        counts, evidence = Counter(tests.values()), _evidence(tests, of_one_opset)
        reply = _reply(evidence.values())
        before, now = _shared(found[-1].evidence if found else {}, evidence)
        newly_failing = sum(old in _PASSING and new in _FAILING for old, new in zip(before, now, strict=True))
        label = releases_label(releases)
        if newly_failing:
            fell = sum(own in _PASSING for own in now) < sum(own in _PASSING for own in before)
            label = f"broken in {label}" if fell else f"{label}: {newly_failing:,} newly failing"
        elif reply is Reply.YES and releases is folded[-1][0] and _fell_short(before):
            label = f"since {releases[0]}"
        ordered = {each: counts[each] for each in Standing if counts[each]}
        found.append(Stretch(releases, ordered, reply, label, bool(newly_failing), evidence))
    return found


def _fell_short(evidence: Iterable[Standing]) -> bool:
    return _reply(evidence) in (Reply.NO, Reply.PARTLY)


def _compared(release: str, other: Stretch, answered: Stretch) -> str:
    """Say how another release did, in words that claim a change only on the tests that both ran."""
    theirs, ours = _shared(other.evidence, answered.evidence)
    if not (other.evidence and answered.evidence) or other.evidence.keys() == answered.evidence.keys():
        return f"{other.reply} in {release}"
    if not theirs:
        return f"{release} ran other tests"
    reply = "the same" if _reply(theirs) is _reply(ours) else _reply(theirs)
    return f"{reply} in {release}, on the {counted(len(theirs), 'test')} that both ran"


def support_of(by_release: dict[str, Tests], *, of_one_opset: bool) -> Support:
    """Answer for the newest release tested, and say since when that answer holds."""
    if not by_release:
        return Support(Reply.NOT_TESTED)
    stretches = stretches_of(by_release, of_one_opset=of_one_opset)
    every = [(release, stretch) for stretch in stretches for release in stretch.releases]
    # People ship releases, so a pre-release answers only where nothing else was run.
    shipped = [pair for pair in every if not is_prerelease(pair[0])] or every
    release, newest = shipped[-1]
    start = len(shipped) - 1
    while start and shipped[start - 1][1].reply is newest.reply:
        start -= 1
    alike = [name for name, _ in shipped[start:]]
    since, when = "", f"in {releases_label(alike)}"
    if newest.reply is Reply.YES and len(alike) > 1:
        when = f"since {alike[0]} or earlier ({len(alike)} releases tested)"
    if any(newest.evidence.keys() - stretch.evidence.keys() for _, stretch in shipped[start:]):
        when += ", with fewer tests on older releases"
    if start:
        earlier, before = shipped[start - 1]
        first = shipped[start][1]
        if newest.reply is Reply.YES and _fell_short(_shared(before.evidence, first.evidence)[0]):
            since, when = alike[0], f"since {alike[0]}"
        when += f"; {_compared(earlier, before, first)}"
    if every[-1][1].reply is not newest.reply:
        when += f"; {_compared(*every[-1], newest)}"
    counts = [(each, newest.counts[each], words) for each, words in _PHRASES.items() if each in newest.counts]
    return Support(newest.reply, release, since, when, tuple(counts), tuple(stretches))


def is_operator_test(case: CaseInfo) -> bool:
    """Tell whether a case tests one operator. An expanded test runs a function's body, not the function."""
    return {"operator", "opset", "dtype"} <= case.tags.keys() and "expanded" not in case.tags


def slices(opset: str, dtype: str) -> Iterator[tuple[str, str]]:
    """Yield each opset and type that a test counts for. An empty string stands for all of them."""
    return itertools.product({"", opset}, {"", dtype})


def operator_table(results: Results) -> dict[str, object] | None:
    """Build the data for `operators_view.js`, or return None for a run with no tests of operators."""
    if not any("operator" in case.tags for case in results.cases):
        return None
    tags = {case.name: case.tags for case in results.cases if is_operator_test(case)}
    targets = {info.target: Target.parse(info.target) for info in targets_of(results)}
    family_of = {name: target.family for name, target in targets.items()}
    families = list(dict.fromkeys(family_of.values()))
    standings = standings_of(results.cells)
    rows: defaultdict[tuple[str, str, str], Row] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    keys = {
        name: [(t["operator"], *part) for part in slices(t["opset"], t["dtype"])] for name, t in tags.items()
    }
    for cell, own in zip(results.cells, standings, strict=True):
        case, family, release = cell.case, family_of[cell.target], targets[cell.target].version
        for key in keys.get(case, ()):
            rows[key][family][release][case] = own
    order = sorted(rows, key=lambda key: (key[0].lower(), key[0], key[1].zfill(4), key[2]))
    numbers = {each: str(number) for number, each in enumerate(Standing)}
    slots = Pool()

    def slot(key: tuple[str, str, str], family: str) -> int:
        return slots.add([_stretch(s) for s in stretches_of(rows[key][family], of_one_opset=bool(key[1]))])

    return {
        "families": [
            [family, [name for name in targets if family_of[name] == family]] for family in families
        ],
        "standings": list(Standing),
        "ofCells": "".join(numbers[each] for each in standings),
        "rows": [[*key, [slot(key, family) for family in families]] for key in order],
        "slots": slots.items,
    }


def _stretch(stretch: Stretch) -> dict[str, object]:
    marks = {"broke": True} if stretch.broke else {}
    return {"label": stretch.label, "releases": stretch.releases, "counts": stretch.counts, **marks}
