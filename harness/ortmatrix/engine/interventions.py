"""The result of trying an intervention, and the rewritten model that some interventions need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortmatrix.engine.cells import Checked
from ortmatrix.graph.facts import read_facts
from ortmatrix.judge.tolerance import limits
from ortmatrix.oracle.build import build_oracle
from ortmatrix.oracle.oracle import Oracle
from ortmatrix.records.case import Case, DataSet, ModelFacts, Port, Tolerance
from ortmatrix.records.intervention import Intervention, RewriteStep
from ortmatrix.records.results import Cell
from ortmatrix.records.target import Target
from ortmatrix.records.values import Lazy, Value, Values
from ortmatrix.runtimes.pool import Workers

NO_ORIGINAL = "Where nothing runs the original, the values were compared with this model's on the CPU."

Labels = Mapping[str, Sequence[int | str]]  # the keys of each output whose ZipMap was removed


class NothingToRewriteError(Exception):
    """One of the rewrites in a chain found nothing in the model to change."""


@dataclass(frozen=True)
class AppliedStep:
    """What one rewrite of a chain did."""

    summary: str
    notes: Sequence[str]
    nodes: Mapping[str, str]  # the label of each changed node, by its first output


@dataclass(frozen=True)
class RewrittenModel:
    """A changed model, with an oracle that judges it by the original's data sets and expected outputs."""

    oracle: Oracle
    names: tuple[str, ...] = ()
    summaries: tuple[str, ...] = ()  # what each rewrite did
    notes: tuple[str, ...] = ()
    steps: tuple[AppliedStep, ...] = ()
    # True if the original could not run some data set, so that the changed model gave the expected outputs.
    is_own_judge: bool = False


@dataclass(frozen=True)
class Trial:
    """What happened when an intervention was tried."""

    original: Oracle  # of the model before any rewrite
    intervention: Intervention
    checked: Checked
    rewritten: RewrittenModel | None = None

    @property
    def cell(self) -> Cell:
        return self.checked.cell

    @property
    def target(self) -> Target:
        return self.checked.target

    @property
    def cured(self) -> bool:
        """Whether the model ran every one of the original's data sets and came out good.

        A good status is not enough: an error on inputs that no reference can run is `unjudged`.
        """
        has_all = len(self.checked.oracle.data_sets) >= len(self.original.data_sets)
        is_good = self.cell.status.good and not self.cell.open_checks
        return has_all and is_good and not self.checked.seen.first_failure


def without_optimizers(target: Target, names: Sequence[str]) -> Target:
    """Switch these optimizers off, in addition to those that the target already has off."""
    off = {*target.option("without").split("+"), *names} - {""}
    return target.with_option("without", "+".join(sorted(off)) or None)


async def rewrite_case(
    workers: Workers, case: Case, target: Target, steps: Sequence[RewriteStep]
) -> tuple[Case, tuple[AppliedStep, ...]]:
    """Rewrite the model in the side process, which may read weights. Also returns what each step did.

    Raises NothingToRewriteError, or SideProcessError if a rewrite fails.
    """
    model = workers.shared.new_folder() / "model.onnx"
    done = await workers.side_process.call(
        "graph.rewrites.table:apply",
        seconds=workers.patience(target, case.facts),
        source=str(case.model.absolute()),
        destination=str(model),
        steps=[(step.name, dict(step.arguments)) for step in steps],
        only=[step.only for step in steps],
        shapes=_shapes_in_common(case) if any(step.name == "fix-dimensions" for step in steps) else {},
    )
    if not done:
        raise NothingToRewriteError(" + ".join(step.name for step in steps))
    rewritten = replace(adapted(case, read_facts(model), done["unzipped"]), model=model)
    return rewritten, tuple(AppliedStep(**step) for step in done["steps"])


async def rewrite_model(
    workers: Workers, original: Oracle, target: Target, steps: Sequence[RewriteStep]
) -> RewrittenModel:
    """Rewrite the oracle's model, and build the oracle that judges the result."""
    before, names = original.case, tuple(step.name for step in steps)
    case, applied = await rewrite_case(workers, before, target, steps)
    summaries = tuple(step.summary for step in applied)
    notes = tuple(note for step in applied for note in step.notes)
    if is_own_judge := any(data_set.outputs is None for data_set in case.data_sets):
        notes += (NO_ORIGINAL,)
    elif case.data_sets is before.data_sets:
        oracle = replace(original, model=case.model, facts=case.facts)
        return RewrittenModel(oracle, names, summaries, notes, applied)
    # An oracle may drop or exchange generated data sets, and a remedy must pass on all of the original's.
    kept = Lazy(len(case.data_sets), lambda index: replace(case.data_sets[index], generated=False))
    oracle = await build_oracle(workers, replace(case, data_sets=kept, spare_sets=tuple))
    # The original's faulty axes still apply: at other sizes, the outputs must have their declared shapes.
    return RewrittenModel(replace(oracle, axes=original.axes), names, summaries, notes, applied, is_own_judge)


def _shapes_in_common(case: Case) -> dict[str, list[int]]:
    """Return the input shapes that all data sets share. A model that refuses a data set is no remedy."""
    shapes: dict[str, set[tuple[int, ...]]] = {}
    for data_set in case.data_sets:
        for name, value in data_set.inputs.items():
            if isinstance(value, np.ndarray):
                shapes.setdefault(name, set()).add(value.shape)
    return {name: list(min(seen)) for name, seen in shapes.items() if len(seen) == 1}


def adapted(case: Case, facts: ModelFacts, unzipped: Labels) -> Case:
    """Convert the case's data for a model with these facts. Data that still fits stays the same object."""
    inputs, outputs = _widened(case.facts.inputs, facts.inputs), _widened(case.facts.outputs, facts.outputs)
    if not (unzipped or inputs or outputs):
        return replace(case, facts=facts)

    def convert(index: int) -> DataSet:
        data_set = case.data_sets[index]
        expected = data_set.outputs and _converted(data_set.outputs, outputs, unzipped)
        return replace(data_set, inputs=_converted(data_set.inputs, inputs, {}), outputs=expected)

    # The expected values were computed in float16, so they keep float16's tolerance when stored as float32.
    kept = {name: Tolerance(*limits(np.dtype(np.float16), case.tolerance_for(name))) for name in outputs}
    tolerances = {**case.output_tolerances, **kept}
    return replace(
        case, facts=facts, data_sets=Lazy(len(case.data_sets), convert), output_tolerances=tolerances
    )


def _widened(before: Sequence[Port], after: Sequence[Port]) -> set[str]:
    halves = {port.name for port in before if port.dtype == "float16"}
    return {port.name for port in after if port.name in halves and port.dtype == "float32"}


def _converted(values: Values, widened: set[str], unzipped: Labels) -> Values:
    converted = {name: _wide(value) if name in widened else value for name, value in values.items()}
    for name, labels in unzipped.items():
        rows = values[name]
        assert isinstance(rows, list)
        scores = [[row[label] for label in labels] for row in rows if isinstance(row, dict)]
        converted[name] = np.array(scores, np.float32).reshape(-1, len(labels))
    return converted


def _wide(value: Value) -> Value:
    if isinstance(value, list):
        return [_wide(item) for item in value]
    return value.astype(np.float32) if isinstance(value, np.ndarray) else value
