"""The steps of a run: plan the cells, reuse or check each, and write the results."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from ortmatrix.commands.kept_cases import KeptCases
from ortmatrix.commands.out_folder import claim, forget_finished, keeping_finished
from ortmatrix.commands.run.collect import Collector
from ortmatrix.commands.run.plan import Request, RunPlan, Slot, column_of, plan_run
from ortmatrix.commands.run.reuse import EarlierRun, Journal
from ortmatrix.commands.run.variants import add_baseline_costs, excuse_missing_float16
from ortmatrix.engine.lab import Lab, Progress
from ortmatrix.records.results import RESULTS_FILE, Cell, Results
from ortmatrix.records.status import Status
from ortmatrix.records.text import as_argument
from ortmatrix.runtimes.places.machine import usable_cores

__all__ = ["Publish", "Request", "run_matrix"]

MOST_JOBS = 8  # workers at once, unless --jobs asks for more
Publish = Callable[[Results, Path], object]  # writes the results and their page into a folder


async def run_matrix(request: Request, publish: Publish, progress: Progress | None = None) -> Results:
    """Run every case on every target, and publish the results in `request.out` if that is set.

    An interrupted run publishes the cells that it finished, and keeps the last finished results beside them.
    A run that fails leaves the earlier results as they were, and its own cells in the journal.
    """
    out, progress = request.out, progress or Progress()
    async with contextlib.AsyncExitStack() as stack:
        if out:
            await stack.enter_async_context(claim(out, progress.say))
        earlier = EarlierRun(request.reuse)
        journal = stack.enter_context(Journal(out)) if out else None
        lab = await stack.enter_async_context(Lab(request.timeout, progress))
        plan = plan_run(request)
        progress.planned(len(plan.slots), len(plan.cases))
        found = Collector(request, plan, earlier, journal, progress)
        try:
            await _fill_cells(request, plan, earlier, lab, found)
        except asyncio.CancelledError:
            if out and journal and (results := found.results(complete=False)).cells:
                with keeping_finished(out, progress.say, RESULTS_FILE, "index.html") as note:
                    results.notes += [note] * bool(note)
                    publish(results, out)
                journal.remove()
            raise
        results = found.results(complete=True)
        excuse_missing_float16(results)
        await add_baseline_costs(lab, found.oracles, results)
        if out and journal:
            with KeptCases(out) as kept:
                await _keep_cases(kept, out, plan, lab, found, results)
                publish(results, out)
            journal.remove()
            forget_finished(out, RESULTS_FILE)
    return results


async def _fill_cells(
    request: Request, plan: RunPlan, earlier: EarlierRun, lab: Lab, found: Collector
) -> None:
    await asyncio.to_thread(found.fingerprints.compute, plan, request.digests)
    to_run = _reuse_cells(plan, earlier, found)
    jobs = request.jobs or min(usable_cores(), MOST_JOBS)
    await lab.check_all(to_run, found.add_checked, jobs=jobs, isolate=request.isolate, explain=True)
    await found.note_dissent()
    await _build_missing_oracles(request, plan, lab, found)
    if request.measure:
        for name, oracle in found.oracles.items():
            await lab.measure(oracle, found.cells[name], request.in_turns)


def _reuse_cells(plan: RunPlan, earlier: EarlierRun, found: Collector) -> list[Slot]:
    """Fill the cells that are unchanged or whose release is unknown. Returns those that must be run."""
    filled, to_run = [], []
    for slot in plan.slots:
        if fault := column_of(slot.target, plan.columns).fault:
            filled.append(_fault_cell(slot, fault))
        elif cell := earlier.cell(slot.case.name, found.fingerprints.of_cell(*slot)):
            filled.append(found.with_sample_names(cell))
        else:
            to_run.append(slot)
    found.add(filled, to_journal=bool(to_run))  # with no cell to run, there is nothing to resume
    return to_run


def _fault_cell(slot: Slot, message: str) -> Cell:
    return Cell(
        case=slot.case.name,
        target=str(slot.target),
        status=Status.FAULT,
        expected=False,
        message=message,
        cause=None,
        placement=None,
    )


async def _build_missing_oracles(request: Request, plan: RunPlan, lab: Lab, found: Collector) -> None:
    """Build the oracle of a wholly reused case, to measure it or because a killed run did not describe it."""
    for name, cells in found.cells.items():
        only_reused = name not in found.oracles and any(cell.reused for cell in cells)
        if only_reused and (request.measure or not found.earlier_info(name)):
            found.oracles[name] = await lab.oracle(plan.cases[name])


async def _keep_cases(
    kept: KeptCases, out: Path, plan: RunPlan, lab: Lab, found: Collector, results: Results
) -> None:
    """Save each case that was judged, and record in the results where it is."""
    for info in results.cases:
        oracle = found.oracles.get(info.name)
        if info.reference or oracle:
            info.kept = await kept.keep(
                plan.cases[info.name], info.digest, oracle, lab, found.cells[info.name]
            )
            if info.kept and not info.arguments:
                info.arguments = [as_argument(str(out / info.kept))]
