"""Copies each model that a program loads, since the program may delete or overwrite its file afterwards."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from ortmatrix.graph.external_data import data_span, is_external, leaves_folder, place_data
from ortmatrix.graph.facts import read_facts
from ortmatrix.graph.model_file import is_ort_format, load_model
from ortmatrix.graph.walk import all_tensors
from ortmatrix.records.case import Case, Port
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.text import printable
from ortmatrix.records.wire import Bytes

_ONNX_NAMES = {"float32": "float", "float64": "double"}


class ModelCopies:
    """Makes one copy of a model, however often it is loaded."""

    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._copies: dict[tuple[str, Path], tuple[Case, list[tuple[int, int]]]] = {}

    def case_for(self, path: Path | None, content: Bytes, data_folder: Path) -> Case:
        """Return a case, with no data sets, for the file at `path` or else for `content`.

        Raises UsageError if it is not a whole model. This call blocks.
        """
        try:
            content = path.read_bytes() if path else content
        except OSError as error:
            raise cannot_read(path or data_folder, error) from None
        key = hashlib.sha256(content).hexdigest(), data_folder
        case, stamps = self._copies.get(key, (None, []))
        if case is None or stamps != _stamps(data_folder, case.facts.external_files):
            case = self._copy(path, content, data_folder)
            self._copies[key] = case, _stamps(data_folder, case.facts.external_files)
        return case

    def _copy(self, path: Path | None, content: Bytes, data_folder: Path) -> Case:
        copy = self._new_folder() / ("model.ort" if content[4:8] == b"ORTM" else "model.onnx")
        copy.write_bytes(content)
        # A hard link will not do for the data: `onnx.load` would then refuse the program's own file.
        if path:
            facts = read_facts(path)
            place_data(path, facts.external_files, copy.parent, shutil.copyfile)
            return Case(printable(path.stem), copy, facts, ())
        try:
            tensors = () if is_ort_format(copy) else filter(is_external, all_tensors(load_model(copy)))
            named = {data_span(tensor)[0] for tensor in tensors}
            present = [name for name in named if not leaves_folder(name) and (data_folder / name).is_file()]
            place_data(data_folder / copy.name, present, copy.parent, shutil.copyfile)
            return Case("model", copy, read_facts(copy), ())
        except UsageError as error:
            text = str(error).replace(str(copy), "The model").replace(str(copy.parent), str(data_folder))
            raise UsageError(text) from None


def _stamps(folder: Path, locations: Iterable[str]) -> list[tuple[int, int]]:
    found = [(folder / location).stat() for location in locations if (folder / location).is_file()]
    return [(file.st_size, file.st_mtime_ns) for file in found]


def declared(ports: Iterable[Port]) -> list[tuple[str, str, list[int | str | None]]]:
    """Describe ports as a session would, for a model that no native release can load."""

    def type_of(port: Port) -> str:
        text = f"tensor({_ONNX_NAMES.get(port.dtype, port.dtype)})"
        text = f"map({port.key_dtype},{text})" if port.key_dtype else text
        text = f"seq({text})" if port.kind == "sequence" else text
        return f"optional({text})" if port.optional else text

    return [(port.name, type_of(port), list(port.shape or ())) for port in ports]
