"""The oracle: all that one case is judged by. It never changes, so no cell's verdict depends on another."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from ortmatrix.graph.external_data import has_links
from ortmatrix.judge import findings as found
from ortmatrix.judge.messages import doubtful_inputs
from ortmatrix.judge.verdict import Sensitivity, Verdict, judge
from ortmatrix.oracle.axes import AxisFault
from ortmatrix.oracle.axis_faults import AxisFaults
from ortmatrix.oracle.baseline import BaselineRun
from ortmatrix.oracle.layer_check import LayerCheck
from ortmatrix.oracle.measurements import BLOCK, Measurements
from ortmatrix.oracle.reference import NoReference, Reference
from ortmatrix.oracle.replay import Observe
from ortmatrix.oracle.ties import SELECTORS
from ortmatrix.records.case import Case, DataSet, ModelFacts
from ortmatrix.records.job import Failure, Observation
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target
from ortmatrix.records.values import Lazy, Values


class Origin(Enum):
    """Where the expected outputs came from."""

    NOWHERE = auto()
    GIVEN = auto()  # they came with the case: stored, or from the user's own function
    REFERENCE = auto()
    SECOND_OPINION = auto()


@dataclass(frozen=True)
class Expected:
    origin: Origin
    name: str  # of the origin, as users read it
    outputs: Sequence[Values | None]  # by data set


@dataclass(frozen=True)
class Oracle:
    """A case with its expected outputs.

    `replace(oracle, model=..., facts=...)` judges another model by the same data and outputs.
    """

    given: Case  # as it was read
    model: Path
    facts: ModelFacts
    data_sets: Sequence[DataSet]
    expected: Expected
    measurements: Measurements
    reference: Reference | NoReference | None = None  # None when none was needed
    rival: Expected | None = None  # other outputs that may as well be the right ones
    baseline: BaselineRun | None = None  # when the case is a variant
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # what was dropped or is uncertain, as clauses for the verdict line
    axes: AxisFaults | None = None
    tensor_bytes: int = 0  # of one run, where no reference has shown how long it takes
    layers: LayerCheck | None = None  # only in the copy that `for_cell` makes

    @functools.cached_property
    def case(self) -> Case:
        """The model that is run, with the expected outputs in its data sets."""
        data_sets, outputs = self.data_sets, self.expected.outputs
        if self.expected.origin is not Origin.GIVEN:
            data_sets = Lazy(len(outputs), lambda i: replace(self.data_sets[i], outputs=outputs[i]))
        return replace(
            self.given, model=self.model, facts=self.facts, data_sets=data_sets, loop=None, resizer=None
        )

    @property
    def from_links(self) -> bool:
        """The given model's files are symbolic links, so it is run from a copy."""
        return self.facts is self.given.facts and has_links(self.given.model, self.facts.external_files)

    @property
    def is_final(self) -> bool:
        """Whether the answer may be reused. It may not if a runtime that was lacking could improve it."""
        if self.baseline and self.baseline.trouble:
            return False
        if self.given.loop and self.given.loop.source:  # no digest covers what it gives in later steps
            return False
        return self.expected.origin is not Origin.NOWHERE and self.rival is None

    @property
    def inputs_in_doubt(self) -> str:
        """The message for a case whose generated inputs no reference could run, or ""."""
        reference = self.reference
        if self.axes and self.axes.explains(self.data_sets[0].inputs):
            return ""
        if isinstance(reference, NoReference) and reference.loaded and self.data_sets[0].generated:
            return doubtful_inputs(reference.reason)
        return ""

    def for_cell(self, target: Target, seen: Observation, observe: Observe | None = None) -> "Oracle":
        """Return a copy that checks the target's layers where `seen` is outside tolerance.

        `observe` runs a job on the target. There is no check if the reference itself is in doubt.
        """
        if self.given.exact or self.given.strict:
            return self
        in_doubt = self.rival or self.expected.origin is Origin.SECOND_OPINION
        obstacle = "the reference itself is in doubt" if in_doubt else ""
        return replace(self, layers=LayerCheck(self.measurements, self.case, target, seen, observe, obstacle))

    async def verdict(self, index: int, data_set: DataSet, seen: Observation) -> Verdict:
        """Judge what a worker saw for `case.data_sets[index]`, asking second opinions where they apply."""
        outcome = seen.outcome(index)
        if isinstance(outcome, Failure):
            return Verdict((self._failure(outcome),))
        if fault := await self.export_fault(data_set, outcome):
            return Verdict((found.RunFailed(Status.MISMATCH, fault.sentence),))
        if data_set.outputs is None:
            return Verdict((self._missing_reference(),))
        if self.layers:
            verdict = await self._by_layers(self.layers, index, data_set, seen)
        else:
            verdict = await self.compare(index, data_set, outcome)
        if verdict.status is Status.MISMATCH and (closer := await self._by_float64(data_set, outcome)):
            return closer
        if self.rival and index < len(self.rival.outputs):
            other = await self.compare(index, replace(data_set, outputs=self.rival.outputs[index]), outcome)
            if verdict.status.good != other.status.good:
                sides = (self.expected, self.rival) if verdict.status.good else (self.rival, self.expected)
                return Verdict((found.OpinionsDiffer(sides[0].name, sides[1].name),))
        return verdict

    async def export_fault(self, data_set: DataSet, outcome: Values | Failure) -> AxisFault | None:
        """Return the frozen axis or the wrongly declared output that a target's run shows, if any."""
        return await self.axes.shown_by(self.facts, data_set.inputs, outcome) if self.axes else None

    async def compare(
        self, index: int, data_set: DataSet, actual: Values, *, with_metrics: bool = True
    ) -> Verdict:
        """Judge outputs against `data_set`'s. Noise and ties are measured only once there is a mismatch."""
        judge_with = functools.partial(judge, self.case, data_set, actual, with_metrics=with_metrics)
        verdict = judge_with(Sensitivity(random=self.measurements.random))
        if verdict.status is Status.MISMATCH and not self.given.exact and index >= BLOCK:
            verdict = judge_with(await self.measurements.typical())
        if verdict.status is Status.MISMATCH and not self.given.exact:
            verdict = judge_with(await self.measurements.sensitivity(index))
        return verdict

    async def _by_layers(
        self, layers: LayerCheck, index: int, data_set: DataSet, seen: Observation
    ) -> Verdict:
        """Judge by the layer check where that decides, and otherwise by the noise of the whole model."""
        case, actual, known = self.case, seen.outputs(index) or {}, Sensitivity(self.measurements.random)
        verdict = judge(case, data_set, actual, known)
        if verdict.status is Status.MISMATCH and self._may_be_tie_or_remainder(data_set, actual):
            verdict = judge(case, data_set, actual, known := await self.measurements.without_noise(index))
        if verdict.status is not Status.MISMATCH or not all(map(_may_be_noise, verdict.tensors)):
            return verdict
        if layers.may_bound(index):
            bounded = judge(case, data_set, actual, replace(known, noise=layers.noise))
            if bounded.status is Status.DRIFT:
                layers.bounded.add(index)
                return bounded
        await layers.check(index, functools.partial(self._needs_layer_check, layers, seen))
        if layers.proves(index):
            return judge(case, data_set, actual, replace(known, layers_right=True))
        if wrong := layers.wrong(index):
            return verdict.with_finding(wrong)
        if layers.wrong() and not layers.has_checked(index):
            return verdict  # noise cannot excuse a target that has a wrong layer
        return await self.compare(index, data_set, actual)

    def _may_be_tie_or_remainder(self, data_set: DataSet, actual: Values) -> bool:
        unmeasured = Sensitivity(self.measurements.random, rounding=None)
        return bool(SELECTORS & self.facts.operators) or any(
            found.last_of(found.TooNearZero, tensor.findings)
            for tensor in judge(self.case, data_set, actual, unmeasured).tensors
        )

    def _needs_layer_check(self, layers: LayerCheck, seen: Observation, index: int) -> bool:
        data_set, actual = self.case.data_sets[index], seen.outputs(index)
        if not (actual and data_set.outputs):
            return False
        asked = replace(data_set, outputs={n: value for n, value in data_set.outputs.items() if n in actual})
        known = Sensitivity(self.measurements.random, layers.noise if layers.may_bound(index) else {})
        status = judge(replace(self.case, exact=True), asked, actual, known).status
        return status is Status.MISMATCH or (status is Status.UNJUDGED and not known.random)

    async def _by_float64(self, data_set: DataSet, actual: Values) -> Verdict | None:
        """Pass outputs that match a float64 evaluation, since a target may round less than the reference."""
        by_reference = self.expected.origin is Origin.REFERENCE and not (
            self.given.exact or self.given.from_source
        )
        if not (by_reference and isinstance(self.reference, Reference) and data_set.outputs):
            return None
        exact = await self.measurements.float64.outputs(
            self.reference.target, data_set.inputs, data_set.outputs
        )
        verdict = exact and judge(self.case, replace(data_set, outputs=exact), actual, Sensitivity())
        if not verdict or verdict.status is not Status.PASS:
            return None
        return verdict.with_finding(found.MatchesFloat64())

    def _failure(self, failure: Failure) -> found.RuleFinding:
        # A runtime may refuse bad inputs, but no input excuses a crash or a hang.
        if failure.status is Status.RUN_ERROR and self.inputs_in_doubt:
            assert isinstance(self.reference, NoReference)
            return found.InputsInDoubt(self.reference.reason)
        return found.RunFailed(failure.status, failure.text)

    def _missing_reference(self) -> found.RuleFinding:
        if not isinstance(self.reference, NoReference):
            return found.ReferenceRefused()
        if self.reference.failure.status is Status.FAULT:
            return found.ReferenceUnavailable(self.reference.reason)
        return found.NothingToCompare(self.reference.reason, bool(self.inputs_in_doubt))


def _may_be_noise(tensor: found.JudgedTensor) -> bool:
    return not isinstance(
        tensor.findings[0], found.OutputMissing | found.StructureDiffers | found.DtypeDiffers
    )
