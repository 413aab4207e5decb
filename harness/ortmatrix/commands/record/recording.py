"""The steps that turn the traces of any hook into a judged recording."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from ortmatrix.commands.out_folder import check_folder, replacing
from ortmatrix.commands.record.cases import CaseWriter, ProgramModel, program_models
from ortmatrix.commands.record.choose import choose_runs, left_out
from ortmatrix.commands.record.judging import Judgement, ModelJudge
from ortmatrix.commands.record.sessions import fold_sessions, session_notes
from ortmatrix.engine.lab import Lab
from ortmatrix.inputs.recordings import is_recording, read_recording
from ortmatrix.records.defaults import DEFAULT_KEEP
from ortmatrix.records.errors import UsageError, cannot_write
from ortmatrix.records.recording import (
    RECORDING_FILE,
    RecordedModel,
    RecordedRun,
    Recording,
    Remark,
)
from ortmatrix.records.results import RESULTS_FILE, CaseInfo, Cell, Results, targets_of
from ortmatrix.records.status import Status
from ortmatrix.records.trace import TracedRun, TracedSession, read_traces
from ortmatrix.runtimes.places.machine import describe_machine
from ortmatrix.version import __version__

DEFAULT_FOLDER = Path("reports/recording")
LONGEST_MESSAGE = 600  # of a runtime's error in a problem; results.json has all of it
_TRACES_PREFIX = ".ortmatrix-traces-"
_WORST_FIRST = (
    *(Status.CRASH, Status.TIMEOUT, Status.LOAD_ERROR, Status.RUN_ERROR, Status.MISMATCH),
    *(Status.FAULT, Status.UNAVAILABLE, Status.UNJUDGED, Status.DRIFT, Status.PASS),
)


def prepare_folder(out: Path) -> None:
    """Raise UsageError unless a recording can be written there. Call it before the program starts."""
    check_folder(out)
    if is_recording(out):
        try:
            read_recording(out)
        except UsageError:
            raise UsageError(
                f"{out / RECORDING_FILE} was not written by this ortmatrix, and would be replaced. "
                "Name another --out."
            ) from None
    elif (out / RESULTS_FILE).exists():
        raise UsageError(f"{out} holds the results of `ortmatrix run`. Name another --out.")
    with contextlib.suppress(_AbandonedError), replacing(out / "cases") as draft:
        if draft.home != out / "cases":
            raise UsageError(f"{out / 'cases'} holds files that no recording wrote. Name another --out.")
        raise _AbandonedError


class _AbandonedError(Exception):
    """Leaves a draft folder without putting it in place."""


@contextlib.contextmanager
def trace_folder(out: Path) -> Iterator[Path]:
    """Make a private folder for the hooks, on the recording's disk, and remove it afterwards."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=_TRACES_PREFIX, dir=out)).absolute()
    except OSError as error:
        raise cannot_write(out, error) from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_stale_traces(out: Path) -> None:
    """Remove what a killed `record` left. Call it only while the folder is locked."""
    for folder in out.glob(f"{_TRACES_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)


async def make_recording(
    lab: Lab,
    traces: Path,
    out: Path,
    *,
    keep: int = DEFAULT_KEEP,
    program_status: int = 0,
    death: str = "",
    errors_are_problems: bool = False,
) -> Recording:
    """Write the cases into `out`, and judge them. `views.recording.write_recording` stores the result.

    `death` says how the program crashed, if it did. An error that shows no disagreement with the reference,
    such as a wrong input, is a note if the program still succeeded, unless `errors_are_problems`.
    """
    started = datetime.now(UTC)
    trace = await asyncio.to_thread(read_traces, traces)
    order = {run: number for number, run in enumerate(trace.runs)}
    recording = Recording(
        format=1, models=[], faults=trace.faults, program_status=program_status, ortmatrix=__version__
    )
    results = Results(format=1, cells=[], ortmatrix=__version__, machine=describe_machine())
    infos: dict[str, CaseInfo] = {}
    for session in trace.sessions:
        session.log = session.log or trace.log
    with replacing(out / "cases") as draft:
        writer = CaseWriter(draft.folder, traces)
        for model in await asyncio.to_thread(program_models, trace):
            entry, indices = await asyncio.to_thread(_store, writer, model, draft.home.name, keep, order)
            found = await ModelJudge(lab, model, entry, indices, death).judge()
            _conclude(entry, found, recording, errors_are_problems or program_status != 0)
            recording.notes += session_notes(entry, model.sessions, model.runs)
            recording.models.append(entry)
            results.cells += _one_for_each_target(found)
            infos.setdefault(entry.case, found.info or CaseInfo(name=entry.case)).aliases |= found.quoted
    results.cases = list(infos.values())
    for info in results.cases:
        info.kept, info.arguments = info.name, [str(out / info.name)]
    results.targets = targets_of(results)
    results.started = started.isoformat(timespec="seconds")
    results.seconds = round((datetime.now(UTC) - started).total_seconds(), 1)
    results.complete = not trace.faults
    recording.results = results
    return recording


def _store(
    writer: CaseWriter, model: ProgramModel, parent: str, keep: int, order: dict[TracedRun, int]
) -> tuple[RecordedModel, dict[TracedSession, int]]:
    """Write one model's case. Returns its entry, not yet judged, and the index there of each session."""
    sessions, indices = fold_sessions(model.sessions, model.runs)
    numbers = choose_runs(model.runs, [indices[run.session] for run in model.runs], keep)
    kept = [
        RecordedRun(
            number=number,
            order=order[run],
            session=indices[run.session],
            folder="",
            ms=None if run.ms is None else round(run.ms, 3),
            shapes={name: list(dims) for name, dims in run.shapes},
        )
        for number, run in ((number, model.runs[number]) for number in numbers)
    ]
    writer.write_model(model)
    writer.write_runs(model, kept)
    case = f"{parent}/{model.name}"
    for run in kept:
        run.folder = f"{case}/{run.folder}"
    entry = RecordedModel(
        case=case,
        runs=len(model.runs),
        status=Status.UNJUDGED,
        runtime=max(sessions, key=lambda session: session.runs).runtime,
        name=model.name,
        file=f"{case}/{model.file.name}" if model.file else "",
        digest=model.digest,
        size=model.facts.size if model.facts else 0,
        answered=sum(run.ms is not None for run in model.runs),
        run_ms=round(sum(run.ms or 0 for run in model.runs), 2),
        shapes=len({run.shapes for run in model.runs}),
        left_out=left_out(model.runs, numbers),
        sessions=sessions,
        kept=kept,
    )
    return entry, indices


def _conclude(entry: RecordedModel, found: Judgement, recording: Recording, errors_count: bool) -> None:
    """Give the model the status of its worst cell, and add its problems and notes to the recording."""
    if deciding := found.cells + (found.harmless if errors_count or not found.cells else []):
        worst = _worst(deciding)
        entry.status, entry.message, entry.cause = worst.status, worst.message, worst.cause
        entry.runtime = next(s.runtime for s in entry.sessions if s.target == worst.target)
    else:
        entry.message = "No run of it ended." if entry.runs else "It was loaded and never run."
    entry.disagrees = any(cell.status.failed for cell in found.cells)
    entry.rel_l2 = max((cell.rel_l2 for cell in found.cells if cell.rel_l2 is not None), default=None)
    entry.reference = found.info.reference if found.info else ""
    recording.problems += [_remark(entry, cell) for cell in found.cells if cell.status.failed]
    found.cells = deciding
    harmless = recording.problems if errors_count else recording.notes
    harmless += [_remark(entry, cell) for cell in found.harmless]
    doubts = [doubt for doubt in found.doubts if doubt != entry.message]
    recording.notes += [Remark(cause=None, message=f"{entry.name}: {doubt}") for doubt in doubts]


def _remark(entry: RecordedModel, cell: Cell) -> Remark:
    message = " ".join([cell.message[:LONGEST_MESSAGE].rstrip(". ") + ".", *cell.notes])
    return Remark(cause=cell.cause, message=f"{entry.name} on {cell.target}: {message}")


def _worst(cells: Sequence[Cell]) -> Cell:
    return min(cells, key=lambda cell: _WORST_FIRST.index(cell.status))


def _one_for_each_target(found: Judgement) -> list[Cell]:
    targets = dict.fromkeys(cell.target for cell in found.cells)
    return [_worst([cell for cell in found.cells if cell.target == target]) for target in targets]
