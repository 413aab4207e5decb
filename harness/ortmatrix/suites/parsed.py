"""Keeps each case of a built suite in parsed form, so that later runs need not parse it again.

Parsing and hashing a thousand small cases takes about as long as the rest of a rerun with `--reuse`.
A suite's folder is in the cache and never changes, so the parsed case is stored beside each case folder, as
one frame of `records.wire`. Users' own case folders are always read afresh.
"""

import contextlib
import functools
import hashlib
import struct
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from pydantic import TypeAdapter

from ortmatrix.inputs.case_folders import read_case_folder
from ortmatrix.oracle.digest import case_digest
from ortmatrix.records.case import Case, DataSet
from ortmatrix.records.errors import UsageError
from ortmatrix.records.files import write_whole
from ortmatrix.records.locations import PACKAGE
from ortmatrix.records.values import size_of
from ortmatrix.records.wire import Frame, decode, encode

MOST_BYTES = 2**18  # a case with more data than this would gain nothing, and take twice the room
# The code that decides what a parsed case holds.
_READERS = ("graph/*.py", "inputs/*.py", "records/*.py", "oracle/digest.py", "suites/parsed.py")
_TENSOR_FIELDS = ("inputs", "outputs")


class SuiteCase(NamedTuple):
    case: Case
    digest: str = ""  # what `case_digest` gives for it, if that is stored


def read_suite_case(suite: Path, name: str) -> SuiteCase:
    """Read a case, whose outputs count as exact. A stored copy that is stale or damaged is written again."""
    folder, stored = suite / name, suite / f"{name}.parsed"
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, struct.error):
        frame = Frame.from_bytes(stored.read_bytes())
        if frame.header["reader"] == _reader_digest():
            return SuiteCase(_from_frame(frame, folder), frame.header["digest"])
    case = replace(read_case_folder(folder, name), exact=True)
    if sum(size_of([*d.inputs.values(), *(d.outputs or {}).values()]) for d in case.data_sets) > MOST_BYTES:
        return SuiteCase(case)
    digest = _lasting_digest(case)
    with contextlib.suppress(UsageError):  # a read-only cache still works
        write_whole(stored, _to_frame(case, digest).to_bytes())
    return SuiteCase(case, digest)


def _lasting_digest(case: Case) -> str:
    """Return the case's digest, or "" if a new release of onnxruntime could change it.

    The digest names the reference's release if the case, or another that it includes, needs the reference.
    """
    has_all_outputs = case.loop is None and all(data_set.outputs is not None for data_set in case.data_sets)
    return case_digest(case) if has_all_outputs and not (case.earlier or case.against) else ""


@functools.cache
def _reader_digest() -> str:
    digest = hashlib.sha256(onnx.__version__.encode())
    for pattern in _READERS:
        for source in sorted(PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _to_frame(case: Case, digest: str) -> Frame:
    blob = bytearray()
    data_sets = [
        _dump(data_set, *_TENSOR_FIELDS)
        | {
            side: {name: encode(value, blob) for name, value in values.items()}
            for side in _TENSOR_FIELDS
            if (values := getattr(data_set, side)) is not None
        }
        for data_set in case.data_sets
    ]
    header = {"reader": _reader_digest(), "model": case.model.name, "data_sets": data_sets}
    return Frame(header | {"case": _dump(case, "model", "data_sets"), "digest": digest}, blob)


def _from_frame(frame: Frame, folder: Path) -> Case:
    blob = bytes(frame.blob)  # copied, so that the tensors are aligned in memory
    data_sets = []
    for stored in frame.header["data_sets"]:
        tensors: dict[str, Any] = {
            side: {name: decode(value, blob) for name, value in stored.pop(side).items()}
            for side in _TENSOR_FIELDS
            if side in stored
        }
        data_sets.append(DataSet(**_load(DataSet, stored), **tensors))
    model = folder / frame.header["model"]
    return Case(**_load(Case, frame.header["case"]), model=model, data_sets=tuple(data_sets))


def _dump(record: Case | DataSet, *left_out: str) -> dict[str, Any]:
    """Turn the fields that differ from their defaults into JSON data."""
    cls: type = type(record)
    return {
        field.name: _adapter(cls, field.name).dump_python(value, mode="json")
        for field in fields(record)
        if field.name not in left_out and (value := getattr(record, field.name)) != field.default
    }


def _load(cls: type, stored: dict[str, Any]) -> dict[str, Any]:
    return {name: _adapter(cls, name).validate_python(value) for name, value in stored.items()}


@functools.cache
def _adapter(cls: type, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(cls.__annotations__[name])
