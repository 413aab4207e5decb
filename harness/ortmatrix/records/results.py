"""The records of `results.json`, and how it is read and written. Run as a module, it prints their schema.

Fields may be added within a format, so a reader keeps those that it does not know. A field at its default is
left out. A file that is cut off, is not ortmatrix's, or has a later `format` is refused with exit status 2.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from ortmatrix.records.checks import Check, CheckKind, CheckOutcome, Obstacle, exit_status
from ortmatrix.records.errors import UsageError
from ortmatrix.records.files import validated
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target
from ortmatrix.records.text import listed

FORMAT = 1
RESULTS_FILE = "results.json"


def _show_empty_defaults(schema: dict[str, Any], record: type[BaseModel]) -> None:
    """Give the JSON schema the defaults that come from a factory, which pydantic leaves out."""
    for name, field in record.model_fields.items():
        if field.default_factory and name in schema["properties"]:
            schema["properties"][name]["default"] = field.get_default(call_default_factory=True)


class Record(BaseModel):
    """The base class of stored records. Fields at their default are not written, to keep files small."""

    # Unknown fields are kept, so that a file from a later release survives `merge` and `report`.
    # Docstrings are read from the source, which is too slow for every start.
    model_config = ConfigDict(
        extra="allow",
        defer_build=True,
        use_attribute_docstrings=__name__ == "__main__",
        json_schema_extra=_show_empty_defaults,
    )


class WorstElement(Record):
    """The element that is furthest off. Its values are text, so JSON keeps int64, NaN and infinities."""

    index: list[int]
    actual: str
    expected: str


class ErrorPicture(Record):
    """Where the error of an output lies, small enough to draw."""

    histogram: dict[str, int] = {}
    """Elements by the size of their absolute error, in order: `0`, `<1e-6`, ..., `NaN/inf`."""
    heat_map: list[list[float]] = []
    """The largest error in each block, as a share of the largest overall. Columns span the last axis."""
    expected_wave: list[tuple[float, float]] = []
    """For a waveform: the lowest and highest sample in each stretch."""
    actual_wave: list[tuple[float, float]] = []


class OutputReport(Record):
    """How one output of one data set compares with what was expected."""

    name: str
    status: Status
    message: str = ""
    actual: str = ""
    """Its dtype and shape, such as `float32[1, 8]`."""
    expected: str = ""
    wrong: int = 0
    """Elements outside tolerance."""
    total: int = 0
    all_zero: bool = False
    """It holds only zeros, where others were expected."""
    worst: WorstElement | None = None
    atol: float | None = None
    rtol: float | None = None
    passing_atol: float | None = None
    """The atol that would have passed, with `rtol` unchanged. Given only for a near miss."""
    samples: int = 0
    """When above 1: the data sets that the metrics from here to `metrics` cover, all together."""
    max_abs: float | None = None
    rel_l2: float | None = None
    cosine: float | None = None
    top1: float | None = None
    """For logits: the share of rows whose best class is the same."""
    top5: float | None = None
    """For logits: the share of each row's five best classes that are the same."""
    snr_db: float | None = None
    """The signal-to-noise ratio in dB, for a waveform."""
    metrics: dict[str, float] = {}
    """The metrics that have no field of their own above, by name."""
    noise_rel_l2: float | None = None
    """The model's own measured noise, where it was measured."""
    could_hide: float | None = None
    """For `drift`: the relative L2 error up to which a fault that looks like noise would pass too."""
    picture: ErrorPicture | None = None


class Departure(Record):
    """The first step of a loop at which another token is chosen."""

    step: int
    data_set: str
    token: int
    expected: int
    margin: float | None = None
    """By how much the reference's logits prefer its own token."""
    near_tie: bool
    """That step's outputs were good, so rounding explains the choice."""


