"""Takes unchanged cells from an earlier run, and keeps the journal from which a killed run can resume.

A cell is reused when its case, its target, the place where it runs, the reference and ortmatrix's version are
all unchanged. A visitor's cells never are, since two iPhones report the same name.

Ctrl-C and SIGTERM write the finished cells as incomplete results. SIGKILL leaves them in the journal.
`--reuse` continues from either.
"""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from ortmatrix.commands.run.plan import RunPlan
from ortmatrix.oracle.digest import case_digest
from ortmatrix.records.case import Case
from ortmatrix.records.errors import FaultError, cannot_write
from ortmatrix.records.results import RESULTS_FILE, CaseInfo, Cell, Results, read_results
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target
from ortmatrix.runtimes.places.machine import processor
from ortmatrix.runtimes.table import runtime_named
from ortmatrix.version import __version__

JOURNAL_FILE = ".ortmatrix-journal.jsonl"
# These statuses depend on the machine's state at the time more than on the model.
_NEVER_REUSED = (Status.FAULT, Status.TIMEOUT, Status.UNAVAILABLE)


class Fingerprints:
    """Hashes of all that decides each cell's result. A cell is reused only if its hash is unchanged."""

    def __init__(self) -> None:
        self._cases: dict[str, str] = {}
        self._targets: dict[Target, str] = {}

    def compute(self, plan: RunPlan, known: Mapping[str, str]) -> None:
        """Hash each case whose digest is not `known`, and ask each browser for its version.

        This is slow, so call it in a thread.
        """
        self._cases = {name: known.get(name) or case_digest(case) for name, case in plan.cases.items()}
        self._targets = {target: _describe(target) for target in plan.targets}

    def of_case(self, name: str) -> str:
        return self._cases.get(name, "")

    def of_cell(self, case: Case, target: Target) -> str:
        """Return the cell's hash, or "" if its model or its browser could not be identified."""
        of_case, of_target = self._cases[case.name], self._targets[target]
        judged_on = "" if case.exact else processor()  # the reference runs here, wherever the target does
        shown = " with samples" * case.embed_samples  # a stored cell has lost them otherwise
        words = f"{of_case} {judged_on} {of_target}{shown}".encode(errors="replace")
        return hashlib.sha256(words).hexdigest()[:20] if of_case and of_target else ""


def _describe(target: Target) -> str:
    """Describe a target and the place where it runs. Returns "" if its browser or toolchain is missing."""
    runtime = runtime_named(target.runtime)
    own = processor() if runtime.uses_this_processor(target) else ""
    try:
        return f"{__version__} {own} {target} {runtime.environment(target)}"
    except FaultError:
        return ""


class EarlierRun:
    """The run that `--reuse` names, whether it finished or was killed. With no folder, it has no cells."""

    def __init__(self, folder: Path | None) -> None:
        journal = folder / JOURNAL_FILE if folder and (folder / JOURNAL_FILE).is_file() else None
        if folder is None or (journal and not (folder / RESULTS_FILE).exists()):
            self.results = Results.model_construct(format=1, cells=[])
        else:
            self.results = read_results(folder)
        self._cases = {info.name: info for info in self.results.cases}
        cells = list(self.results.cells)
        for line in journal.read_bytes().splitlines() if journal else ():
            with contextlib.suppress(ValidationError):  # the last line may be cut off
                cells.append(Cell.model_validate_json(line))
        self._cells = {
            (cell.case, cell.fingerprint): cell for cell in cells if cell.status not in _NEVER_REUSED
        }

    def case(self, name: str, digest: str) -> CaseInfo | None:
        """Return the case's description if it has this digest and was judged."""
        found = self._cases.get(name)
        return found if found and found.digest == digest and found.reference else None

    def cell(self, case: str, fingerprint: str) -> Cell | None:
        """Remove the cell with this fingerprint and return it, marked as reused. Returns None if absent."""
        found = self._cells.pop((case, fingerprint), None) if fingerprint else None
        if found:
            found.reused, found.cost = True, None
        return found


class Journal:
    """Appends each finished cell to a file in the run's folder, where it survives SIGKILL."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL_FILE
        try:
            self._file = self._path.open("ab", buffering=0)
        except OSError as error:
            raise cannot_write(folder, error) from None

    def add(self, cells: Iterable[Cell]) -> None:
        # Each line break comes first, to end any line that a killed run left cut off.
        lines = "".join(f"\n{cell.model_dump_json(exclude_defaults=True)}" for cell in cells)
        unwritten = memoryview(lines.encode())
        try:
            while unwritten:  # on a disk that is filling up, a write may take only a part
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise cannot_write(self._path, error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def remove(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)
