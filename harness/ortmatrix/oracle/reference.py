"""Finds the reference: the newest native CPU release that runs a model, with optimisation off."""

import asyncio
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ortmatrix.causes.messages import headline
from ortmatrix.graph.external_data import from_real_files, has_links
from ortmatrix.inputs.resize import resizer_of
from ortmatrix.oracle.size_search import search_sizes
from ortmatrix.oracle.size_trials import SizeTrials
from ortmatrix.records.case import Case, DataSet
from ortmatrix.records.errors import FaultError
from ortmatrix.records.job import Failure, Job, Observation
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target, is_prerelease, version_key
from ortmatrix.records.text import is_utf8
from ortmatrix.records.values import Lazy, Values
from ortmatrix.runtimes.pool import Workers
from ortmatrix.runtimes.table import runtime_named

# How many minor releases back each try goes. A model that none of these runs is not one release's fault.
STEPS_BACK = (0, 1, 4, 9, 14)
MOST_NAMED = 3


@dataclass(frozen=True)
class Reference:
    """The release that ran the model, with what it was given and what it returned."""

    target: Target
    data_sets: Sequence[DataSet]  # those it was given
    seen: Observation

    @property
    def run_ms(self) -> float:
        return max(self.seen.run_times, default=0)

    def part(self, start: int, stop: int) -> "Reference":
        return self._only(range(len(self.data_sets))[start:stop])

    def without(self, indices: Container[int]) -> "Reference":
        return self._only([i for i in range(len(self.data_sets)) if i not in indices]) if indices else self

    def _only(self, indices: Sequence[int]) -> "Reference":
        runs = Lazy(indices, self.seen.outcome)
        return Reference(
            self.target, Lazy(indices, self.data_sets.__getitem__), replace(self.seen, runs=runs)
        )


@dataclass(frozen=True)
class NoReference:
    """Why no release ran the model."""

    failure: Failure  # the newest release's
    loaded: bool
    refused_by: Target | None = None  # the release that gave `failure`, if it loaded the model

    @property
    def reason(self) -> str:
        return headline(self.failure.text)


def native_target(version: str, opt: str = "disabled") -> Target:
    return Target("onnxruntime", version, "cpu", (("opt", opt),))


def candidates() -> list[Target]:
    """List the releases to try as the reference, newest first. This may ask a registry, so it blocks."""
    releases = [release for release in runtime_named("onnxruntime").releases() if not is_prerelease(release)]
    minors = list({version_key(release)[0][:2]: release for release in releases}.values())[::-1]
    targets = [native_target(minors[back]) for back in STEPS_BACK if back < len(minors)]
    # Some models load only once constant folding has removed a node that has no kernel.
    return [targets[0], native_target(minors[0], "basic"), *targets[1:]]


async def with_loadable_path(workers: Workers, case: Case) -> Case:
    """Copy a model whose files are symbolic links, or whose path is not UTF-8, as runtimes refuse those."""
    files = case.facts.external_files
    if (files and has_links(case.model, files)) or not is_utf8(case.model):
        folder = workers.shared.new_folder()
        return replace(case, model=await asyncio.to_thread(from_real_files, case.model, files, folder))
    return case


def job_on(target: Target, case: Case, data_sets: Sequence[DataSet], deadline: float) -> Job:
    """Make the job that runs these data sets. In a loop, each step gets the session's own state."""

    def next_feed(index: int, before: Values) -> Values:
        step = data_sets[index]
        return step.inputs | {
            name: before[output] for name, output in step.carried.items() if output in before
        }

    feeds = Lazy(len(data_sets), lambda index: data_sets[index].inputs)
    return Job(target, case.model, case.facts, feeds, deadline, next_feed if case.looped else None)


async def run_on(
    workers: Workers, target: Target, case: Case, feeds: Sequence[Values], model: Path | None = None
) -> Observation:
    """Run feeds on a target without judging them. `model` replaces the case's own."""
    deadline = workers.patience(target, case.facts)
    return await workers.observe(Job(target, model or case.model, case.facts, feeds, deadline))


def _has_run(run: Reference) -> bool:
    """Whether an ordinary data set ran. An edge, such as an empty batch, does not show that sizes fit."""
    data_sets, seen = run.data_sets, run.seen
    ran = (seen.outputs(index) is not None and not data_set.edge for index, data_set in enumerate(data_sets))
    # Edges come last, so if the first is one, all are.
    return bool(seen.run_times) and (data_sets[0].edge or any(ran))


