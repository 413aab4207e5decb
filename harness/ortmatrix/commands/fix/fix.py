"""Repairs each model, writes it, and describes what was changed and what still fails."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortmatrix.commands.diagnose.remedies.optimizer import prove_blame
from ortmatrix.commands.diagnose.remedies.search import find_remedies
from ortmatrix.commands.diagnose.remedies.trials import RemedySearch
from ortmatrix.commands.fix.bench import is_good
from ortmatrix.commands.fix.candidates import reference_target
from ortmatrix.commands.fix.costs import stage_costs
from ortmatrix.commands.fix.repair import Repair, repair
from ortmatrix.commands.fix.saving import FixFolder
from ortmatrix.commands.out_folder import claim, page_name
from ortmatrix.commands.run.describe import case_info
from ortmatrix.commands.run.plan import RunTarget
from ortmatrix.commands.run.variants import lacks_float16, with_float16
from ortmatrix.engine.interventions import NO_ORIGINAL, Trial
from ortmatrix.engine.lab import Lab, Progress
from ortmatrix.graph.facts import read_facts
from ortmatrix.records.case import Case
from ortmatrix.records.errors import FaultError, UsageError
from ortmatrix.records.fix import FIX_PAGE, Fix, ModelChange, ModelFix, TargetOutcome, Workaround
from ortmatrix.records.intervention import Intervention
from ortmatrix.records.paths import public_name
from ortmatrix.records.recording import RECORDING_FILE
from ortmatrix.records.results import Problem
from ortmatrix.records.shrinking import Shrinking
from ortmatrix.records.target import Target
from ortmatrix.records.text import listed
from ortmatrix.version import __version__

Say = Callable[[str], None]


@dataclass(frozen=True)
class Prepared:
    """The model that a step before the repair has made from the user's."""

    case: Case
    changes: Sequence[ModelChange] = ()
    notes: Sequence[str] = ()
    repaired: Repair | None = None  # if that step has repaired and checked it already
    shrinking: Shrinking | None = None


@dataclass(frozen=True)
class FixRequest:
    """All that the user asked of `fix`, with the models read and the releases resolved."""

    cases: Sequence[Case]
    columns: Sequence[RunTarget]
    out: Path
    budget: float  # seconds for each model
    timeout: float | None = None
    fewer_fallbacks: bool = False
    problems: Sequence[Problem] = field(default=())
    prepare: Callable[[Lab, Case, Sequence[Target], Say], Awaitable[Prepared]] | None = None


def fix_page_name(out: Path) -> str:
    """Name the page, so that it replaces neither a run's nor a recording's."""
    return FIX_PAGE if (out / RECORDING_FILE).exists() else page_name(out, FIX_PAGE)


async def fix(request: FixRequest, publish: Callable[[Fix, Path], None], progress: Progress) -> Fix:
    """Fix each model in turn, and publish the record after each."""
    started, record = time.monotonic(), Fix(problems=list(request.problems), ortmatrix=__version__)
    if fault := next((column.fault for column in request.columns if column.fault), ""):
        raise FaultError(fault)
    async with claim(request.out, progress.say, fix_page_name(request.out)):
        folder, several = FixFolder(request.out, request.cases), len(request.cases) > 1
        for case in request.cases:

            def say(what: str, name: str = case.name) -> None:
                progress.doing("fix", f"{name}: {what}" if several else what)

            try:
                async with Lab(request.timeout) as lab:
                    stem = _stem(case) if several else "model"
                    record.models.append(done := await _fix_model(lab, case, request, folder, stem, say))
            except UsageError as error:
                if not several:
                    raise
                record.problems.append(Problem(case=case.name, message=str(error)))
            else:
                record.model = None if several else done.model
                record.changes += done.changes
                record.unfixed = list(dict.fromkeys([*record.unfixed, *done.unfixed]))
            record.complete = case is request.cases[-1]
            record.written, record.seconds = folder.written, round(time.monotonic() - started, 1)
            publish(record, request.out)
    return record


def _stem(case: Case) -> str:
    name = public_name(case.name).removesuffix(".onnx").removeprefix("cases/")
    return re.sub(r"[^\w-]+", "_", name).strip("_")[-100:] or "model"


