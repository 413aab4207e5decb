"""Collects a run's cells as they finish, and assembles them into `Results`."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from ortmatrix.causes.catalogue import catalogue
from ortmatrix.commands.redaction import sample_aliases
from ortmatrix.commands.run.describe import case_info, target_info
from ortmatrix.commands.run.dissent import Dissent
from ortmatrix.commands.run.not_run import note_what_was_not_run
from ortmatrix.commands.run.plan import Request, RunPlan
from ortmatrix.commands.run.reuse import EarlierRun, Fingerprints, Journal
from ortmatrix.engine.cells import Checked
from ortmatrix.engine.lab import Progress
from ortmatrix.inputs.thumbnails import thumbnails
from ortmatrix.oracle.oracle import Oracle
from ortmatrix.records.case import Case
from ortmatrix.records.results import CaseInfo, Cell, Problem, Results
from ortmatrix.records.status import Status
from ortmatrix.runtimes.places.machine import describe_machine
from ortmatrix.version import __version__


class Collector:
    """Holds all that a run has found so far. It can give results at any moment, as an interrupt needs."""

    def __init__(
        self,
        request: Request,
        plan: RunPlan,
        earlier: EarlierRun,
        journal: Journal | None,
        progress: Progress,
    ) -> None:
        self._request, self._plan, self._earlier = request, plan, earlier
        self._journal, self._progress = journal, progress
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self.fingerprints = Fingerprints()
        self.cells: dict[str, list[Cell]] = defaultdict(list)  # by case, as are the next five
        self.oracles: dict[str, Oracle] = {}
        self._dissent: dict[str, Dissent] = defaultdict(Dissent)
        self._notes: dict[str, list[str]] = {}
        self._aliases: dict[str, dict[str, str]] = {}
        self._ran_somewhere: set[str] = set()
        self._details: dict[str, dict[str, str]] = {}  # what each target's worker reported about itself

    def add(self, cells: Sequence[Cell], *, to_journal: bool = True) -> None:
        """Take finished cells: mark the expected failures, and write the cells to the journal."""
        for cell in cells:
            self._request.expectations.apply(cell)
            self.cells[cell.case].append(cell)
        if self._journal and to_journal:
            self._journal.add(cells)
        for cell in cells:
            self._progress.finished(cell)

    def add_checked(self, checked: Checked) -> None:
        """Take a cell that the engine has just run."""
        cell, name = checked.cell, checked.cell.case
        self.oracles[name] = checked.oracle
        self._dissent[name].add(checked)
        if checked.seen.details:
            self._details[str(checked.target)] = checked.seen.details
        if checked.seen.run_times:
            self._ran_somewhere.add(name)
        if checked.oracle.is_final:  # a cell with no fingerprint is never reused
            cell.fingerprint = self.fingerprints.of_cell(self._plan.cases[name], checked.target)
        self.add([cell])

    async def note_dissent(self) -> None:
        """Add a note to each case whose targets agree with each other against the expected outputs."""
        self._notes = {name: await dissent.notes() for name, dissent in self._dissent.items()}

    def earlier_info(self, name: str) -> CaseInfo | None:
        """Return the earlier run's description of a case, if the case has not changed since."""
        found = self._earlier.case(name, self.fingerprints.of_case(name))
        return found if found and found.embeds_samples == self._plan.cases[name].embed_samples else None

    def with_sample_names(self, cell: Cell) -> Cell:
        """Give a reused cell the names of its samples again, by which they are chosen for the kept case."""
        names = {alias: name for name, alias in self._aliases_of(self._plan.cases[cell.case]).items()}
        if not names:
            return cell
        worst = [
            w.model_copy(update={"data_set": names.get(w.data_set, w.data_set)}) for w in cell.worst_samples
        ]
        if name := names.get(cell.data_set):
            cell.message = cell.message.replace(f"{cell.data_set}: ", f"{name}: ", 1)
        return cell.model_copy(update={"data_set": name or cell.data_set, "worst_samples": worst})

    def _aliases_of(self, case: Case) -> dict[str, str]:
        if case.name not in self._aliases:
            self._aliases[case.name] = {} if case.embed_samples else sample_aliases(case.data_sets)
        return self._aliases[case.name]

    def results(self, *, complete: bool) -> Results:
        plan = self._plan
        columns = {str(target): column for column, target in enumerate(plan.targets)}
        cells = [
            cell for name in plan.cases for cell in sorted(self.cells[name], key=lambda c: columns[c.target])
        ]
        reused = {cell.target for cell in cells if cell.reused}
        details = {
            info.target: info.details for info in self._earlier.results.targets if info.target in reused
        }
        details.update(self._details)
        causes = {cell.cause for cell in cells if cell.cause}
        causes.update(suspect.cause for cell in cells for suspect in cell.suspects)
        results = Results(
            format=1,
            cells=cells,
            ortmatrix=__version__,
            started=self._started.isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._clock, 1),
            complete=complete,
            machine=describe_machine(),
            browser=next((own["browser"] for own in details.values() if "browser" in own), ""),
            shard=plan.shard,
            targets=[target_info(t, plan.columns, details.get(str(t), {})) for t in plan.targets],
            cases=[self._case_info(case) for case in plan.cases.values()],
            causes={name: catalogue()[name].info() for name in sorted(causes) if name in catalogue()},
            problems=[*self._request.problems, *self._problems_with_inputs()],
            notes=list(self._request.notes),
            checks=list(self._request.checks),
        )
        note_what_was_not_run(results)
        return results

    def _case_info(self, case: Case) -> CaseInfo:
        if oracle := self.oracles.get(case.name):
            info = case_info(case, oracle, self.cells[case.name], self._aliases_of(case))
            worst = {sample.data_set for cell in self.cells[case.name] for sample in cell.worst_samples}
            info.thumbnails = thumbnails(oracle.data_sets, worst if case.embed_samples else ())
        elif earlier := self.earlier_info(case.name):
            own = {"arguments": list(case.arguments), "kept": "", "aliases": self._aliases_of(case)}
            info = earlier.model_copy(update=own)
        else:
            info = case_info(case, None, (), self._aliases_of(case))
        info.digest = self.fingerprints.of_case(case.name)
        info.notes = [*info.notes, *self._notes.get(case.name, ())]
        return info

    def _problems_with_inputs(self) -> list[Problem]:
        """List the cases whose generated inputs ran nowhere, and those whose baseline could not be run."""
        died = (Status.CRASH, Status.TIMEOUT)  # bad inputs never excuse these
        return [
            Problem(case=name, message=oracle.inputs_in_doubt)
            for name, oracle in self.oracles.items()
            if oracle.inputs_in_doubt
            and name not in self._ran_somewhere
            and not any(cell.status in died for cell in self.cells[name])
        ] + [
            Problem(case=name, message=oracle.baseline.trouble)
            for name, oracle in self.oracles.items()
            if oracle.baseline and oracle.baseline.trouble
        ]
