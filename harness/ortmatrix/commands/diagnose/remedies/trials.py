"""The state of one search for remedies: what has been tried, and what came of it.

A diagnosis claims only what the user's whole model showed, on all its data sets in order, in a fresh worker.
A small reproducer is quicker to run, but its results only decide what is tried next.
"""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from ortmatrix.commands.diagnose.remedies.saving import RemedyWriter
from ortmatrix.engine.cells import Checked
from ortmatrix.engine.interventions import RewrittenModel, Trial
from ortmatrix.engine.lab import Lab
from ortmatrix.oracle.oracle import Oracle
from ortmatrix.records.diagnosis import Diagnosis, Experiment, Remedies, Unhelpful
from ortmatrix.records.intervention import Intervention, Kind, RewriteStep
from ortmatrix.records.target import Target
from ortmatrix.runtimes.pool import worker_key

QUICK_MODEL = 100, 2**20
"""The nodes and size up to which a remedy in another build is tried at once on the whole model."""


class RemedySearch:
    """Tries interventions on one failing cell through `Lab.attempt`, each only once, and records them."""

    def __init__(self, lab: Lab, failing: Checked, out: Path, say: Callable[[str], None]) -> None:
        self.lab, self.oracle, self.say = lab, failing.oracle, say
        self.failing, self.out = failing, out
        self.cause = failing.cell.cause  # the diagnosis replaces this when it finds a better one
        self.reproducer: Oracle | None = None
        self.found = Remedies()
        self._writer = RemedyWriter(out)
        first = Trial(failing.oracle, Intervention.experiment(failing.target), failing)
        self._trials: dict[tuple[Target, tuple[RewriteStep, ...]], Trial] = {(failing.target, ()): first}
        self._screened: dict[tuple[Target, Path], Trial] = {}
        self._postponed: list[Intervention] = []
        self._earlier_changes = ""

    @property
    def target(self) -> Target:
        return self.failing.target

    def after(self, trial: Trial) -> Self:
        """Return a search for the fault that this trial uncovered. It shares the records of this one."""
        deeper = copy.copy(self)
        deeper.failing, deeper.cause, deeper.reproducer = trial.checked, trial.cell.cause, None
        deeper._earlier_changes = in_turn(self._earlier_changes, trial.intervention.summary)
        deeper._postponed = []
        return deeper

    async def prove(self, intervention: Intervention) -> Trial:
        """Try the intervention on the whole model, in a fresh worker."""
        if (key := (intervention.target, intervention.rewrites)) not in self._trials:
            self._trials[key] = await self.lab.attempt(self.oracle, intervention)
        return replace(self._trials[key], intervention=intervention)

    async def passes_on(self, target: Target) -> bool:
        """Tell whether the whole, unchanged model passes on another target."""
        return (await self.prove(Intervention.experiment(target))).cured

    async def prove_model(self, model: RewrittenModel, intervention: Intervention) -> Trial:
        """Try a model that the caller has built to replace the user's."""
        return replace(
            await self.lab.attempt(model.oracle, intervention), original=self.oracle, rewritten=model
        )

    async def try_reproducer(self, reproducer: Oracle, intervention: Intervention) -> Trial:
        if (key := (intervention.target, reproducer.model)) not in self._screened:
            self._screened[key] = await self.lab.attempt(reproducer, intervention, fresh=False)
        return replace(self._screened[key], intervention=intervention)

    async def screen(self, intervention: Intervention) -> Trial | None:
        """Try the intervention on the reproducer. Returns None if the whole model should be tried instead."""
        facts, (nodes, size) = self.oracle.facts, QUICK_MODEL
        # Starting another build takes longer than a small model's run, and its proof needs a second start.
        starts_worker = worker_key(intervention.target) != worker_key(self.target)
        if self.reproducer is None or (starts_worker and facts.nodes <= nodes and facts.size <= size):
            return None
        if (intervention.target, intervention.rewrites) in self._trials:
            return None
        trial = await self.try_reproducer(self.reproducer, intervention)
        return trial if trial.cured or trial.cell.status is self.failing.cell.status else None

    async def try_remedy(self, intervention: Intervention) -> Trial | None:
        """Screen, prove and record an intervention. Returns None if it was postponed."""
        self.say(f"trying a remedy: {intervention.summary}")
        trial = await self.screen(intervention)
        if trial is None or trial.cured:
            trial = await self.prove(intervention)
        await self.record(trial)
        await self.leave(intervention.target)
        return trial if trial.original is self.oracle else None

    async def try_postponed(self) -> None:
        """Try on the whole model what did not cure the reproducer."""
        while self._postponed:
            intervention = self._postponed.pop(0)
            self.say(f"trying on the whole model: {intervention.summary}")
            await self.record(await self.prove(intervention))
            await self.leave(intervention.target)

    async def leave(self, target: Target) -> None:
        """End the target's worker, unless the failing target needs it too."""
        if worker_key(target) != worker_key(self.target):
            await self.lab.release(target)

    async def record(self, trial: Trial, notes: Sequence[str] = ()) -> None:
        """List the trial as a remedy or as no help. A trial of the reproducer is postponed instead."""
        change, cell = trial.intervention, trial.cell
        assert change.kind is not None
        if trial.original is not self.oracle:
            self._postponed.append(change)
            return
        rewrites = trial.rewritten.summaries if trial.rewritten else ()
        summary = in_turn(self._earlier_changes, *rewrites, change.summary)
        if any(
            (entry.summary, entry.target) == (summary, str(trial.target)) for entry in self.found.did_not_help
        ):
            return
        if trial.cured:
            # Saving may copy gigabytes, so it must not block the deadline that cancels the search.
            remedy = await asyncio.to_thread(self._writer.write, self.failing, trial, summary, notes)
            self.found.worked.append(remedy)
            self.found.worked.sort(key=lambda remedy: get_args(Kind).index(remedy.kind))
        elif cell.status.no_result:
            self.found.notes.append(f"Could not try {trial.target}: {cell.message}")
        else:
            self.found.did_not_help.append(
                Unhelpful(
                    summary=summary,
                    target=str(trial.target),
                    kind=change.kind,
                    status=cell.status,
                    message=cell.message,
                )
            )

    def withdraw(self, kind: Kind, target: Target) -> None:
        """Drop a remedy, and its files, when a better one of its kind is about to be recorded."""
        for remedy in [r for r in self.found.worked if (r.kind, r.target) == (kind, str(target))]:
            self.found.worked.remove(remedy)
            self._writer.delete(remedy)

    def experiments(self) -> list[Trial]:
        """List the trials of the whole, unchanged model that gave a result."""
        unchanged = (trial for trial in self._trials.values() if not trial.rewritten)
        return [trial for trial in unchanged if not trial.cell.status.no_result]

    def write_into(self, diagnosis: Diagnosis) -> None:
        diagnosis.remedies, diagnosis.did_not_help = self.found.worked, self.found.did_not_help
        diagnosis.notes += dict.fromkeys(self.found.notes)
        diagnosis.experiments = [
            Experiment(target=str(trial.target), status=trial.cell.status, passed=trial.cured)
            for trial in self.experiments()
        ]


def in_turn(*summaries: str) -> str:
    """Join the summaries of changes that are made one after another. Empty ones are left out."""
    first, *others = filter(None, summaries)
    return ", then ".join([first, *(text[0].lower() + text[1:] for text in others)])