async def _fix_model(
    lab: Lab, case: Case, request: FixRequest, folder: FixFolder, stem: str, say: Say
) -> ModelFix:
    targets = [column.target for column in request.columns]
    prepared = await request.prepare(lab, case, targets, say) if request.prepare else Prepared(case)
    deadline = time.monotonic() + request.budget
    result = prepared.repaired or await repair(
        lab, prepared.case, targets, budget=request.budget, say=say, fewer_fallbacks=request.fewer_fallbacks
    )
    cells = [trial.cell for trial in (*result.before.values(), *result.after.values())]
    done = ModelFix(
        case=case_info(case, result.original if prepared.case is case else None, cells),
        changes=list(prepared.changes),
        size=result.oracle.facts.size,
        shrinking=prepared.shrinking,
        judged=result.judged,
        unseen=result.unseen,
        notes=[*prepared.notes, *_doubts(result), *result.notes],
    )
    native = (await reference_target(result.original)).with_option("opt", None)
    if result.chain:
        say("measuring the cost of each change")
        await _add_changes(lab, result, native, done)
    if prepared.repaired:  # the time to compare with is that of the user's model
        (old,), (new,) = [await stage_costs(lab, each, (), native) for each in (case, result.case)]
        done.timed_on, done.ms_before, done.ms_after = str(native), old.ms, new.ms
    workarounds = {}
    for target, trial in result.after.items():
        if trial.cell.status.failed and not trial.cell.export_differs:
            workarounds[target] = await _workarounds(lab, trial, deadline, say, done.notes)
    if result.chain or result.is_good or (prepared.changes and result.good):
        saved = await folder.save(lab, result.case, stem, native)
        done.model = saved.name
        if result.oracle.facts.external_files:
            done.size = await _check_saved(lab, result, saved, say)
    done.notes += _notes_of_good_targets(result)
    done.targets = [
        _outcome(result, column, workarounds.get(column.target, [])) for column in request.columns
    ]
    return done


def _notes_of_good_targets(result: Repair) -> list[str]:
    """Pass on what qualifies a good result, such as layers that were not checked or a way of loading."""
    places: dict[str, list[str]] = defaultdict(list)
    for target, trial in result.after.items():
        for note in trial.cell.notes if is_good(trial) else ():
            places[note].append(str(target))
    return [f"On {listed(targets, 4)}: {note}" for note, targets in places.items()]


def _doubts(result: Repair) -> list[str]:
    """Say where the original could not be the judge."""
    if not (result.rewritten and result.rewritten.is_own_judge):
        return []
    if any(step.name == "free-reshapes" for step in result.chain):
        return [
            "The original runs only at its traced size, and was the judge there. At other sizes the targets "
            "were compared with the fixed model on the reference, and with the declared output shapes. That "
            "cannot show a traced size which only scales values: check with --expected and your source model."
        ]
    return [NO_ORIGINAL]


async def _add_changes(lab: Lab, result: Repair, native: Target, done: ModelFix) -> None:
    assert result.rewritten is not None
    costs = await stage_costs(lab, result.original.case, result.chain, native)
    done.timed_on, done.ms_before, done.ms_after = str(native), costs[0].ms, costs[-1].ms
    steps = zip(result.chain, result.rewritten.steps, result.needed_by, costs, costs[1:], strict=False)
    for step, applied, targets, old, new in steps:
        change = ModelChange(
            rewrite=step.name,
            nodes=list(applied.nodes.values()),
            needed_by=list(map(str, targets)),
            summary=applied.summary,
            notes=[*applied.notes, *_adapter_notes(result, targets if step.name == "widen-float16" else ())],
            added_bytes=None if old.size is None or new.size is None else new.size - old.size,
            added_ms=None if old.ms is None or new.ms is None else round(new.ms - old.ms, 3),
        )
        done.changes.append(change)


def _adapter_notes(result: Repair, targets: Sequence[Target]) -> list[str]:
    """Say so if float16 was widened only because our software adapter lacks it."""
    if not (targets and all(lacks_float16(result.before[target].cell) for target in targets)):
        return []
    return [
        "Only a GPU without shader-f16 needs this, and the software adapter is one. To keep float16 for "
        f"other GPUs, fix for -t {with_float16(targets[0])} instead."
    ]


async def _workarounds(
    lab: Lab, failing: Trial, deadline: float, say: Say, notes: list[str]
) -> list[Workaround]:
    """Find the options, bundles, providers and releases with which the resulting model passes."""
    search = RemedySearch(lab, failing.checked, lab.new_folder(), say)
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            await find_remedies(search, {}, await prove_blame(search), rewrite=False)
    except TimeoutError:
        notes.append(f"The search for options on {failing.target} ran out of time. --budget gives it more.")
    except FaultError as error:
        notes.append(f"The search for options on {failing.target} stopped: {error}")
    return [
        Workaround(summary=remedy.summary, target=remedy.target, kind=remedy.kind, notes=remedy.notes)
        for remedy in search.found.worked
        if remedy.model is None
    ]


async def _check_saved(lab: Lab, result: Repair, saved: Path, say: Say) -> int:
    """Check the files as they were written, since their data was packed anew. Returns their size."""
    oracle = replace(result.oracle, model=saved, facts=read_facts(saved))
    for target in result.good:
        say(f"checking the written files on {target}")
        result.after[target] = await lab.attempt(oracle, Intervention.experiment(target))
    return oracle.facts.size


def _outcome(result: Repair, column: RunTarget, workarounds: list[Workaround]) -> TargetOutcome:
    before, after = result.before[column.target].cell, result.after[column.target].cell
    good = is_good(result.after[column.target])
    unchecked = next((check.reason for check in after.open_checks), "")
    return TargetOutcome(
        target=str(column.target),
        before=before.status,
        after=after.status,
        good=good,
        cause=after.cause or (before.cause if good else None),
        message="" if good else after.message or unchecked,
        rel_l2=after.rel_l2,
        required=column.required,
        tried=[] if good else list(result.tried.get(column.target, ())),
        workarounds=workarounds,
    )