class Agreement(Record):
    """One output against the baseline's, over all data sets. Each metric that suits it is a field."""

    samples: int
    changed: int = 0
    """Samples in which it differs from the baseline's at all."""
    top1: float | None = None
    """For logits, the share of rows whose best class is the same. For labels, the share that are equal."""
    top5: float | None = None
    class_axes: list[int] = []
    """The axis along which `top1` was taken. With two candidates, it is the lower of their two values."""
    at_best: dict[str, float] = {}
    """By metric: the higher of the two values, where there are two candidates for the class axis."""
    cosine: float | None = None
    """In the worst sample, as are `rel_l2` and `snr`."""
    rel_l2: float | None = None
    snr: float | None = None
    """In dB."""
    worst: dict[str, str] = {}
    """By metric: the sample that has the value."""
    missed_in: dict[str, tuple[int, int]] = {}
    """By requirement: how many samples miss it, and of how many. Each row of a batch is a sample."""
    boxes: float | None = None
    """For a detector: the share of detections that both models have."""
    detections: tuple[int, int, int] | None = None
    """How many detections the baseline has, how many of them the variant keeps, and how many it adds."""
    tokens: float | None = None
    """In a loop: the share of steps before the greedy token first leaves the baseline's."""
    departure: Departure | None = None
    """Where `tokens` ends. Here a near tie is one that the baseline itself finds too close to call."""
    unlike: int = 0
    """Samples in which it has another shape than the baseline's, or NaN where that has none."""
    with_nan: int = 0
    """Samples in which it has NaN or positive infinity where the baseline has none."""
    blank: int = 0
    """Samples in which the inputs or the baseline's output hold no finite number."""
    first_blank: str = ""
    random: bool = False
    """It changes from run to run."""
    unproved: dict[str, str] = {}
    """By metric: why its value is absent, or proves nothing."""
    undefined: dict[str, str] = {}
    """By the name of a user's metric: where it gave NaN."""
    unbounded: list[str] = []
    """The metrics that have no finite value, because the baseline's output is all zeros."""

    def value(self, metric: str) -> float | None:
        """Return a metric's value, or None if the output has none."""
        value = getattr(self, metric, None)
        return value if isinstance(value, int | float) else None


class WorstSample(Record):
    """One of the data sets in which a cell is furthest off."""

    data_set: str
    output: str
    rel_l2: float | None = None
    """Absent for labels and text, and when the error has no finite size."""
    change: str = ""
    """Such as `class 281 became 285`."""


class Baseline(Record):
    """The model that a case is a variant of."""

    name: str
    size: int = 0
    reference: str = ""
    """The target on which the baseline was run."""
    require: dict[str, float] = {}
    """By `METRIC` or `OUTPUT:METRIC`."""
    agreement: dict[str, Agreement] = {}
    """The variant's own expected outputs against the baseline's: what it loses before any target adds."""
    missed: list[str] = []
    """The requirements that the variant misses on the reference."""
    ceilings: list[str] = []
    """The user's own metrics for which lower is better."""
    faults: list[str] = []
    """What rules the variant out on the reference whatever is required, such as an output that it lacks."""
    costs: dict[str, "Cost"] = {}
    """With `--measure`: the baseline's own time and memory, by target."""


class LoopReport(Record):
    """How a loop went on one target."""

    steps: int
    has_tokens: bool = False
    departure: Departure | None = None
    first_bad_step: int = 0
    """From 1. Absent when every step was good."""


class Cost(Record):
    """What `--measure` found, with nothing else running. Null where a number would mean nothing."""

    load_ms: float | None
    run_ms: float | None
    """The median of the warm runs, on the first data set."""
    peak_mb: float | None
    """Resident memory while loading and running, above that of the started runtime."""
    runs: int = 0
    run_ms_spread: tuple[float, float] | None = None
    """The 10th and 90th percentiles."""
    growth_kb: float | None = None
    """The memory gained in each run, if it keeps growing."""
    slowdown: tuple[float, float, float] | None = None
    """For `compare`: run time over that of `--from`, as its lower bound, median and upper bound."""
    untimed: str = ""
    """Why it has no times."""


class Fallback(Record):
    """Nodes of one operator that ran on the CPU instead of the target's provider."""

    operator: str
    count: int
    nodes: list[str] = []
    """The first few names."""
    reason: str = ""


class Suspect(Record):
    """A known fault whose pattern the model holds, among too much else for it to be called the cause."""

    cause: str
    nodes: list[str] = []
    """The first few that fit the pattern."""


class KnownFailure(Record):
    """The expectations entry that lists a cell."""

    reason: str
    link: str = ""


class Place(Record):
    """Where one cell ran: an emulator or a visiting device is not the machine that made the run."""

    architecture: str = ""
    processor: str = ""
    features: list[str] = []
    """The processor's features that kernels choose by. Absent where they cannot be known."""
    emulator: str = ""
    """Set where the processor was emulated, which shows its kernels and not its speed."""
    browser: str = ""
    adapter: str = ""
    float16: bool = False
    """The place has float16 arithmetic. Others compute a float16 model in float32, or refuse it."""


