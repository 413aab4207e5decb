"""What a worker is asked to do, and what it saw."""

from dataclasses import dataclass, field
from pathlib import Path

from ortmatrix._records.facts import Facts
from ortmatrix._records.results import Fallback
from ortmatrix._records.status import Status
from ortmatrix._records.target import Target
from ortmatrix._records.values import Values


@dataclass(frozen=True, slots=True)
class Job:
    """Load one model once, and run each set of inputs through that session."""

    target: Target
    model: Path
    facts: Facts
    feeds: tuple[Values, ...]
    timeout: float  # seconds, for the load and for each run


@dataclass(frozen=True, slots=True)
class Failure:
    status: Status
    text: str


@dataclass(slots=True)
class Observation:
    """`runs` follows the job's feeds. It stops short when `failure` ended the job."""

    runs: list[Values | Failure] = field(default_factory=list)
    failure: Failure | None = None
    log: str = ""
    placement: dict[str, int] | None = None
    fallbacks: list[Fallback] = field(default_factory=list)
    load_ms: float | None = None  # None when it did not load
    run_ms: float | None = None
    details: dict[str, str] = field(default_factory=dict)  # the worker's own
    fresh: bool = False  # nothing ran in the worker before
    spoils_worker: bool = False  # the runtime's state cannot be trusted any more

    def outcome(self, index: int) -> Values | Failure:
        if index < len(self.runs):
            return self.runs[index]
        return self.failure or Failure(Status.FAULT, "The worker returned fewer runs than it was asked for.")

    @property
    def first_failure(self) -> Failure | None:
        return next((run for run in self.runs if isinstance(run, Failure)), self.failure)
