"""The records of `diagnosis.json`. Paths are relative to its folder."""

from typing import Literal

from ortmatrix.records.intervention import Kind
from ortmatrix.records.results import CaseInfo, CauseInfo, Cell, Machine, Record, TargetInfo
from ortmatrix.records.status import Status

DIAGNOSIS_FILE = "diagnosis.json"
DIAGNOSIS_PAGE = "diagnosis.html"  # the page's name when a run's index.html is in the same folder

Role = Literal["culprit", "accomplice", "victim", "neighbour"]


class OptimizerBlame(Record):
    """The graph optimizer's part in a failure."""

    level: str
    """The lowest optimisation level that fails."""
    names: list[str]
    """The fewest optimizers that must be switched off to cure it. Empty when only a lower level does."""


class Remedy(Record):
    """A change that cured the whole model in a fresh worker, judged by the original's expected outputs."""

    summary: str
    target: str
    """The target on which it passed."""
    model: str | None
    """The rewritten model, in a case folder, relative to the diagnosis's folder. Null for the original."""
    kind: Kind
    status: Status
    language: str
    """The language of `code`: `python`, `html`, `javascript` or `go`."""
    code: str
    """Code that loads and runs the model with the change made."""
    file: str | None = None
    """The file that holds `code`, relative to the diagnosis's folder."""
    rewrites: list[str] = []
    """The names of the rewrites that made `model`, in order."""
    notes: list[str] = []


class Unhelpful(Record):
    """A change that was run, and did not cure the failure."""

    summary: str
    target: str
    kind: Kind
    status: Status
    message: str
    """What happened instead."""
    on_reproducer: bool = False
    """True if only the reproducer was run. Only files from the first release have such entries."""


class Remedies(Record):
    """What a search for remedies found."""

    worked: list[Remedy] = []
    """Cheapest first."""
    did_not_help: list[Unhelpful] = []
    notes: list[str] = []
    """What could not be tried, and why."""


class DrawnNode(Record):
    """A node in the drawing of the graph."""

    name: str
    operator: str
    role: Role
    row: int
    """Its distance from the top of the drawing."""
    takes: list[str] = []
    """The type and shape of each input."""
    detail: str = ""
    """Its attributes, and what it makes."""


class DrawnEdge(Record):
    source: int
    """An index into `nodes`."""
    target: int
    label: str = ""
    indirect: bool = False
    """It stands for a path through nodes that are not drawn."""


class Drawing(Record):
    """The graph around the culprits."""

    nodes: list[DrawnNode] = []
    edges: list[DrawnEdge] = []


class Experiment(Record):
    """A run of the unchanged model on one target, with all its data sets."""

    target: str
    status: Status
    passed: bool


class Layer(Record):
    """A part of a variant, between tensors that its baseline has too."""

    nodes: list[str]
    """The layer's nodes, by their names in the baseline."""
    operators: list[str]
    rel_l2: float | None
    """The outputs' error when only this part is the variant's. Null when it is not finite."""


class Diagnosis(Record):
    format: Literal[1]
    status: Status
    cause: str | None
    culprits: list[str]
    """The guilty nodes by name. One without a name is `Operator#place (output NAME)`."""
    reproducer: str | None
    """A case folder that failed in the same way in a fresh worker."""
    remedies: list[Remedy]
    cell: Cell
    case: CaseInfo
    target: TargetInfo
    machine: Machine
    ortmatrix: str
    explanation: CauseInfo | None = None
    no_node_is_guilty: bool = False
    """The fault is the file's or the target's. False with no culprits means that none was found."""
    inside: list[str] = []
    """The If, Loop or Scan nodes that hold the culprits, outermost first."""
    accomplices: list[str] = []
    """Nodes of another branch that must run beside the culprits, though their own values are right."""
    victim: str | None = None
    """The node that raises the error, when it only inherits wrong values from the culprits."""
    suspects: list[str] = []
    """If the search could not finish, the fewest nodes that were seen to fail. `culprits` is then empty."""
    rest_passes: bool | None = None
    """Whether the whole model passes when the culprits' right results are fed in. Null if not tried."""
    reason: str = ""
    """What is wrong at the culprits, if fixing only that cured the model."""
    sequence: list[str] = []
    """If the failing data set passes alone, the fewest data sets that fail in one session, in order."""
    layers: list[Layer] = []
    """For a variant that misses `--require`: where its error enters, the worst first."""
    experiments: list[Experiment] = []
    optimizer: OptimizerBlame | None = None
    reproducer_nodes: int = 0
    reproducer_files: list[str] = []
    standalone: str | None = None
    """A script or page in the reproducer that needs only the runtime."""
    upstream_report: str = ""
    """A bug report for onnxruntime. Empty when the model itself is, or may be, at fault."""
    did_not_help: list[Unhelpful] = []
    drawing: Drawing | None = None
    runs: int = 0
    """How many pieces of the graph were run on the target."""
    seconds: float = 0
    complete: bool = True
    """False when the time budget, or an interrupt, ended it."""
    notes: list[str] = []
