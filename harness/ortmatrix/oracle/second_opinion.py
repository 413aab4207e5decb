"""Checks the reference itself against second opinions, and overrules it when two of them agree against it.

`onnx.reference` is asked first. It has bugs too, so when it disagrees with the reference, these decide, in
order: a float64 evaluation, the reference's own release with exact integer kernels, and the WASM build. A
source that shares the reference's kernels can overrule the reference, but cannot clear it.

The WASM build shares most of the reference's source, and so its faults. Where the catalogue knows that this
model meets one of those, the evaluator alone overrules the reference. If it cannot run, the case is in doubt.
"""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ortmatrix.causes.catalogue import Cause
from ortmatrix.causes.evidence import Evidence
from ortmatrix.causes.exposure import silent_faults
from ortmatrix.judge.messages import FLOAT64
from ortmatrix.oracle.opinions import (
    EVALUATOR,
    MOST_BYTES,
    Opinion,
    SecondOpinions,
    is_small,
    resolvable,
    share_kernels,
)
from ortmatrix.oracle.oracle import Expected, Oracle, Origin
from ortmatrix.oracle.reference import Reference, candidates
from ortmatrix.records.case import DataSet
from ortmatrix.records.status import Status
from ortmatrix.records.target import Target
from ortmatrix.records.values import Values, size_of
from ortmatrix.runtimes.places.machine import place_of

FIRST_DATA_SETS = 8
"""The data sets that a second opinion covers, without `--edges`."""
MOST_WITH_EDGES = 20
WASM_BUILD = "onnxruntime-web@latest:wasm,opt=disabled"


async def with_second_opinion(opinions: SecondOpinions, oracle: Oracle) -> Oracle:
    """Return the oracle unchanged, with a note, with other expected outputs, or with a rival answer."""
    case, reference = oracle.case, oracle.reference
    assert isinstance(reference, Reference)
    if not is_small(case):
        return await _unchecked(oracle, reference, f"the model is too large for {EVALUATOR}")
    first = list(itertools.takewhile(_suits_evaluator, case.data_sets[:MOST_WITH_EDGES]))
    first = first if any(data_set.edge for data_set in first) else first[:FIRST_DATA_SETS]
    evaluated = await _evaluate(opinions, oracle, range(len(first)))
    if not evaluated:
        reason = f"{EVALUATOR} cannot run the model" if first else f"its data is too large for {EVALUATOR}"
        return await _unchecked(oracle, reference, reason)
    if not await _differs(oracle, first, evaluated, in_any_way=True):
        return oracle
    faults = await asyncio.to_thread(_known_faults, oracle, reference)
    if not (faults or await _differs(oracle, first, evaluated, in_any_way=False)):
        return oracle
    rival = Expected(Origin.SECOND_OPINION, EVALUATOR, evaluated)
    by_evaluator = [replace(data_set, outputs=run) for data_set, run in zip(first, evaluated, strict=True)]

    # Every build may share a sum that loses precision, so float64 is asked before they are.
    exact = await opinions.float64(oracle.measurements.float64, reference.target, first)
    if await _agrees(oracle, by_evaluator, exact) and not await _agrees(oracle, first, exact):
        return await _judged_by_float64(opinions, oracle, reference.target, exact)

    disagreement = f"ONNX's evaluator, {EVALUATOR}, disagrees with the reference, {reference.target}"
    proof = f"{EVALUATOR} differs, and the model meets a known fault ({faults[0].id})" if faults else ""
    for target in await asyncio.to_thread(_tie_breakers):
        opinion = await opinions.target(target, case, first)
        if await _agrees(oracle, first, opinion):
            if not (faults or share_kernels(target, reference.target)):
                return _noted(oracle, f"{disagreement}. {target} agrees with the reference, so that is used.")
        elif await _agrees(oracle, by_evaluator, opinion):
            proof = f"{EVALUATOR} and {target} agree against it"
            break
    if proof and not case.looped:  # a loop's later inputs came from the reference
        rest = await _evaluate(opinions, oracle, range(len(first), len(case.data_sets)))
        if rest is not None:
            return _noted(
                replace(oracle, expected=replace(rival, outputs=[*evaluated, *rest])),
                f"The reference, {reference.target}, is the one that is wrong: {proof}. "
                f"Every cell is judged against {EVALUATOR} instead.",
            )
    return _noted(
        replace(oracle, rival=rival, doubts=(*oracle.doubts, f"the reference and {EVALUATOR} disagree")),
        f"{disagreement}, and onnxruntime-web could not show which is right. "
        "Store outputs that you trust, or run `ortmatrix setup` if there is no browser.",
    )