async def find_reference(workers: Workers, case: Case) -> Reference | NoReference:
    """Try the candidates in turn, with other generated sizes too, until one runs the model."""
    try:
        workers.references = targets = workers.references or await asyncio.to_thread(candidates)
    except FaultError as error:
        return NoReference(Failure(Status.FAULT, str(error)), loaded=False)
    first: Failure | None = None
    loaded, refused_by = False, None
    for target in targets:
        # Other sizes are tried only on the first release that loads the model.
        runs = await _run_until_one_runs(workers, target, case, other_sizes=not loaded)
        if _has_run(runs[-1]):
            return runs[-1]
        seen = runs[-1].seen
        if first is None and (first := runs[0].seen.first_failure) and first.status is Status.RUN_ERROR:
            refused_by = target
        loaded |= seen.load_ms is not None
        if target.version != targets[0].version:
            await workers.release(target)
        # An older release would hang too, or return the same output that is too large to take.
        status = seen.failure.status if seen.failure else None
        if status is Status.TIMEOUT or (status is Status.FAULT and seen.load_ms is not None):
            break
    assert first is not None
    return NoReference(first, loaded, refused_by)


async def _run_until_one_runs(
    workers: Workers, target: Target, case: Case, *, other_sizes: bool
) -> list[Reference]:
    """Run the case's data sets, then its spare ones, then those at sizes that a search finds."""
    runs: list[Reference] = []

    async def has_run(choices: Iterable[Sequence[DataSet]]) -> bool:
        for data_sets in choices:
            job = job_on(target, case, data_sets, workers.patience(target, case.facts))
            runs.append(Reference(target, data_sets, await workers.observe(job)))
            if _has_run(runs[-1]):
                return True
        return False

    if await has_run([case.data_sets]) or not other_sizes or runs[0].seen.load_ms is None:
        return runs
    if await has_run(case.spare_sets()):
        return runs
    for refused in runs[:]:
        if await _adopt_working_sizes(workers, case, refused):
            await has_run(case.spare_sets())
            break
    return runs


async def _adopt_working_sizes(workers: Workers, case: Case, refused: Reference) -> bool:
    """Search for sizes at which generated inputs run, and give them to the case's spare data sets."""
    data_set, failure = refused.data_sets[0], refused.seen.outcome(0)
    may_change = data_set.generated and case.spare_sets is not tuple
    if not (may_change and case.resizer and isinstance(failure, Failure) and (resizer := resizer_of(case))):
        return False
    trials = SizeTrials(workers, refused.target, case, resizer, data_set.inputs)
    free = [axis for axis in trials.axes if not axis.pinned]
    start = trials.add(data_set.inputs, failure)
    if failure.status is not Status.RUN_ERROR or not (found := await search_sizes(trials, free, start)):
        return False
    case.resizer.adopt({name: size for name, size in found.sizes.items() if size != start.sizes[name]})
    return True


@dataclass
class Refusals:
    """The data sets that the reference cannot run.

    A generated one is dropped, since the fault is likelier ours than the model's. The user's own are kept,
    and so is a decoder's later step: a target that cannot run those fails.
    """

    dropped: set[int] = field(default_factory=set)
    _generated: dict[str, Failure] = field(default_factory=dict)
    _edges: list[str] = field(default_factory=list)
    _kept: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, reference: Reference, is_explained: Callable[[Values], bool]) -> Self:
        """Sort the refusals. Those that a frozen axis explains are reported with it, and not here."""
        found = cls()
        for index, data_set in enumerate(reference.data_sets if reference.seen.first_failure else ()):
            if data_set.outputs or not isinstance(outcome := reference.seen.outcome(index), Failure):
                continue
            if data_set.required or data_set.sampled or not data_set.generated:
                found._kept += [data_set.name] * (not is_explained(data_set.inputs))
                continue
            found.dropped.add(index)
            if data_set.edge:
                found._edges.append(data_set.name)
            elif not is_explained(data_set.inputs):
                found._generated[data_set.name] = outcome
        return found

    def notes(self) -> Iterator[str]:
        for name, failure in self._generated.items():
            yield f"Left out '{name}', which the reference cannot run: {headline(failure.text)}"
        if self._edges:
            yield f"The reference cannot run these, so they were left out: {'; '.join(self._edges)}."

    def doubts(self) -> Iterator[str]:
        """Yield clauses for the verdict. Edges are only guesses at what a model allows, so they get none."""
        if self._kept:
            yield f"the reference cannot run {_named(self._kept)}"
        if self._generated:
            yield f"not tried on {_named(list(self._generated))}, which the reference cannot run"


def _named(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(map(repr, names[:MOST_NAMED])) + more