class WrongLayer(Record):
    """A layer whose result on the target is not what the reference computes from the same inputs."""

    position: int
    """Its index in the report's `nodes` and `errors`."""
    node: str
    tensor: str
    """The tensor that ends it."""
    nodes: list[str] = []
    """The nodes in it, in running order. The fault is in one of them."""
    rel_l2: float | None = None
    data_set: str = ""


class LayerReport(Record):
    """What the layer check found, over the data sets that it covered."""

    data_sets: int = 0
    nodes: list[str] = []
    """For each layer that ran, in order: its last product, or else its last node."""
    errors: list[float | None] = []
    """For each layer: its largest relative L2 error on equal inputs. Null where that has no finite size."""
    accumulated: list[float | None] = []
    """If a layer is wrong: each layer's error against the reference's own run, in the first such data set."""
    wrong: list[WrongLayer] = []
    undecided: list[int] = []
    """The positions of layers that are random, or that amplify rounding too much to be judged."""
    ignored: list[int] = []
    """The positions of layers that are wrong only in values that the next layers ignore."""
    reproduced: bool = False
    """The target gave the same outputs while it returned its layers, so those layers gave this result."""
    unchecked: str = ""
    """Why the layers could not be checked."""
    doubt: str = ""
    """Why right layers do not show that only rounding moved the outputs."""
    bounded: int = 0
    """How many further data sets were judged only by the errors of the checked ones."""

    @property
    def is_conclusive(self) -> bool:
        """Whether the layers showed, in every checked data set, that only rounding moved the outputs."""
        return self.reproduced and not (self.wrong or self.undecided or self.unchecked or self.doubt)


class SourceModule(Record):
    """The module of a PyTorch source model at which its export first differs."""

    name: str
    """As `named_modules` gives it. Empty for the model itself."""
    kind: str
    """Its class."""
    nodes: list[str]
    """The nodes between the last right tensors and `tensor`. Empty if the export lacks the step."""
    tensor: str
    """The tensor of the graph that should hold the module's result."""
    rel_l2: float | None
    """Null when it is not finite, or the shapes differ."""
    paired_by: Literal["scope", "value"]
    """Whether the exporter's names or the nearest values showed which tensor that is."""
    folded: str = ""
    """A batch normalisation that the exporter folded into the same nodes, and that may be what differs."""
    before: str = ""
    """If the module's own code differs, the submodule that is the first to get the wrong value."""

    @property
    def place(self) -> str:
        where = f"`{self.name}` ({self.kind})" if self.name else f"{self.kind}.forward"
        where += f" or `{self.folded}`, which is folded into it" * bool(self.folded)
        return where + f", before it calls `{self.before}`" * bool(self.before)

    @property
    def sentence(self) -> str:
        if not self.nodes:
            return f"The export lacks a step of your model, in {self.place}. It goes on with {self.tensor}."
        error = "" if self.rel_l2 is None else f", by a relative L2 error of {self.rel_l2:.2g}"
        return f"The export first differs from your model in {self.place}{error}, at {listed(self.nodes, 4)}."


