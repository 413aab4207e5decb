"""Reads a folder of `NAME.npy` and raw `NAME.bin` files as a program. A recording says what they hold."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ortmatrix.commands.diff.programs import Program, ProgramRun, digest_of
from ortmatrix.graph.limits import check_total
from ortmatrix.inputs.arrays import read_arrays
from ortmatrix.records.errors import UsageError, cannot_read, first_few
from ortmatrix.records.values import Tensor, Values, describe, dtype_name, is_float

_SUFFIXES = (".npy", ".bin")
# What a raw file of the right count but another width most likely holds, by the width in bytes.
_FLOATS = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def pair_dumps(a: Program, folder: Path) -> tuple[list[tuple[ProgramRun, ProgramRun]], list[str]]:
    """Pair the folder, or else each of its subfolders, with a run of A. Also lists what is left out."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a recording, or a folder of .npy or .bin dumps.")
    try:
        folders = [folder] if _files(folder) else sorted(folder.glob("*/"), key=_natural_order)
        dumps = [files for own in folders if (files := _files(own))]
    except OSError as error:
        raise cannot_read(folder, error) from None
    pairs, notes, left = [], [], list(a.runs)
    for files in dumps:
        run = _best_run(left, files)
        if run is None:
            notes.append(f"No run of A is left for {_listed(files)}.")
            continue
        left.remove(run)
        known_inputs, known_outputs = run.inputs(), run.outputs() or {}
        inputs, outputs = _read(files, known_inputs), _read(files, known_outputs)
        used = {_plain(name) for name in (*inputs, *outputs)}
        if unused := {name: path for name, path in files.items() if name not in used}:
            notes.append(f"{run.case} has no tensor for {_listed(unused)}.")
        if missing := [name for name in known_inputs if name not in inputs]:
            notes.append(f"B has no dump of {first_few(missing, 5)}, so it was not compared.")
        pairs.append((run, ProgramRun(run.case, run.number, inputs.copy, outputs.copy)))
    if not pairs:
        names = list(dict.fromkeys(name for run in a.runs for name in run.inputs()))
        raise UsageError(
            f"{folder} has no recording.json, and no INPUT.npy or INPUT.bin for an input that A ran with "
            f"({first_few(names, 8) or 'it kept no run'}). Name each file after its input."
        )
    return sorted(pairs, key=lambda pair: a.runs.index(pair[0])), list(dict.fromkeys(notes))


def _files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_dump = path.suffix.lower() in _SUFFIXES and path.is_file() and not path.name.startswith("._")
        if is_dump and (other := files.setdefault(_plain(path.stem), path)) != path:
            raise UsageError(f"{other} and {path.name} are dumps of the same tensor. Keep one.")
    return files


def _plain(name: str) -> str:
    """Replace the characters that a tensor's name may hold and a file's name may not."""
    return re.sub(r'[/\\:*?"<>|]', "_", name)


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _listed(files: Mapping[str, Path]) -> str:
    return first_few([f"{path.parent.name}/{path.name}" for path in files.values()], 5)


def _best_run(runs: list[ProgramRun], files: Mapping[str, Path]) -> ProgramRun | None:
    """Choose the first run with the most inputs among the files, or a later one that equals them."""
    best, most = None, (0, False)
    for run in runs:
        known = run.inputs()
        try:
            dumped = _read(files, known)
        except UsageError:
            dumped = {name: None for name in known if _plain(name) in files}  # the chosen run reports it
        score = (
            len(dumped),
            all(digest_of(value) == digest_of(known[name]) for name, value in dumped.items()),
        )
        if dumped and score > most:
            best, most = run, score
    return best


def _read(files: Mapping[str, Path], known: Values) -> Values:
    values: Values = {}
    for name, like in known.items():
        if (path := files.get(_plain(name))) and isinstance(like, np.ndarray):
            values[name] = _read_npy(path) if path.suffix.lower() == ".npy" else _read_raw(path, like)
    return values


def _read_npy(path: Path) -> Tensor:
    if list(arrays := read_arrays(path)) != [""]:
        raise UsageError(f"{path} holds several arrays. Save one with numpy.save.")
    if arrays[""].dtype.kind not in "biufcU":
        raise UsageError(f"{path} holds {arrays[''].dtype}, which no model takes. Save numbers or text.")
    return arrays[""].astype(arrays[""].dtype.newbyteorder("="))


def _read_raw(path: Path, like: Tensor) -> Tensor:
    """Read bytes as A's type and shape. If their count does not fit, find the type or axis that differs."""
    try:
        check_total({path.name: path.stat().st_size}, f"The values of {path}", "Dump a smaller input.")
        data = path.read_bytes()
    except OSError as error:
        raise cannot_read(path, error) from None
    if dtype_name(like.dtype) == "string":
        raise UsageError(f"{path} stands for text, which raw bytes cannot hold. Save it as .npy.")
    if len(data) == like.nbytes:
        return np.frombuffer(data, like.dtype).reshape(like.shape)
    width, rest = divmod(len(data), like.size or 1)
    if not rest and (other := (_FLOATS if is_float(like.dtype) else _INTEGERS).get(width)):
        values = np.frombuffer(data, other)
        if _is_plausible(values, like):
            return values.reshape(like.shape)
    if not data or len(data) % like.itemsize:
        raise UsageError(
            f"{path} has {len(data):,} bytes, but A's {describe(like)} takes {like.nbytes:,}. "
            "Dump the whole tensor and nothing else, or save it as .npy."
        )
    values = np.frombuffer(data, like.dtype)
    return values.reshape(*like.shape[:-1], -1) if like.ndim and like.size == like.shape[-1] else values


def _is_plausible(values: Tensor, like: Tensor) -> bool:
    """Tell another type from a shorter or longer tensor of A's type, by the size of the values."""
    with np.errstate(all="ignore"):
        if values.itemsize < like.itemsize and not values.nbytes % like.itemsize:
            as_own = np.abs(values.view(like.dtype).astype(np.float64))
            own = np.abs(like.astype(np.float64))
            if own.max() / 1e3 <= as_own.max() <= own.max() * 1e3 and values.dtype != np.float16:
                return False
        sizes = np.abs(values.astype(np.float64))
        if is_float(values.dtype) and values.itemsize > like.itemsize:
            # Two narrow floats read as one wide one give a number, but seldom one of the same size.
            return bool(0.5 < sizes.mean() / np.abs(like.astype(np.float64)).mean() < 2)
        return bool(sizes.max() < 2**31)