def _known_faults(oracle: Oracle, reference: Reference) -> list[Cause]:
    """List the catalogue's faults by which the reference may be wrong on this model. This call blocks."""
    place = place_of(reference.target.provider, reference.seen.details)
    evidence = Evidence(
        Status.MISMATCH,
        reference.target,
        oracle.facts,
        features=place.features if place else (),
        inputs=oracle.data_sets[0].inputs,
        model=oracle.model,
    )
    return silent_faults(evidence)


async def _unchecked(oracle: Oracle, reference: Reference, reason: str) -> Oracle:
    """Say that nothing checked the reference, and put the case in doubt if that has a known fault."""
    faults = await asyncio.to_thread(_known_faults, oracle, reference)
    notes = [
        f"No second opinion checked the reference, {reference.target}, because {reason}. "
        "A fault that it shares with the targets would pass."
    ]
    notes += [
        f"The reference has a known fault whose pattern this model holds: {cause.title} ({cause.id}). "
        f"{''.join(cause.remedies[:1])} To find out, give the outputs of your own model with --expected."
        for cause in faults
    ]
    doubts = [f"the reference may be wrong too, by a known fault ({cause.id})" for cause in faults]
    return replace(oracle, notes=(*oracle.notes, *notes), doubts=(*oracle.doubts, *doubts))


def _tie_breakers() -> list[Target]:
    """List the runtimes that decide between the reference and the evaluator. This call blocks."""
    # This option selects integer kernels that do not saturate, and the release is installed already.
    exact_integers = replace(candidates()[0], options=(("config.session.x64quantprecision", "1"),))
    return [exact_integers, *resolvable([WASM_BUILD])]


def _noted(oracle: Oracle, note: str) -> Oracle:
    return replace(oracle, notes=(*oracle.notes, note))


def _suits_evaluator(data_set: DataSet) -> bool:
    values = [*data_set.inputs.values(), *(data_set.outputs or {}).values()]
    # ONNX says little of what an empty or infinite input gives, so neither side could be called wrong.
    tensors = [value for value in data_set.inputs.values() if isinstance(value, np.ndarray)]
    is_odd = data_set.edge and not all(
        x.size and (x.dtype.hasobject or np.isfinite(x).all()) for x in tensors
    )
    return data_set.outputs is not None and size_of(values) <= MOST_BYTES and not is_odd


async def _judged_by_float64(
    opinions: SecondOpinions, oracle: Oracle, reference: Target, first: Opinion
) -> Oracle:
    """Expect the float64 results. A later data set that the copy cannot run keeps the reference's."""
    runs: list[Values | None] = [*(first.runs or ())]
    for data_set in oracle.case.data_sets[len(runs) :]:
        later = await opinions.float64(oracle.measurements.float64, reference, [data_set])
        runs.append(later.runs[0] if later.runs else data_set.outputs)
    return _noted(
        replace(oracle, expected=Expected(Origin.SECOND_OPINION, FLOAT64, runs)),
        f"The reference, {reference}, is itself off: {FLOAT64} shows its rounding errors piling up, "
        f"and {EVALUATOR} avoids that in float32. Every cell is judged against the float64 result instead.",
    )


async def _evaluate(opinions: SecondOpinions, oracle: Oracle, indices: range) -> list[Values] | None:
    """Return the evaluator's outputs, or None if it fails. Outputs that came with the case are kept."""
    found: list[Values] = []
    for start in indices[::FIRST_DATA_SETS]:
        data_sets = list(oracle.data_sets[start : min(start + FIRST_DATA_SETS, indices.stop)])
        if (runs := (await opinions.evaluator(oracle.case, data_sets)).runs) is None:
            return None
        found += [data_set.outputs or run for data_set, run in zip(data_sets, runs, strict=True)]
    return found


async def _differs(
    oracle: Oracle, data_sets: Sequence[DataSet], runs: Sequence[Values], *, in_any_way: bool
) -> bool:
    """Whether any value differs. The evaluator is often loose about dtypes and shapes, which count only
    with `in_any_way`.
    """
    for index, (data_set, outputs) in enumerate(zip(data_sets, runs, strict=True)):
        verdict = await oracle.compare(index, data_set, outputs, with_metrics=False)
        if verdict.status is Status.MISMATCH and (
            in_any_way or any(output.wrong for output in verdict.outputs)
        ):
            return True
    return False


async def _agrees(oracle: Oracle, data_sets: Sequence[DataSet], opinion: Opinion) -> bool:
    """Whether the opinion matches the outputs that these data sets expect."""
    if opinion.runs is None:
        return False
    for index, (data_set, outputs) in enumerate(zip(data_sets, opinion.runs, strict=True)):
        if not (await oracle.compare(index, data_set, outputs)).status.good:
            return False
    return True
