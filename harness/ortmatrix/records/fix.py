"""The records of `fix.json`. Paths are relative to its folder."""

from pydantic import ConfigDict, Field

from ortmatrix.records.intervention import Kind
from ortmatrix.records.results import CaseInfo, Problem, Record
from ortmatrix.records.shrinking import Shrinking
from ortmatrix.records.status import Status

FIX_FILE = "fix.json"
FIX_PAGE = "fix.html"  # the page's name when another command's index.html is in the same folder


class ModelChange(Record):
    """One rewrite that the written model has."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    rewrite: str
    nodes: list[str] = []
    """The nodes that it changed. Empty for a change to the file as a whole."""
    needed_by: list[str] = Field(default=[], serialization_alias="for", validation_alias="for")
    """The targets that fail without it. The file calls this field `for`."""
    summary: str = ""
    notes: list[str] = []
    added_bytes: int | None = None
    """What it adds to the size of the model and its data. Negative if it saves room."""
    added_ms: float | None = None
    """What it adds to one run on `timed_on`. Null if the model did not run there before or after it."""


class Workaround(Record):
    """A session option, bundle, provider or release with which a target passes."""

    summary: str
    target: str
    """The target on which it passed, in a fresh worker."""
    kind: Kind
    notes: list[str] = []


class TargetOutcome(Record):
    """How a model does on one target, before and after its changes."""

    target: str
    before: Status
    after: Status
    good: bool
    """It ran every data set, and its values were judged and found right."""
    cause: str | None = None
    """Of the failure that remains, or else of the one that was cured."""
    message: str = ""
    """Why it is not good."""
    rel_l2: float | None = None
    required: bool = True
    """False for a built-in preset's target."""
    tried: list[str] = []
    """The rewrites that did not cure it, or that broke another target."""
    workarounds: list[Workaround] = []


class ModelFix(Record):
    """What `fix` did for one model."""

    case: CaseInfo
    """The original."""
    model: str | None = None
    """The written model. Null if it would be good on no more targets than the original, and not on all."""
    changes: list[ModelChange] = []
    targets: list[TargetOutcome] = []
    size: int = 0
    """The bytes of the result, external data included."""
    unseen: int = 0
    """How many of the data sets in the last check the search had not used."""
    judged: int = 0
    """How many data sets the last check ran on each target."""
    shrinking: Shrinking | None = None
    """With `--shrink`: each format that was tried, and the accuracy on the held-out samples."""
    timed_on: str = ""
    ms_before: float | None = None
    ms_after: float | None = None
    notes: list[str] = []

    @property
    def unfixed(self) -> list[str]:
        return [outcome.target for outcome in self.targets if not outcome.good]


class Fix(Record):
    """The whole of `fix.json`."""

    format: int = 1
    model: str | None = None
    """The written model. Null if there is none, or if there are several."""
    changes: list[ModelChange] = []
    """Those of all models."""
    unfixed: list[str] = []
    """The targets on which some model is not good."""
    models: list[ModelFix] = []
    problems: list[Problem] = []
    """The models that could not be used."""
    written: dict[str, str] = {}
    """The SHA-256 of each file that `fix` wrote here. It replaces no other file."""
    complete: bool = True
    """False if the command was stopped before its last model."""
    seconds: float = 0
    ortmatrix: str = ""

    @property
    def exit_status(self) -> int:
        outcomes = [outcome for model in self.models for outcome in model.targets]
        if self.problems:
            return 2
        if any(o.after is Status.FAULT or (o.after is Status.UNAVAILABLE and o.required) for o in outcomes):
            return 3
        return int(bool(self.unfixed))
