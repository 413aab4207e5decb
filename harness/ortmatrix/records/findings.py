"""The records of `findings.json`."""

import json
from pathlib import Path
from typing import Literal

from ortmatrix.records.emitter import Emitter
from ortmatrix.records.errors import UsageError
from ortmatrix.records.files import read_text, validated
from ortmatrix.records.fix import Workaround
from ortmatrix.records.results import CauseInfo, Machine, Record
from ortmatrix.records.status import Status

FINDINGS_FILE = "findings.json"
PAGE_BESIDE_A_RUN = "findings.html"  # in a folder whose index.html belongs to a run


class Fingerprint(Record):
    """What tells one fault from another, in this hunt or a later one."""

    family: str
    """Operators that runtimes serve with the same code, or the name of a graph of several."""
    symptom: str
    marks: list[str]
    """The choices that a case must make to meet the fault, without its sizes."""
    any_condition: bool = False
    """It was met inside a larger graph, whose condition says little of the operator's."""


class Elsewhere(Record):
    """The same fault on another target."""

    target: str
    reproducer: str
    cause: str | None = None


class Boundary(Record):
    """The values that one choice of the reproducer was given, with its other choices left as they are."""

    choice: str
    fails: list[str]
    passes: list[str]


class Trigger(Record):
    """The test of a fault's condition on new cases."""

    held: bool
    """Every new case that met the clauses failed, and every near miss passed."""
    clauses: list[str] = []
    """The condition that was tested. It is a claim only if it `held`."""
    doubt: str = ""
    """Why it did not hold."""
    boundaries: list[Boundary] = []
    failed_inside: int = 0
    passed_outside: int = 0


class Finding(Record):
    """One fault, however many cases met it. Paths are relative to the hunt's folder."""

    target: str
    status: Status
    operators: list[str]
    cases: int
    reproducer: str
    cause: str | None
    name: str = ""
    title: str = ""
    message: str = ""
    condition: list[str] = []
    """How the reproducer differs from the operator's default case. Without any one of these, it passes."""
    trigger: Trigger | None = None
    emitted: Emitter | None = None
    """A tool whose form of the reproducer has the fault too. Null means that none is known."""
    origin: str = ""
    """For a piece of a real model, where it was cut from. It is left out of the report for upstream."""
    own_weights: bool = False
    """The reproducer holds that model's own weights."""
    workarounds: list[Workaround] | None = None
    """What `fix`'s search found and proved. It is empty if it found none, and null if it did not finish."""
    implementation: str = ""
    """On WebGPU, `C++` or `JSEP`."""
    software_adapters: dict[str, bool] = {}
    """For a target with no real GPU: each software adapter tried, and whether the reproducer fails there."""
    mended_in: str = ""
    """A later release that is right."""
    threads: list[str] = []
    """Upstream's threads about its cause, from the catalogue."""
    also_on: list[Elsewhere] = []
    """Other targets of the hunt that fail alike."""
    other_operators: list[str] = []
    """Other operators whose cases failed in the same way."""
    needs_optimizer: bool = False
    """It passes with `opt=disabled`."""
    witnesses: list[str] = []
    """The second opinions that agree on the expected outputs."""
    dissent: dict[str, str] = {}
    """How each other second opinion differs."""
    releases: dict[str, bool] = {}
    """Each release tried, oldest first, and whether the reproducer fails there. A refusal is no failure."""
    graph: str = ""
    standalone: str = ""
    upstream_report: str = ""
    fingerprint: Fingerprint | None = None

    @property
    def is_deprecated(self) -> bool:
        """Whether it was found in JSEP alone. A shared fault is listed under its other target."""
        return self.implementation == "JSEP"

    @property
    def rank(self) -> tuple[bool, int]:
        """Sorts first the faults in code that has a future, and among them those that exports can meet."""
        return self.is_deprecated, emitted_rank(self.emitted)


class Doubt(Record):
    """Cases that are not findings, and that a reader may want to look into."""

    operators: list[str]
    cases: int
    target: str = ""
    message: str = ""
    opinions: dict[str, str] = {}
    """What each second opinion gave."""
    example: str = ""
    """A case folder."""


class TargetTally(Record):
    """What became of the cases on one target."""

    target: str
    tried: int = 0
    passed: int = 0
    on_cpu: int = 0
    """Of those that passed, how many a GPU provider left wholly to the CPU."""
    refused: int = 0
    """Cases that the target does not support, which is not a fault."""
    refusals: dict[str, int] = {}
    """The wording of each refusal, and how often it came."""
    failed: int = 0
    unjudged: int = 0
    """Cases with no agreed expected outputs, or with no result."""
    stopped: str = ""
    """Why the target could not be hunted."""


class Findings(Record):
    """One hunt."""

    format: Literal[1]
    tried: int
    """Generated cases, on the target that got furthest."""
    findings: list[Finding]
    """Those in forms that tools write come first, and those in JSEP alone last."""
    seed: int = 0
    replay: str = ""
    """The command that draws the same cases."""
    targets: list[TargetTally] = []
    known: list[Finding] = []
    """With `--only-new`: faults that the catalogue or an earlier hunt has already."""
    disputed: list[Doubt] = []
    """Cases on which the second opinions disagree."""
    unconfirmed: list[Doubt] = []
    """Failures that a fresh worker did not repeat, or was never asked to."""
    remembered: dict[str, list[Fingerprint]] = {}
    """The faults of this hunt and of those given as `--known`, by target with `*` for its release."""
    causes: dict[str, CauseInfo] = {}
    notes: list[str] = []
    complete: bool = True
    started: str = ""
    seconds: float = 0
    ortmatrix: str = ""
    machine: Machine | None = None


def read_findings(path: Path) -> Findings:
    """Read `findings.json`, given the file or the hunt's folder."""
    file = path / FINDINGS_FILE if path.is_dir() else path
    try:
        data = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not the {FINDINGS_FILE} of a hunt: {error}") from None
    return validated(Findings, data, file)


def emitted_rank(emitter: Emitter | None) -> int:
    """Return 0 for a form that a tool writes by default, 1 if it needs an option, and 2 if not known."""
    return 2 if emitter is None else int(not emitter.default)


def emitted_text(emitter: Emitter | None) -> str:
    if emitter is None:
        return "Not known"
    if emitter.from_model:
        return f"A real export has it: {emitter.by}"
    return f"{'By default' if emitter.default else 'With an option'}: {emitter.by}"
