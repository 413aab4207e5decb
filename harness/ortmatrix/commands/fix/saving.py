"""Writes a fixed model into the output folder, where it may replace only an earlier result of `fix`."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from ortmatrix.engine.lab import Lab
from ortmatrix.graph.external_data import REPACKED_FILE, is_external
from ortmatrix.graph.model_file import is_ort_format, load_model
from ortmatrix.graph.walk import all_tensors
from ortmatrix.records.case import Case
from ortmatrix.records.errors import UsageError, cannot_write
from ortmatrix.records.files import read_text
from ortmatrix.records.fix import FIX_FILE, Fix
from ortmatrix.records.target import Target


class FixFolder:
    """The output folder. `written` has the hash of each file that this or an earlier `fix` put there."""

    def __init__(self, out: Path, cases: Iterable[Case]) -> None:
        """Raises UsageError if the folder has someone else's `fix.json`."""
        self._out, self.written = out, _written_earlier(out)
        self._in_use = {
            (case.model.parent / name).resolve()
            for case in cases
            for name in (case.model.name, *case.facts.external_files)
        }

    async def save(self, lab: Lab, case: Case, stem: str, native: Target) -> Path:
        """Write the case's model as `stem`.fixed.onnx, or with a number if that name is taken."""
        suffix = ".ort" if is_ort_format(case.model) else ".onnx"
        names = (f"{stem}.fixed{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
        name = next(name for name in names if self._is_free(name) and self._is_free(f"{name}.data"))
        files = {name: case.model}
        if case.facts.external_files:
            # A data file of its own has no unused weights, and cannot clash with the original's.
            folder, seconds = lab.new_folder(), lab.patience(native, case.facts)
            await lab.call(
                "graph.external_data:repack",
                seconds=seconds,
                model=str(case.model.absolute()),
                folder=str(folder),
                external=True,
            )
            _point_at(folder / "model.onnx", f"{name}.data")
            files = {f"{name}.data": folder / REPACKED_FILE, name: folder / "model.onnx"}
        self._put(files)
        return self._out / name

    def _is_free(self, name: str) -> bool:
        path = self._out / name
        if not os.path.lexists(path):
            return True
        return path.resolve() not in self._in_use and path.is_file() and self.written.get(name) == _hash(path)

    def _put(self, files: dict[str, Path]) -> None:
        drafts = {name: self._out / f".{name}.{os.getpid()}.tmp" for name in files}
        try:
            for name, source in files.items():
                shutil.copyfile(source, drafts[name])
            for name, draft in drafts.items():
                self.written[name] = _hash(draft)
                self._in_use.add(draft.replace(self._out / name).resolve())
        except OSError as error:
            raise cannot_write(self._out / name, error) from None
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


def _written_earlier(out: Path) -> dict[str, str]:
    if not (path := out / FIX_FILE).exists():
        return {}
    try:
        earlier = Fix.model_validate_json(read_text(path))
    except ValidationError:
        earlier = Fix()
    if not earlier.ortmatrix:
        raise UsageError(f"{path} was not written by ortmatrix, and would be replaced. Name another --out.")
    return {name: digest for name, digest in earlier.written.items() if (out / name).is_file()}


def _point_at(model: Path, data_file: str) -> None:
    proto = load_model(model)
    for tensor in filter(is_external, all_tensors(proto)):
        next(entry for entry in tensor.external_data if entry.key == "location").value = data_file
    model.write_bytes(proto.SerializeToString())


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
