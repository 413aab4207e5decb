"""Trying remedies for a failing cell, the likeliest and cheapest first, since time may run out."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ortmatrix._causes.catalogue import catalogue
from ortmatrix._diagnosis.remedies import settings
from ortmatrix._diagnosis.remedies.bench import Bench, Trial
from ortmatrix._diagnosis.remedies.chains import Chains
from ortmatrix._diagnosis.remedies.optimizer import honours
from ortmatrix._diagnosis.remedies.records import OptimizerBlame, Remedies
from ortmatrix._diagnosis.remedies.releases import try_releases
from ortmatrix._diagnosis.remedies.settings import Setting
from ortmatrix._engine.examiner import Examiner
from ortmatrix._engine.lab import Lab
from ortmatrix._records.results import Cell
from ortmatrix._records.target import Target
from ortmatrix._runtimes.resolve import resolve


async def find_remedies(
    lab: Lab,
    examiner: Examiner,
    target: Target,
    cell: Cell,
    out: Path,
    found: Remedies,
    *,
    culprits: Sequence[str],
    blame: OptimizerBlame | None,
    quick: Examiner | None,
    say: Callable[[str], None],
) -> None:
    """Fills `found` as it goes, so it may be cancelled at any moment. `quick` is a small reproducer."""
    bench = Bench(lab, examiner, target, cell, out, found, quick, say)
    case = replace(examiner.case, model=examiner.original.model)
    loads = await _attempt_each(bench, settings.loading(case, target))
    # When the path only uncovers the next fault, everything else is tried on top of it.
    moved = loads and loads[0].cell.status.failed and loads[0].cell.status is not cell.status
    base = loads[0].target if moved else target
    if blame:
        await _attempt_each(bench, settings.optimisation(base, blame))
    await _attempt_each(bench, settings.exact_kernels(case, base, cell))
    # The CPU takes the least time to try, and seldom fails where a GPU does.
    others = list(settings.providers(base))
    await _attempt_each(bench, (other for other in others if other.target.provider in ("cpu", "wasm")))
    await _attempt_each(bench, settings.bundles(base, cell))
    await Chains(bench, culprits).search(base, loads[0].cell if moved else cell)
    if not blame and (cell.cause is None or catalogue()[cell.cause].scope == "node"):
        await _attempt_each(bench, settings.optimisation(base, None))
    if not any(trial.cured for trial in loads):  # no install is worth it, then
        await try_releases(bench, base)
    if not found.worked:
        await _attempt_each(
            bench, (other for other in others if other.target.provider not in ("cpu", "wasm"))
        )


async def _attempt_each(bench: Bench, candidates: Iterable[Setting]) -> list[Trial]:
    trials = []
    for setting in candidates:
        target = await asyncio.to_thread(resolve, str(setting.target))
        if setting.kind in ("provider", "bundle") or await honours(target):
            trials.append(await bench.attempt(setting.kind, setting.summary, target, setting.notes))
    return trials
