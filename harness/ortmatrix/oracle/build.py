"""Builds a case's oracle from its stored outputs, or from the reference and second opinions."""

import asyncio
from dataclasses import replace

import numpy as np

from ortmatrix.graph.shapes import GROWERS, infer_sizes
from ortmatrix.inputs.data_sets import joined
from ortmatrix.oracle.axis_faults import AxisFaults
from ortmatrix.oracle.baseline import run_baseline
from ortmatrix.oracle.loops import unrolled
from ortmatrix.oracle.measurements import Measurements
from ortmatrix.oracle.opinions import SecondOpinions, is_small
from ortmatrix.oracle.oracle import Expected, Oracle, Origin
from ortmatrix.oracle.reference import NoReference, Reference, Refusals, find_reference, with_loadable_path
from ortmatrix.oracle.second_opinion import with_second_opinion
from ortmatrix.records.case import Against, Case, DataSet
from ortmatrix.records.values import Lazy, Values, size_of
from ortmatrix.runtimes.pool import Workers

SETS_FOR_SIZE = 32
WORTH_INFERRING = 2**17  # bytes of inputs and outputs


async def build_oracle(workers: Workers, given: Case) -> Oracle:
    """Find the outputs to expect. The result does not depend on which targets the run has."""
    if given.against:
        return await _variant_oracle(workers, given, given.against)
    case = await with_loadable_path(workers, given)
    axes = AxisFaults(workers, case)
    return _with_axes(await _expected_outputs(workers, given, case, axes), axes)


async def _expected_outputs(workers: Workers, given: Case, case: Case, axes: AxisFaults) -> Oracle:
    if case.loop is None and all(_has_all_outputs(case, data_set) for data_set in case.data_sets):
        oracle = _by_own_outputs(workers, given, case, None)
        await oracle.measurements.find_random_outputs()
        await axes.examine()
        return replace(oracle, tensor_bytes=await _tensor_bytes(case))
    wants_second_opinion = not (case.exact or case.from_source)
    if wants_second_opinion and is_small(case):
        workers.side_process.warm_up()
    reference = await find_reference(workers, case)
    await axes.examine(reference)
    if isinstance(reference, NoReference):
        return _by_own_outputs(workers, given, case, reference)
    if case.loop:
        reference = await unrolled(workers, case, case.loop, reference)
    oracle = _by_reference(workers, given, case, reference, axes)
    await oracle.measurements.find_random_outputs()
    return await with_second_opinion(SecondOpinions(workers), oracle) if wants_second_opinion else oracle


def _with_axes(oracle: Oracle, axes: AxisFaults) -> Oracle:
    """Add the notes on the model's axes and, if one is faulty, a last data set that shows it."""
    if oracle.rival or oracle.expected.origin is Origin.SECOND_OPINION:
        axes.forget_wrong_shapes()
    examples = axes.examples(oracle.data_sets[-1])
    return replace(
        oracle,
        data_sets=joined(oracle.data_sets, examples),
        expected=replace(oracle.expected, outputs=joined(oracle.expected.outputs, [None] * len(examples))),
        notes=(*axes.report.notes, *oracle.notes),
        axes=axes,
    )


async def _variant_oracle(workers: Workers, given: Case, against: Against) -> Oracle:
    baseline = await run_baseline(workers, against)
    oracle = await build_oracle(workers, baseline.leading(given))
    own, random = await oracle.measurements.reference(), oracle.measurements.random
    baseline = await asyncio.to_thread(baseline.with_losses, given, own, random)
    return replace(oracle, given=given, baseline=baseline)


def _has_all_outputs(case: Case, data_set: DataSet) -> bool:
    """Whether no reference is needed. A source model may give only some of the outputs."""
    if data_set.outputs is None:
        return False
    return not case.from_source or all(port.name in data_set.outputs for port in case.facts.outputs)


async def _tensor_bytes(case: Case) -> int:
    """Estimate the bytes of one run, from which deadlines follow when no reference was timed."""
    largest = max(case.data_sets[:SETS_FOR_SIZE], key=lambda data_set: size_of(data_set.inputs.values()))
    ends = size_of([*largest.inputs.values(), *(largest.outputs or {}).values()])
    if ends < WORTH_INFERRING or not GROWERS & case.facts.operators:
        return ends
    shapes = {name: value.shape for name, value in largest.inputs.items() if isinstance(value, np.ndarray)}
    return max(ends, (await asyncio.to_thread(infer_sizes, case.model, [shapes]))[0].total)


def _by_own_outputs(workers: Workers, given: Case, case: Case, lacking: NoReference | None) -> Oracle:
    """Expect the case's own outputs. `lacking` says why no reference supplied those that it lacks."""
    outputs = Lazy(len(case.data_sets), lambda index: case.data_sets[index].outputs)
    origin = (Origin.NOWHERE, "") if lacking else (Origin.GIVEN, case.outputs_from)
    expected, measurements = Expected(*origin, outputs), Measurements(workers, case, lacking)
    return Oracle(
        given, case.model, case.facts, case.data_sets, expected, measurements, lacking, notes=case.notes
    )


def _by_reference(workers: Workers, given: Case, case: Case, whole: Reference, axes: AxisFaults) -> Oracle:
    refusals = Refusals.of(whole, axes.explains)
    reference = whole.without(refusals.dropped)

    def outputs(index: int) -> Values | None:
        own = reference.data_sets[index].outputs or {}
        if own and not case.from_source:
            return own
        return (reference.seen.outputs(index) or {}) | own or None

    name = (
        f"{case.outputs_from}, and {reference.target} for the rest" if case.from_source else reference.target
    )
    return Oracle(
        given,
        case.model,
        case.facts,
        reference.data_sets,
        Expected(Origin.REFERENCE, str(name), Lazy(len(reference.data_sets), outputs)),
        Measurements(workers, case, reference),
        reference,
        notes=(*case.notes, *refusals.notes()),
        doubts=tuple(refusals.doubts()),
    )