class Cell(Record):
    """One case on one target."""

    # Empty defaults come from factories, because pydantic would deep-copy a plain `[]` for every cell.
    case: str
    target: str
    status: Status
    expected: bool
    """The status is good, or the expectations list it."""
    message: str
    """The runtime's own words less C++ signatures and build paths, or one line on what differs."""
    cause: str | None
    """An id from the catalogue of causes. Null on a failure means that it was not recognised."""
    placement: dict[str, int] | None
    """Nodes by provider, without copy nodes. Null where the runtime does not report it."""
    error: str = ""
    """The runtime's full text, where `message` shortens it."""
    data_set: str = ""
    """The data set that the status and `outputs` are about, when there are several."""
    outputs: list[OutputReport] = Field(default_factory=list)
    """Left out for passing cells of the corpus and the conformance suite."""
    rel_l2: float | None = None
    """The largest relative L2 error of any output."""
    agreement: dict[str, Agreement] = Field(default_factory=dict)
    """With a baseline: this target's outputs against the baseline's. `outputs` has what the target adds."""
    missed: list[str] = Field(default_factory=list)
    """The keys of the baseline's `require` that this cell misses, and the outputs that it lacks or ruins."""
    checks: list[Check] = Field(default_factory=list)
    """What became of each output, sample, step and requirement. Absent for the corpus and conformance."""
    differs: Literal["", "export", "target", "both"] = ""
    """On a failure against the source model's outputs: whether the exported file differs, or this target."""
    source_module: SourceModule | None = None
    """If the export differs from a PyTorch source: the first module whose result it does not compute."""
    export_fault: str = ""
    """On a failure at a size that the model declares and does not keep: the axis, the size and the node."""
    worst_samples: list[WorstSample] = Field(default_factory=list)
    """Worst first. Against the baseline where there is one, else against the expected outputs."""
    fallbacks: list[Fallback] = Field(default_factory=list)
    suspects: list[Suspect] = Field(default_factory=list)
    experiments: dict[str, Status] = Field(default_factory=dict)
    """Other targets on which a failing model was tried, to find the cause."""
    notes: list[str] = Field(default_factory=list)
    """What a reader must know beside the status."""
    layers: LayerReport | None = None
    """Present if the cell was outside tolerance and its model has several layers."""
    loop: LoopReport | None = None
    cost: Cost | None = None
    needs: list[str] = Field(default_factory=list)
    """What ortmatrix did for this cell that a plain load does not, such as `the externalData option`."""
    log: str = ""
    load_ms: float | None = None
    run_ms: float | None = None
    known: KnownFailure | None = None
    """Set on a listed failure, and on a listed failure that now passes."""
    worse: str = ""
    """How it differs from the failure that is listed for it, such as `cosine 0.991 to 0.056`."""
    fingerprint: str = ""
    """A hash of all that the result depends on, for `--reuse`."""
    reused: bool = False
    place: Place | None = None
    """Absent where no worker started, and in the files of earlier releases."""
    host: int = 0
    """In a merged run, the index in `hosts` of the machine that made this cell."""

    @property
    def export_differs(self) -> bool:
        """Whether the exported file computes other values than its source model. No runtime can fix that."""
        return self.status is Status.MISMATCH and self.differs == "export"

    @property
    def open_checks(self) -> list[Check]:
        """What the user asked for and could not be checked, though the cell did not fail."""
        return [check for check in self.checks if check.is_open] if self.status.good else []

    @property
    def placement_unknown(self) -> bool:
        """Whether it ran on a provider that may leave nodes to the CPU, and the log did not say if it did."""
        ran = self.status.good and self.place is not None and self.placement is None
        return ran and Target.parse(self.target).provider not in ("cpu", "wasm", "webgl")

    @property
    def wholly_on_cpu(self) -> bool:
        """Whether it asked for another provider, and every node fell back to the CPU."""
        counts = self.placement or {}
        return len(counts) > 1 and 0 < counts.get("cpu", 0) == sum(counts.values())


class TargetInfo(Record):
    """One target of the run."""

    target: str
    runtime: str
    version: str
    provider: str
    options: dict[str, str] = {}
    requested: str = ""
    """As it was written, where that differs: `onnxruntime@latest:cpu`."""
    required: bool = True
    """False for a built-in preset's target, which may be unavailable without failing the run."""
    caveat: str = ""
    """What must be said wherever the target is shown."""
    details: dict[str, str] = {}
    """What the worker reported about itself, such as `adapter`, `implementation` and `python`."""


class DataSetInfo(Record):
    """One data set of a case."""

    name: str
    chosen: list[str] = []
    """How each input came to be."""


class CaseInfo(Record):
    """One case of the run: its model, its data and what it was judged by."""

    name: str
    arguments: list[str] = Field(default_factory=list)
    """What follows `ortmatrix run` to run this case alone."""
    summary: str = ""
    source: str = ""
    suite: str = ""
    """`corpus`, `conformance`, `hub` or `large`; absent for a user's own model."""
    nodes: int = 0
    size: int = 0
    ir_version: int = 0
    opsets: dict[str, int] = Field(default_factory=dict)
    operators: list[str] = Field(default_factory=list)
    dtypes: list[str] = Field(default_factory=list)
    tags: dict[str, str] = Field(default_factory=dict)
    reference: str = ""
    """Where the expected outputs came from: `stored outputs`, a target, or `onnx.reference`."""
    against: Baseline | None = None
    digest: str = ""
    """A hash of all that its cells are judged by. `--reuse` and `merge` check it."""
    data_sets: list[DataSetInfo] = Field(default_factory=list)
    """The first 40."""
    data_set_count: int = 1
    doubts: list[str] = Field(default_factory=list)
    """What was dropped or is uncertain, as clauses that belong in the case's verdict."""
    thumbnails: dict[str, str] = Field(default_factory=dict)
    """With `--embed-samples`: a `data:` address of a small JPEG, for each worst sample that is a picture."""
    embeds_samples: bool = False
    """`--embed-samples` was given, so the file may hold the names and content of its samples."""
    # What replaces each sample's file name, or text, when the case is written. It is never stored.
    aliases: SkipJsonSchema[dict[str, str]] = Field(default_factory=dict, exclude=True)
    kept: str = ""
    """A case folder with the inputs and reference outputs, relative to the run's folder."""
    notes: list[str] = Field(default_factory=list)
    """Doubts about the reference, and the like."""


