"""Read `.npy` and `.npz` files safely: each header is checked before its data, and nothing is unpickled."""

import contextlib
import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ortmatrix.graph.limits import check_shape, check_total
from ortmatrix.graph.model_file import stand_in
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.values import Tensor

SAVE_AGAIN = "Save plain arrays with numpy.save or numpy.savez."
_DAMAGE_ERRORS = (
    *(ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError),  # from a header
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError),  # from an archive
)


@dataclass(frozen=True)
class StoredArray:
    """One array whose header has been read. `file` is positioned at the first byte of its data."""

    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool
    entry: zipfile.ZipInfo | None  # None in a `.npy`

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Tensor:
        order = "F" if self.fortran else "C"
        return np.frombuffer(self.file.read(self.size), self.dtype).reshape(self.shape, order=order)  # type: ignore[call-overload,no-any-return]


def read_arrays(path: Path) -> dict[str, Tensor]:
    """Read all the arrays of a file, by name. An array that was saved without a name has the name ""."""
    with open_arrays(path) as members:
        sizes = {name or path.name: member.size for name, member in members.items()}
        check_total(
            sizes, f"The arrays of {path}", "Give smaller ones, or stack them in one file for --samples."
        )
        return {name: member.read() for name, member in members.items()}


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Open a file and read only its headers. Damage that shows while the caller reads is a UsageError too."""
    try:
        with path.open("rb") as file, contextlib.ExitStack() as inner:
            head = file.read(512)
            file.seek(0)
            if head.startswith(npy.MAGIC_PREFIX):
                yield {"": _read_header(file, path.stat().st_size, str(path), None)}
            elif head.startswith(b"PK"):
                yield _archive_members(inner.enter_context(zipfile.ZipFile(file)), path, inner)
            else:
                raise UsageError(f"{path} {stand_in(head) or _why_not_numpy(head)}")
    except OSError as error:
        raise cannot_read(path, error) from None
    except _DAMAGE_ERRORS as error:
        raise UsageError(f"{path} is cut off or damaged ({error!s:.100}). Copy or save it again.") from None


def _why_not_numpy(head: bytes) -> str:
    if head.startswith(b"\x80"):
        return f"holds pickled objects, which are never loaded. {SAVE_AGAIN}"
    kind = "is text, not" if head.isascii() and b"\0" not in head else "is not"
    return f"{kind} a numpy file. {SAVE_AGAIN}"


def _archive_members(
    archive: zipfile.ZipFile, path: Path, closing: contextlib.ExitStack
) -> dict[str, StoredArray]:
    members = {}
    for entry in archive.infolist():
        if entry.filename.endswith("data.pkl"):
            raise UsageError(f"{path} is a PyTorch file, whose pickles are never loaded. {SAVE_AGAIN}")
        if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/"):
            name = entry.filename.removesuffix(".npy")
            if name in members:
                raise UsageError(f"{path} holds {name!r} twice. Keep one.")
            file = closing.enter_context(archive.open(entry))
            members[name] = _read_header(file, entry.file_size, f"{name!r} in {path}", entry)
    if not members:
        raise UsageError(f"{path} holds no arrays. {SAVE_AGAIN}")
    return {"": members["arr_0"]} if list(members) == ["arr_0"] else members


def _read_header(file: IO[bytes], length: int, what: str, entry: zipfile.ZipInfo | None) -> StoredArray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise UsageError(f"{what} holds pickled objects, which are never loaded. {SAVE_AGAIN}")
    check_shape(shape, what, "Save it again.")
    member = StoredArray(file, shape, dtype, fortran, entry)
    if file.tell() + member.size > length:
        raise EOFError(f"its shape {list(shape)} needs {member.size:,} bytes")
    return member
