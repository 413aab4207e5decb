"""Decides which cells a run has, and how they are split between machines."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ortmatrix.causes.known import Expectations
from ortmatrix.engine.scheduling import cost
from ortmatrix.records.case import Case
from ortmatrix.records.checks import Check
from ortmatrix.records.errors import FaultError
from ortmatrix.records.results import Problem, Shard
from ortmatrix.records.target import Target
from ortmatrix.runtimes.resolve import checked, resolve
from ortmatrix.runtimes.table import runtime_named


@dataclass(frozen=True)
class RunTarget:
    """A column of the run: a resolved target, and how the user asked for it."""

    target: Target
    requested: str = ""
    required: bool = True  # False for a built-in preset's, which may be unavailable
    fault: str = ""  # why its release could not be resolved


@dataclass(frozen=True)
class Request:
    """All that the user asked of a run, with the models read and the releases resolved."""

    cases: Sequence[Case]
    columns: Sequence[RunTarget]
    out: Path | None = None  # None writes nothing
    problems: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    expectations: Expectations = field(default_factory=Expectations)
    timeout: float | None = None
    jobs: int | None = None
    isolate: bool = False
    shard: tuple[int, int] | None = None
    reuse: Path | None = None
    only: frozenset[tuple[str, str]] | None = None  # the cells to run, by case and target
    measure: bool = False
    in_turns: tuple[str, str] | None = None  # two targets whose times are compared
    checks: Sequence[Check] = ()  # those that were decided before any cell ran
    digests: Mapping[str, str] = field(default_factory=dict)  # by case name, where a suite has stored one


class Slot(NamedTuple):
    """A cell that is yet to be filled."""

    case: Case
    target: Target


@dataclass(frozen=True)
class RunPlan:
    """The cells that this machine will fill, with the cases and targets that they use, in report order."""

    slots: Sequence[Slot]
    cases: dict[str, Case]
    targets: Sequence[Target]
    columns: dict[Target, RunTarget]
    shard: Shard | None


def column_of(target: Target, columns: Mapping[Target, RunTarget]) -> RunTarget:
    """Find the target that the user asked for. The plan may have added `load=buffer` to it for one case."""
    return columns.get(target) or columns[target.with_option("load", None)]


def plan_run(request: Request) -> RunPlan:
    columns = {column.target: column for column in request.columns}
    slots, shard = plan_slots(request.cases, columns), None
    if request.only is not None:
        slots = [slot for slot in slots if (slot.case.name, str(slot.target)) in request.only]
    if request.shard:
        slots, shard = take_shard(slots, *request.shard)
    planned = {slot.case.name for slot in slots}
    cases = {case.name: case for case in request.cases if case.name in planned}
    targets = sorted({slot.target for slot in slots}, key=lambda target: target.sort_key)
    return RunPlan(slots, cases, targets, columns, shard)


def resolve_columns(named: Iterable[str], optional: Iterable[str] = ()) -> list[RunTarget]:
    """Resolve each target's release. A typo in any is raised before a registry is asked about the others."""
    wanted = [(text, True) for text in named] + [(text, False) for text in optional]
    typed = [checked(text) for text, _ in wanted]
    columns: dict[Target, RunTarget] = {}
    faults: dict[tuple[str, str], str] = {}
    for (text, required), unresolved in zip(wanted, typed, strict=True):
        release = (unresolved.runtime, unresolved.version)
        try:
            target = unresolved if release in faults else resolve(text)
        except FaultError as error:
            target, faults[release] = unresolved, str(error)
        requested = "" if unresolved == target else str(unresolved)
        columns.setdefault(target, RunTarget(target, requested, required, faults.get(release, "")))
    return list(columns.values())


def plan_slots(cases: Sequence[Case], targets: Iterable[Target]) -> list[Slot]:
    """Pair each case with its targets. A case that asks for it is also loaded from a buffer."""
    slots: dict[tuple[str, Target], Slot] = {}
    for target in targets:
        can_buffer = "buffer" in (runtime_named(target.runtime).options(target.provider).get("load") or ())
        from_buffer = target.with_option("load", "buffer") if can_buffer else target
        for case in cases:
            if case.targets is not None and str(target) not in case.targets:
                continue
            for way in (target, from_buffer) if case.both_ways else (target,):
                slots[case.name, way] = Slot(case, way)
    return list(slots.values())


def take_shard(slots: Sequence[Slot], index: int, count: int) -> tuple[list[Slot], Shard]:
    """Return part `index` of `count`, of equal cost. Cells go by release, so each part installs few."""
    ordered = sorted(
        slots, key=lambda slot: (str(slot.target.with_option("load", None)), slot.case.name, str(slot.target))
    )
    costs = [round(cost(slot) * 10_000) for slot in ordered]
    total, before, taken = sum(costs), 0, []
    for slot, own in zip(ordered, costs, strict=True):
        if (before + own // 2) * count // total == index - 1:
            taken.append(slot)
        before += own
    # A case's first argument may be its path, which can differ between machines. The rest steer its inputs.
    names = "\n".join(f"{c.name}\t{c.facts.size}\t{c.arguments[1:]}\t{target}" for c, target in ordered)
    plan = hashlib.sha256(names.encode(errors="replace")).hexdigest()[:16]
    return taken, Shard(index=index, count=count, plan=plan, cells=len(taken))
