"""Judges one data set: pairs up its tensors, applies the rules, and measures the metrics."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortmatrix.judge.axes import class_axes, input_shapes
from ortmatrix.judge.compare import first_look, pair_tensors
from ortmatrix.judge.findings import (
    WORST_FIRST,
    BlankOutputs,
    JudgedTensor,
    OutputMissing,
    RuleFinding,
    StructureDiffers,
    status_of,
)
from ortmatrix.judge.kinds import kind_of
from ortmatrix.judge.messages import output_report, verdict_message
from ortmatrix.judge.metrics.metric import OutputKind, OutputPair
from ortmatrix.judge.plausible import blank_outputs
from ortmatrix.judge.rules import Sensitivity, Subject, apply_rules
from ortmatrix.judge.totals import Totals
from ortmatrix.records.case import Case, DataSet
from ortmatrix.records.results import OutputReport
from ortmatrix.records.status import Status
from ortmatrix.records.values import Values

__all__ = ["Sensitivity", "Verdict", "deciding", "judge"]


@dataclass(frozen=True)
class Verdict:
    """The findings on one data set. The status, the message and the reports are all derived from them."""

    findings: tuple[RuleFinding, ...] = ()  # about the whole data set; these outrank the tensors' own
    tensors: tuple[JudgedTensor, ...] = ()
    compared: tuple[str, ...] = ()  # the outputs; an empty sequence is compared, though it has no tensors

    @functools.cached_property
    def status(self) -> Status:
        return status_of(self.findings, self.tensors)

    @functools.cached_property
    def message(self) -> str:
        """One line on what decided the status, or a runtime's full error."""
        return verdict_message(self.findings, self.tensors)

    @functools.cached_property
    def outputs(self) -> list[OutputReport]:
        return [output_report(tensor) for tensor in self.tensors]

    @property
    def is_blank(self) -> bool:
        """Whether it is unjudged only because the outputs held nothing to judge."""
        return any(isinstance(finding, BlankOutputs) for finding in self.findings)

    def with_finding(self, finding: RuleFinding | None) -> "Verdict":
        return replace(self, findings=(*self.findings, finding)) if finding else self


def judge(
    case: Case, data_set: DataSet, actual: Values, known: Sensitivity, *, with_metrics: bool = True
) -> Verdict:
    """Judge a run's outputs against those that the data set expects. The metrics do not affect the status."""
    assert data_set.outputs is not None
    subjects = []
    for output, expected in data_set.outputs.items():
        if output not in actual:
            return Verdict(tensors=(JudgedTensor(output, output, (OutputMissing(),)),))
        if isinstance(pairs := pair_tensors(output, actual[output], expected), str):
            return Verdict(tensors=(JudgedTensor(output, output, (StructureDiffers(pairs),)),))
        for name, got, wanted in pairs:
            tensor = first_look(name, output, got, wanted, case.tolerance_for(output), case.facts.operators)
            subjects.append(Subject(tensor, got, wanted, case, known))
    judged = apply_rules(subjects)
    tensors = tuple(_measured(s, actual, data_set) if with_metrics else s.tensor for s in judged)
    verdict = Verdict((), tensors, tuple(data_set.outputs))
    if verdict.status is not Status.PASS:
        return verdict
    return verdict.with_finding(blank_outputs(case, data_set, [(s.expected, s.tolerance[0]) for s in judged]))


def deciding(verdicts: Sequence[Verdict]) -> int:
    """Find the verdict that gives a cell its status: the first that is not good, else the least certain."""
    for index, verdict in enumerate(verdicts):
        if not verdict.status.good:
            return index
    ranks = [(verdict.is_blank, WORST_FIRST.index(verdict.status)) for verdict in verdicts]
    return ranks.index(min(ranks))


def _measured(subject: Subject, actual: Values, data_set: DataSet) -> JudgedTensor:
    """Add what `Fold` sums over data sets: the metrics, and for drift the distance from the noise's cloud."""
    tensor, case, values = subject.tensor, subject.case, (subject.actual, subject.expected)
    noise = subject.known.noise.get(tensor.name)
    if tensor.status is Status.DRIFT and noise and noise.cloud:
        tensor = replace(tensor, divergence=noise.cloud.divergence(*values))
    if not (tensor.comparable and tensor.sums) or (case.exact and tensor.status is Status.PASS):
        return tensor
    expected = data_set.outputs or {}
    kind = kind_of(tensor.name, subject.expected, expected, case.facts.operators)
    pair = OutputPair(tensor.name, kind, *values, tensor.sums, all_actual=actual, all_expected=expected)
    if kind is OutputKind.LOGITS:
        declared = next((port.shape for port in case.facts.outputs if port.name == tensor.name), None)
        axes = class_axes(subject.expected.shape, declared, input_shapes(data_set.inputs))
        pair = replace(pair, class_axes=axes)
    return replace(tensor, totals=Totals.of(pair))
