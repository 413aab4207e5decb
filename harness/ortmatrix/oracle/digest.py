"""Hashes everything that an oracle is built from. It needs no run, so `--reuse` can check it first.

The processor is left out, since the shards of one run may be made on different ones.
"""

import contextlib
import hashlib
import json

from ortmatrix.oracle.reference import candidates
from ortmatrix.records.case import Case
from ortmatrix.records.errors import FaultError
from ortmatrix.records.wire import encode


def case_digest(case: Case) -> str:
    """Hash the model, data and tolerances that decide the verdict. Returns "" if that cannot be done.

    This reads the whole model, so call it in a thread.
    """
    digest = hashlib.sha256()
    try:
        for path in (case.model, *(case.model.parent / name for name in case.facts.external_files)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return ""
    needs_reference = case.loop is not None
    for data_set in case.data_sets:
        needs_reference |= data_set.outputs is None
        for values in (data_set.inputs, data_set.outputs or {}):
            blob = bytearray()
            described = {name: encode(value, blob) for name, value in values.items()}
            marks = [data_set.name, data_set.generated, dict(data_set.carried)]
            digest.update(json.dumps([marks, described]).encode())
            digest.update(blob)
    judging = (case.tolerance, sorted(case.output_tolerances.items()), case.random, case.exact, case.strict)
    digest.update(repr((judging, case.loop)).encode())
    if case.earlier:
        digest.update(case_digest(case.earlier).encode())
    if against := case.against:
        digest.update(repr((case_digest(against.baseline), against.baseline.name, against.require)).encode())
        own = [(metric.name, metric.higher_is_better, metric.source) for metric in against.metrics.values()]
        if not all(source for *_, source in own):  # a function from Python may differ with every call
            return ""
        digest.update(repr((own, against.class_axis)).encode())
    if needs_reference:
        with contextlib.suppress(FaultError):
            digest.update(str(candidates()[0]).encode())
    return digest.hexdigest()[:20]
