"""Find the models and case folders below the PATHs that a user gives, and give each case a unique name.

A case is named after its file or folder, or by its path below the folder that was searched. Control
characters and bytes that are not UTF-8 are percent-encoded (`caf%E9`), so that a name can be printed and
typed again as a PATH.
"""

import glob
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortmatrix.graph.model_file import MODEL_SUFFIXES
from ortmatrix.inputs.case_folders import case_model
from ortmatrix.inputs.hub import HUB_PREFIX, fetch
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.results import RESULTS_FILE
from ortmatrix.records.text import as_argument, from_argument, printable

_NOT_SEARCHED = ("node_modules", "site-packages", "__MACOSX")


@dataclass(frozen=True)
class FoundModel:
    name: str
    path: Path  # a model file or a case folder
    argument: str  # the PATH that selects just this model
    path_index: int = 0  # which of the user's PATHs led to it


def find_cases(arguments: Sequence[str]) -> list[FoundModel]:
    """Find the models below these PATHs.

    Where two PATHs give the same name, their cases are named as typed.
    """
    found = [
        replace(model, path_index=index)
        for index, argument in enumerate(arguments)
        for model in _find_below(argument)
    ]
    # A model that is named twice belongs to the first PATH that names it.
    found = list({(model.path.absolute(), model.name): model for model in reversed(found)}.values())[::-1]
    indices_by_name: dict[str, set[int]] = {}
    for model in found:
        indices_by_name.setdefault(model.name, set()).add(model.path_index)
    clashing = {
        path_index for indices in indices_by_name.values() if len(indices) > 1 for path_index in indices
    }
    found = [
        replace(model, name=_name_as_typed(model, arguments[model.path_index]))
        if model.path_index in clashing
        else model
        for model in found
    ]
    # Only the extension can tell model.onnx from a model.ort beside it.
    counts = Counter(model.name for model in found)
    return [
        replace(model, name=model.name + model.path.suffix)
        if counts[model.name] > 1 and model.path.is_file()
        else model
        for model in found
    ]


def _name_as_typed(model: FoundModel, argument: str) -> str:
    if argument.startswith(HUB_PREFIX):
        return model.argument
    typed = printable(argument.replace(os.sep, "/"))
    return typed if model.path == from_argument(argument) else f"{typed.rstrip('/')}/{model.name}"


def _find_below(argument: str) -> list[FoundModel]:
    if argument.startswith(HUB_PREFIX):
        return [FoundModel(*model) for model in fetch(argument)]
    path = from_argument(argument)
    try:
        if path.is_file():
            return [FoundModel(printable(path.stem), path, _own_argument(argument, path))]
        if path.exists() and not path.is_dir():
            raise UsageError(f"{argument} is a pipe or a device. Save the model to a file.")
        # A glob arrives unexpanded from a configuration, from quotes, or from a Windows shell.
        if not path.exists() and (matches := sorted(glob.glob(str(path), recursive=True))):  # noqa: PTH207
            paths = [Path(match) for match in matches]
            models = [
                p for p in paths if (case_model(p) if p.is_dir() else p.suffix.lower() in MODEL_SUFFIXES)
            ]
            root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
            if models:
                return [
                    FoundModel(_name_below(root, model), model, as_argument(str(model))) for model in models
                ]
        if not path.is_dir():
            hint = (
                "Use hf://OWNER/REPO/FILE for the hub, or download it first"
                if "://" in argument
                else "Check the path"
            )
            raise UsageError(f"{argument} does not exist. {hint}.")
        if case_model(path):
            name = Path(os.path.abspath(path)).name  # noqa: PTH100
            return [FoundModel(printable(name), path, _own_argument(argument, path))]
        found = [
            FoundModel(_name_below(path, model), model, as_argument(str(model)))
            for model in _walk(path, set())
        ]
    except OSError as error:
        raise cannot_read(error.filename or path, error) from None
    if not found:
        raise UsageError(f"{argument} holds no .onnx or .ort file and no case folder. Check the path.")
    return found


def _own_argument(typed: str, path: Path) -> str:
    return as_argument(typed if Path(typed) == path else str(path))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the models and case folders below a folder. `seen` guards against loops of symbolic links."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in _NOT_SEARCHED:
            continue
        try:
            if not path.is_dir():
                yield from [path] if path.suffix.lower() in MODEL_SUFFIXES else []
            elif case_model(path):
                yield path
            elif path.resolve() not in seen and not _is_output_folder(path):
                yield from _walk(path, seen)
        except OSError:  # it may hold models, so it is listed, and reading it then reports the error
            yield path


def _is_output_folder(folder: Path) -> bool:
    """Whether an earlier run wrote this folder. Its kept cases would duplicate the user's models."""
    return (
        any((folder / name).is_file() for name in (RESULTS_FILE, "diagnosis.json"))
        and (folder / "index.html").is_file()
    )


def _name_below(root: Path, path: Path) -> str:
    relative = path.relative_to(root)
    is_model = path.suffix.lower() in MODEL_SUFFIXES and not os.path.isdir(path)  # noqa: PTH112
    return printable((relative.with_suffix("") if is_model else relative).as_posix())