class CauseInfo(Record):
    """A copy from the catalogue, so that a report needs nothing but the results."""

    title: str
    explanation: str
    remedies: list[str] = []
    links: list[str] = []


class Machine(Record):
    """The machine that made the run."""

    system: str
    architecture: str
    processor: str
    features: list[str]
    """The processor's features that kernels choose by."""
    cores: int
    memory_gb: float
    python: str


class Host(Record):
    """Where some shards of a merged run were made."""

    machine: Machine | None = None
    browser: str = ""


class Problem(Record):
    """A model that could not be used. It has no cells."""

    case: str
    message: str


class Shard(Record):
    """Which part of a divided run this is."""

    index: int
    count: int
    plan: str
    """A hash of the whole plan, the same in every shard of it."""
    cells: int
    """How many cells this shard was to run."""


class Results(Record):
    """One run."""

    format: Literal[1]
    cells: list[Cell]
    ortmatrix: str = ""
    started: str = ""
    """ISO 8601, in UTC."""
    seconds: float = 0
    complete: bool = True
    """False when the run was interrupted, or a merge lacked a shard."""
    machine: Machine | None = None
    browser: str = ""
    hosts: list[Host] = []
    """Only when a merged run's shards differ in machine or browser."""
    tools: dict[str, str] = {}
    """For a nightly run, what else the results depend on: the release of onnx, and a hash of the harness."""
    compared: tuple[str, str] | None = None
    """For `compare`, the targets from and to."""
    max_slowdown: float | None = None
    shard: Shard | None = None
    targets: list[TargetInfo] = []
    """By runtime and provider, with releases in order."""
    cases: list[CaseInfo] = []
    causes: dict[str, CauseInfo] = {}
    problems: list[Problem] = []
    checks: list[Check] = []
    """The checks that belong to no one cell, such as `--max-slowdown`."""
    notes: list[str] = []
    """Remarks on the whole run, such as an expectation that matches no case."""
    not_run: list[str] = []
    """What this run says nothing about."""
    would_run: dict[str, list[str]] = {}
    """For entries of `not_run`, what follows `ortmatrix run` to run them."""

    def __repr__(self) -> str:
        # asyncio.run formats its task's result when it restores the Ctrl-C handler, so this must be cheap.
        return f"<Results of {len(self.cells)} cells>"

    @property
    def has_open_checks(self) -> bool:
        """Whether a check that belongs to no one cell was not made. No one model's verdict can show that."""
        return any(not place for place, _ in open_checks(self))

    @property
    def exit_status(self) -> int:
        """2 for an unusable model or a check that was not made, 3 for no result, 1 for a failure, or 0."""
        return exit_status(account_of(self))


def account_of(results: Results) -> Iterator[Check]:
    """List every check of a run: the stored ones, and one for each cell, unusable model and gap."""
    yield from results.checks
    for problem in results.problems:
        yield _not_checked("model", problem.case, problem.message, Obstacle.BAD_INPUT)
    if not results.complete:
        yield _not_checked("run", "", "The run was interrupted, or lacks a shard.", Obstacle.NO_RESULT)
    optional = {info.target for info in results.targets if not info.required}
    absent = [cell.status is Status.UNAVAILABLE and cell.target in optional for cell in results.cells]
    if absent and all(absent):
        yield _not_checked("run", "", "No target is available on this machine.", Obstacle.NO_RESULT)
    for cell, is_absent in zip(results.cells, absent, strict=True):
        excused = is_absent or (cell.status.failed and cell.expected)
        for check in (_check_of(cell), *cell.checks):
            yield check.model_copy(update={"excused": True}) if excused else check


