"""Cache entries that are whole or absent, and that runs can share."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from ortmatrix._records.errors import FaultError
from ortmatrix._records.places import cache_folder

# Written last, so an entry without it was cut off. Its time of change is the entry's last use.
MANIFEST = ".ortmatrix-manifest.json"


def entry_path(kind: str, name: str) -> Path:
    return cache_folder() / kind / name


def is_present(kind: str, name: str) -> bool:
    return (entry_path(kind, name) / MANIFEST).is_file()


def ensure(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Returns the entry, first calling `fill` on an empty folder if it is missing or damaged. Blocks."""
    entry = entry_path(kind, name)
    if _is_whole(entry):
        return entry
    from filelock import FileLock  # only a miss pays for the import

    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{name}.lock")):
            if not _is_whole(entry):
                _refill(entry, fill)
    except OSError as error:
        raise FaultError(
            f"Cannot fill the cache at {entry}: {error}. Make room, or set ORTMATRIX_CACHE to another folder."
        ) from None
    return entry


def _refill(entry: Path, fill: Callable[[Path], None]) -> None:
    # Filled in place, because a virtual environment cannot be moved.
    shutil.rmtree(entry, ignore_errors=True)
    entry.mkdir(exist_ok=True)
    try:
        fill(entry)
        sizes = {
            str(path.relative_to(entry)): path.stat().st_size
            for path in entry.rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        }
        (entry / MANIFEST).write_text(json.dumps(sizes), encoding="utf-8")
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise


def _is_whole(entry: Path) -> bool:
    """A damaged install must never be read as a runtime's failure, so every file's size is checked."""
    try:
        sizes = json.loads((entry / MANIFEST).read_bytes())
        # Plain strings: pathlib would take longer than the system calls.
        whole = all(os.stat(f"{entry}/{name}").st_size == size for name, size in sizes.items())  # noqa: PTH116
    except (OSError, ValueError):
        return False
    with contextlib.suppress(OSError):  # a read-only cache still works
        (entry / MANIFEST).touch()
    return whole
