"""Read samples from a folder of files, a stacked `.npy` or `.npz` file, a CSV file or a Python iterable.

Each becomes a `SampleSource`, which reads one sample at a time and knows nothing about the model. Iterables
and compressed files are first copied to a temporary file, so `TMPDIR` needs room for their tensors.
"""

import math
import os
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ortmatrix.graph.limits import check_total
from ortmatrix.inputs.arrays import StoredArray, open_arrays
from ortmatrix.inputs.given import INPUT_SUFFIXES, TABLES, UserValue, read_input_file
from ortmatrix.inputs.python_samples import PythonSamples
from ortmatrix.inputs.scratch import ScratchFile
from ortmatrix.inputs.tables import read_table
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.text import from_argument, listed, printable
from ortmatrix.records.values import Tensor

MOST_SAMPLES = 1_000_000
"""The samples of one model."""
MOST_UNPACKED_BYTES = 64 * 2**30
"""The unpacked size of a `.npz` of samples."""
CHUNK_BYTES = 2**20
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class SampleSource:
    """A numbered set of samples. `name` and `user_values` take the index of a sample."""

    count: int
    name: Callable[[int], str]
    user_values: Callable[[int], list[UserValue]]
    notes: tuple[str, ...] = ()
    is_from_python: bool = False
    is_uniform: bool = False  # every sample is quick to read, and has the types and shapes of the first


def open_samples(samples: str | PythonSamples) -> SampleSource:
    if isinstance(samples, PythonSamples):
        return _from_python(samples)
    path = from_argument(samples)
    try:
        if not samples or not path.exists():
            raise UsageError(f"The samples {samples!r} do not exist. Check the path.")
        if path.is_dir():
            return _from_folder(path)
        if path.suffix.lower() in (".npy", ".npz") and path.is_file():
            return _from_stack(path)
        if path.suffix.lower() in TABLES and path.is_file():
            return _from_table(path)
    except OSError as error:
        raise cannot_read(error.filename or path, error) from None
    raise UsageError(
        f"{path} is not a folder, a stacked .npy or .npz file or a CSV file. Give one, or use --inputs."
    )


def _sample_name(index: int) -> str:
    return f"sample {index}"


def _from_python(batches: PythonSamples) -> SampleSource:
    def user_values(index: int) -> list[UserValue]:
        parts = batches.store.read(index).items()
        if batches.named:
            return [UserValue(name, _sample_name(index), value) for name, value in parts]
        return [UserValue("", _sample_name(index), value, position=int(key)) for key, value in parts]

    return SampleSource(len(batches.store), _sample_name, user_values, is_from_python=True)


def _from_table(path: Path) -> SampleSource:
    rows = read_table(path)
    _check_count(len(rows), path)
    return SampleSource(
        len(rows), lambda index: f"row {index + 1}", lambda index: [UserValue("", str(path), rows[index])]
    )


def _from_folder(folder: Path) -> SampleSource:
    names, others = list[str](), list[str]()
    for name in _files_below(folder):
        if re.search(r"(^|/)test_data_set_\d+/input_\d+\.pb$", name):
            raise UsageError(
                f"{folder} holds test_data_set folders. Put the model beside them, and name their folder "
                "as the PATH, without --samples."
            )
        (names if name.lower().endswith(INPUT_SUFFIXES) else others).append(name)
        _check_count(len(names) + len(others), folder)
    if not names:
        raise UsageError(f"{folder} holds no .npz, .npy, .pb, .json or picture file. Check the path.")
    # Numbers sort by value, as in a file manager, so 2 comes before 10.
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    count = f"{len(others)} file{'s' * (len(others) > 1)}"
    # Reports are published, so the note names no file.
    kinds = listed(sorted({Path(name).suffix.lower() or "no extension" for name in others}), 3)
    notes = [f"Ignored {count} among the samples that cannot hold inputs ({kinds})."] if others else []
    return SampleSource(
        len(names),
        lambda index: printable(names[index]),
        lambda index: read_input_file(folder / names[index]),
        tuple(map(printable, notes)),
    )


def _files_below(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_users_file, folders))
        below = Path(parent).relative_to(folder)
        yield from ((below / name).as_posix() for name in filter(_is_users_file, files))


def _is_users_file(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _check_count(count: int, path: Path) -> None:
    if count > MOST_SAMPLES:
        raise UsageError(f"{path} holds over the limit of {MOST_SAMPLES:,} samples. Give fewer.")


def _from_stack(path: Path) -> SampleSource:
    with open_arrays(path) as members:
        counts = {name: member.shape[0] if member.shape else 0 for name, member in members.items()}
        if len(set(counts.values())) > 1 or not (count := max(counts.values())):
            found = ", ".join(f"{name or 'it'} is {list(member.shape)}" for name, member in members.items())
            raise UsageError(
                f"In {path}, each array's first axis must count the samples, but {found}. "
                "Give what all samples share to --inputs."
            )
        _check_count(count, path)
        sizes = {name or path.name: member.size // count for name, member in members.items()}
        check_total(sizes, f"The arrays of one sample in {path}", "Give smaller samples.")
        if sum(member.size for member in members.values()) > MOST_UNPACKED_BYTES and path.suffix != ".npy":
            raise UsageError(
                f"{path} unpacks to over {MOST_UNPACKED_BYTES // 2**30} GB. Use a folder of files."
            )
        rows = {name: _row_reader(path, member) for name, member in members.items()}

    def user_values(index: int) -> list[UserValue]:
        return [UserValue(name, str(path), row(index)) for name, row in rows.items()]

    return SampleSource(count, _sample_name, user_values, is_uniform=True)


def _row_reader(path: Path, member: StoredArray) -> Callable[[int], Tensor]:
    """Return a function that reads one row of an array from its file.

    It does not use mmap, because every page that was touched would count as our memory.
    """
    if member.fortran and len(member.shape) > 1:  # a row is then scattered over the whole file
        check_total(
            {path.name: member.size}, "Arrays in Fortran order are read whole, and", "Save in C order."
        )
        whole = member.read()
        return lambda index: np.asarray(whole[index])
    shape, dtype, start = member.shape[1:], member.dtype, member.file.tell()
    if member.entry and member.entry.compress_type != zipfile.ZIP_STORED:
        file, start = ScratchFile(), 0
        while chunk := member.file.read(CHUNK_BYTES):
            file.append(chunk)
    else:
        file = ScratchFile(path.open("rb"))
        if member.entry:
            # The data follows the entry's own header: 30 bytes, a name and an extra field.
            at = member.entry.header_offset
            start += at + 30 + sum(struct.unpack("<HH", file.read(at + 26, 4)))
            while member.file.read(CHUNK_BYTES):  # reading it through checks its checksum
                pass
    size = math.prod(shape) * dtype.itemsize

    def row(index: int) -> Tensor:
        if len(data := file.read(start + index * size, size)) < size:
            raise UsageError(f"{path} became shorter during the run. Run again.")
        return np.frombuffer(data, dtype).reshape(shape)

    return row
