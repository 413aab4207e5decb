"""Judges what a program got from one model against the reference. It is never taken for the truth."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

from ortmatrix.causes.identify import Evidence, attribute, matches
from ortmatrix.causes.messages import headline
from ortmatrix.commands.record.cases import ProgramModel
from ortmatrix.commands.redaction import quoted_texts
from ortmatrix.commands.run.describe import case_info
from ortmatrix.engine.cells import ERROR_LIMIT, make_cell
from ortmatrix.engine.lab import Lab
from ortmatrix.judge.verdict import Verdict
from ortmatrix.oracle.oracle import Oracle
from ortmatrix.oracle.reference import candidates
from ortmatrix.records.case import Case, DataSet, ModelFacts
from ortmatrix.records.errors import FaultError
from ortmatrix.records.job import Failure, Observation
from ortmatrix.records.recording import RecordedModel, RecordedRun, RecordedSession
from ortmatrix.records.results import CaseInfo, Cell
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target
from ortmatrix.records.trace import TracedRun, TracedSession
from ortmatrix.records.values import Lazy, Values

MOST_ERRORS = 3


@dataclass(frozen=True)
class AskedOracle(Oracle):
    """An oracle that judges only the outputs that the program asked for, and remembers each verdict."""

    verdicts: dict[int, Verdict] = field(default_factory=dict)

    async def verdict(self, index: int, data_set: DataSet, seen: Observation) -> Verdict:
        asked = _only_asked(data_set, seen.outputs(index) or {})
        self.verdicts[index] = await super().verdict(index, asked, seen)
        return self.verdicts[index]

    async def compare(
        self, index: int, data_set: DataSet, actual: Values, *, with_metrics: bool = True
    ) -> Verdict:
        return await super().compare(index, _only_asked(data_set, actual), actual, with_metrics=with_metrics)


def _only_asked(data_set: DataSet, actual: Values) -> DataSet:
    asked = {name: value for name, value in (data_set.outputs or {}).items() if name in actual}
    return replace(data_set, outputs=asked or data_set.outputs)


@dataclass
class Judgement:
    """What was found about one model."""

    cells: list[Cell] = field(default_factory=list)
    harmless: list[Cell] = field(default_factory=list)  # errors that show no disagreement with the reference
    doubts: list[str] = field(default_factory=list)  # what could not be judged, as sentences
    info: CaseInfo | None = None
    quoted: dict[str, str] = field(default_factory=dict)  # text inputs that errors quote, with a stand-in


class ModelJudge:
    """Judges one model's kept runs, its failed loads and its failed runs."""

    def __init__(
        self,
        lab: Lab,
        model: ProgramModel,
        entry: RecordedModel,
        indices: dict[TracedSession, int],
        death: str,
    ) -> None:
        self._lab, self._model, self._entry, self._indices, self._death = lab, model, entry, indices, death
        self._found = Judgement()

    async def judge(self) -> Judgement:
        """Set the status of each kept run, and return the cells."""
        await self._judge_loads()
        await self._judge_errors()
        for target in dict.fromkeys(session.target for session in self._entry.sessions):
            await self._judge_outputs(target)
        return self._found

    async def _judge_loads(self) -> None:
        sessions = self._model.sessions
        failed = {self._indices[s]: s for s in sessions if not s.loaded and (s.error or self._death)}
        for session in list(failed.values())[:MOST_ERRORS]:
            if session.error is None:
                self._found.cells.append(self._failed_cell(session, Status.CRASH, self._death, "Loading"))
                continue
            cell = self._failed_cell(session, session.status, session.error)
            # A program may try one provider and then go on with another.
            recovered = any(other.loaded for other in sessions)
            if cell.status is Status.LOAD_ERROR and (recovered or await self._reference_fails([], cell)):
                self._found.harmless.append(cell)
            else:
                self._found.cells.append(cell)

    async def _judge_errors(self) -> None:
        """Judge the runs that failed or never ended. A repeated error is judged once."""
        kept, judged = {run.number: run for run in self._entry.kept}, set[object]()
        for number, run in enumerate(self._model.runs):
            if run.ms is not None:
                continue
            if run.error is None and not self._death:
                self._doubt(kept.get(number), f"Its process ended during run {number}.")
                continue
            status = Status.CRASH if run.error is None else run.status
            text = self._death if run.error is None else run.error
            if number in kept:
                kept[number].status, kept[number].message = status, headline(text)
            if (key := (self._indices[run.session], text)) in judged or (
                len(judged) >= MOST_ERRORS and number not in kept
            ):
                continue
            judged.add(key)
            cell = self._failed_cell(run.session, status, text, self._model.run_name(number), run)
            inputs = None if run.unread_inputs else run.inputs()
            self._found.quoted |= quoted_texts([DataSet("", inputs or {})], [cell])
            agrees = status is Status.RUN_ERROR and (
                inputs is None or await self._reference_fails([inputs], cell)
            )
            (self._found.harmless if agrees else self._found.cells).append(cell)

    async def _reference_fails(self, feeds: list[Values], cell: Cell) -> bool:
        """Try the failed load or run on the reference, and note the outcome on the cell."""
        if not self._model.facts:
            cell.notes.append(self._model.unusable)
            return True
        try:
            reference = (await asyncio.to_thread(candidates))[0]
            failure = (await self._lab.run_on(reference, self._case(()), feeds)).first_failure
        except FaultError as error:
            failure = Failure(Status.FAULT, str(error))
        if failure and failure.status.no_result:
            cell.notes.append(f"The reference could not be asked: {failure.text}")
            return False
        step = "these inputs" if feeds else "this model"
        cell.notes.append(
            f"The reference {'refuses' if failure else 'accepts'} {step}{' too' * bool(failure)}."
        )
        return failure is not None

    async def _judge_outputs(self, target: str) -> None:
        model, sessions = self._model, self._entry.sessions
        answered = [r for r in model.runs if r.ms is not None and self._session(r.session).target == target]
        if not answered:
            return
        if not model.facts:
            self._add_plain(target, Status.FAULT, f"The model could not be recorded: {model.unusable}")
            return
        own = [r for r in self._entry.kept if sessions[r.session].target == target and r.ms is not None]
        if not (kept := [run for run in own if self._can_judge(run)]):
            self._add_plain(target, Status.UNJUDGED, own[0].message if own else "No run of it was kept.")
            return
        runs = [model.runs[run.number] for run in kept]
        case = self._case(
            Lazy(len(runs), lambda i: DataSet(self._model.run_name(kept[i].number), runs[i].inputs() or {}))
        )
        if all(run.judged and run.judged.status in (Status.PASS, Status.DRIFT) for run in answered):
            self._adopt_verdicts(target, case, answered, kept)
            return
        whole = await self._lab.oracle(case)
        oracle = AskedOracle(**{each.name: getattr(whole, each.name) for each in fields(Oracle) if each.init})
        seen = Observation(
            Lazy(len(runs), lambda index: runs[index].outputs() or {}),
            run_times=[run.ms or 0 for run in runs],
            log=runs[0].session.log,
            load_ms=runs[0].session.fields.get("ms", 0),
            details=self._session(runs[0].session).details,
        )
        self._found.cells.append((await make_cell(oracle, Target.parse(target), seen)).cell)
        self._found.info = case_info(case, whole, self._found.cells)
        self._found.doubts += [f"{doubt[0].upper()}{doubt[1:]}." for doubt in whole.doubts]
        for index, verdict in oracle.verdicts.items():
            kept[index].status, kept[index].message = verdict.status, verdict.message

    def _adopt_verdicts(
        self, target: str, case: Case, answered: list[TracedRun], kept: list[RecordedRun]
    ) -> None:
        """Take over the good verdicts that `exec` reached, since measuring a large model's noise is slow."""
        verdicts = [run.judged for run in answered if run.judged]
        worst = max(verdicts, key=lambda verdict: (verdict.status is Status.DRIFT, verdict.rel_l2 or 0))
        self._add_plain(target, worst.status, worst.message)
        self._found.cells[-1].rel_l2 = worst.rel_l2
        self._found.info = case_info(case, None).model_copy(update={"reference": worst.reference})
        for run in kept:
            if verdict := self._model.runs[run.number].judged:
                run.status, run.message = verdict.status, verdict.message

    def _can_judge(self, run: RecordedRun) -> bool:
        """Whether the hook saw all that decides the run's outputs. What it could not read becomes a doubt."""
        traced = self._model.runs[run.number]
        unread = (traced.unread_inputs or {}) | (traced.unread_outputs or {})
        doubt = traced.session.fields.get("doubt", "")
        if unread or doubt or not run.outputs:
            name, why = next(iter(unread.items()), ("its outputs", "the hook did not write them"))
            self._doubt(run, doubt or f"Could not read {name}: {why}.")
        return bool(run.outputs) and not (traced.unread_inputs or doubt)

    def _doubt(self, run: RecordedRun | None, message: str) -> None:
        if run:
            run.message = message
        if message not in self._found.doubts and len(self._found.doubts) < MOST_ERRORS:
            self._found.doubts.append(message)

    def _session(self, session: TracedSession) -> RecordedSession:
        return self._entry.sessions[self._indices[session]]

    def _case(self, data_sets: Sequence[DataSet]) -> Case:
        assert self._model.file and self._model.facts
        return Case(self._entry.case, self._model.file, self._model.facts, data_sets)

    def _add_plain(self, target: str, status: Status, message: str) -> None:
        self._found.cells.append(self._cell(target, status, message))

    def _cell(self, target: str, status: Status, message: str) -> Cell:
        return Cell(
            case=self._entry.case,
            target=target,
            status=status,
            expected=status.good,
            message=message,
            cause=None,
            placement=None,
        )

    def _failed_cell(
        self, session: TracedSession, status: Status, text: str, step: str = "", run: TracedRun | None = None
    ) -> Cell:
        """Make the cell of an error or a crash, with its cause."""
        described = self._session(session)
        cell = self._cell(described.target, status, f"{step}: " * bool(step) + headline(text))
        cell.error, cell.data_set = text[:ERROR_LIMIT], step if run else ""
        target = Target.parse(described.target)
        evidence = Evidence(
            status,
            target.with_option("load", "buffer") if described.load == "buffer" else target,
            self._model.facts or ModelFacts(),
            text,
            session.log,
            details=described.details,
            inputs=run.inputs() if run else None,
            model=self._model.file if self._model.facts else None,
        )
        attribute(cell, matches(evidence))
        return cell