def open_checks(results: Results) -> list[tuple[str, Check]]:
    """List what the user asked for and could not be checked, each with its cell, if it has one."""
    return [
        ("", check) for check in results.checks if check.outcome == "not_checked" and not check.excused
    ] + [(f"{cell.case} on {cell.target}", check) for cell in results.cells for check in cell.open_checks]


def slowdown_checks(results: Results) -> list[Check]:
    """Account for `--max-slowdown` in each case. It is missed when even the lower bound is over the limit."""
    if (limit := results.max_slowdown) is None or results.compared is None:
        return []
    checks = []
    for cell in results.cells:
        if cell.cost and cell.cost.slowdown:
            least = cell.cost.slowdown[0]
            outcome: CheckOutcome = "missed" if least > limit else "met"
            checks += [Check(kind="slowdown", outcome=outcome, subject=cell.case, value=least, limit=limit)]
    timed = {check.subject for check in checks}
    for name in dict.fromkeys(cell.case for cell in results.cells if cell.case not in timed):
        reasons = (_why_untimed(cell) for cell in results.cells if cell.case == name)
        reason = next(filter(None, reasons), "One side was not timed.")
        checks.append(_not_checked("slowdown", name, reason, Obstacle.NO_EVIDENCE))
    return checks


def _why_untimed(cell: Cell) -> str:
    if cell.cost and cell.cost.untimed:
        return f"{cell.target} has no times: {cell.cost.untimed}"
    return "" if cell.cost else f"{cell.target} was not timed, since its status is {cell.status}."


def _check_of(cell: Cell) -> Check:
    subject = f"{cell.case} on {cell.target}"
    if cell.status.no_result:
        return _not_checked("cell", subject, cell.message, Obstacle.NO_RESULT)
    if cell.status.failed or not cell.expected:
        return Check(kind="cell", outcome="missed", subject=subject, reason=cell.message)
    if cell.status is Status.UNJUDGED:
        # The cell's own checks say whether the user asked for anything that it leaves open.
        unjudged = _not_checked("cell", subject, cell.message, Obstacle.NO_EVIDENCE)
        return unjudged.model_copy(update={"excused": True})
    return Check(kind="cell", outcome="met", subject=subject)


def _not_checked(kind: CheckKind, subject: str, reason: str, obstacle: Obstacle) -> Check:
    return Check(kind=kind, outcome="not_checked", subject=subject, reason=reason, obstacle=obstacle)


def cases_of(results: Results) -> list[CaseInfo]:
    """List the cases. Only `cells` is required of a file, so a case may get an entry with just a name."""
    cases = {case.name: case for case in results.cases}
    for cell in results.cells:
        if cell.case not in cases:
            cases[cell.case] = CaseInfo(name=cell.case)
    return list(cases.values())


def targets_of(results: Results) -> list[TargetInfo]:
    """List the targets by runtime, provider and options, with releases in order."""
    targets = {info.target: info for info in results.targets}
    for name in {cell.target for cell in results.cells} - targets.keys():
        target = Target.parse(name)
        targets[name] = TargetInfo(
            target=name,
            runtime=target.runtime,
            version=target.version,
            provider=target.provider,
            options=dict(target.options),
        )
    return sorted(targets.values(), key=lambda info: Target.parse(info.target).sort_key)


def results_text(results: Results) -> str:
    """Return the text of `results.json`."""
    return results.model_dump_json(exclude_defaults=True)


def read_results(place: Path) -> Results:
    """Read a run's folder or its `results.json`. Raises UsageError if it cannot be used."""
    path = place if place.is_file() else place / RESULTS_FILE
    try:
        content = path.read_bytes()
        # Validating the bytes directly is quicker. If that fails, the steps below find out what is wrong.
        with contextlib.suppress(ValidationError):
            return Results.model_validate_json(content)
        data = json.loads(content)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Name a folder that `ortmatrix run --out` wrote."
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is cut off or is not JSON. Fetch it again, or repeat the run.") from None
    if not (isinstance(data, dict) and isinstance(data.get("format"), int)):
        raise UsageError(f"{path} was not written by ortmatrix. Name a folder that `ortmatrix run` wrote.")
    if data["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {data['format']}, and this ortmatrix reads up to {FORMAT}. Upgrade ortmatrix."
        )
    return validated(Results, data, f"{path} is damaged or was not written by ortmatrix")


if __name__ == "__main__":
    print(json.dumps(Results.model_json_schema(), indent=1))
