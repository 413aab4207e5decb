"""The cache of installed releases, which concurrent runs share, and of each registry's list of releases.

An entry is a folder with a manifest of its files' sizes. One that is incomplete or damaged is installed
again.
"""

import contextlib
import errno
import functools
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortmatrix.records.errors import FaultError, UsageError
from ortmatrix.records.files import write_whole
from ortmatrix.records.locations import cache_folder

# Written last, so an entry without it was cut off. Its time of change is the entry's last use.
MANIFEST = ".ortmatrix-manifest.json"
FILLING = ".ortmatrix-filling"  # ends the name of a file beside an entry while it is being filled
FRESH_SECONDS = 3600


def entry_path(kind: str, name: str) -> Path:
    return cache_folder() / kind / name


def is_present(kind: str, name: str) -> bool:
    """Tell whether an entry is installed. An unreadable one counts as absent, and `ensure` then says why."""
    return os.path.isfile(entry_path(kind, name) / MANIFEST)  # noqa: PTH113


def ensure(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return the entry's folder, first calling `fill` on an empty one if it is missing or damaged."""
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
        raise _unusable(entry, error) from None
    return entry


def _unusable(path: Path, error: OSError) -> FaultError:
    fix = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check its owner and permissions"
    return FaultError(
        f"Cannot use the cache at {path}: {error.strerror or error}. "
        f"{fix}, or set ORTMATRIX_CACHE to another folder."
    )


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size: int
    last_used: float | None  # None when its install was cut off


def list_entries() -> list[CacheEntry]:
    """List only the folders that `ensure` made, since the cache may share a folder with the user's files."""
    entries = []
    try:
        with contextlib.suppress(FileNotFoundError):
            os.scandir(cache_folder()).close()  # glob takes an unreadable folder for an empty one
        for path in sorted(cache_folder().glob("*/*/")):
            is_whole = (path / MANIFEST).is_file()
            if is_whole or path.with_name(path.name + FILLING).is_file():
                size = sum(file.lstat().st_size for file in path.rglob("*"))
                entries.append(
                    CacheEntry(path, size, (path / MANIFEST).stat().st_mtime if is_whole else None)
                )
    except OSError as error:
        raise _unusable(Path(error.filename or cache_folder()), error) from None
    return entries


def remove(entry: CacheEntry) -> bool:
    """Delete an entry. Returns False if another run is installing it right now."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(entry.path.with_name(f"{entry.path.name}.lock"), timeout=0):
            shutil.rmtree(entry.path, ignore_errors=True)
            entry.path.with_name(entry.path.name + FILLING).unlink(missing_ok=True)
    except Timeout:
        return False
    except OSError as error:
        raise _unusable(entry.path, error) from None
    return True


def _refill(entry: Path, fill: Callable[[Path], None]) -> None:
    # Filled in place, because a virtual environment cannot be moved.
    shutil.rmtree(entry, ignore_errors=True)
    mark = entry.with_name(entry.name + FILLING)
    mark.touch()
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
    finally:
        mark.unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    """Check every file's size, so that a damaged install is never mistaken for a runtime's failure."""
    try:
        sizes = json.loads((entry / MANIFEST).read_bytes())
        # Plain strings: pathlib would take longer than the system calls.
        folder = f"{entry}/"
        whole = all(os.stat(folder + name).st_size == size for name, size in sizes.items())  # noqa: PTH116
    except (OSError, ValueError):
        return False
    with contextlib.suppress(OSError):  # a read-only cache still works
        (entry / MANIFEST).touch()
    return whole


def listing(name: str, fetch: Callable[[], dict[str, Any]], *, refresh: bool = False) -> dict[str, Any]:
    """Return a registry's answer, calling `fetch` at most once an hour.

    When the registry cannot be reached, an older answer is used, unless `refresh` demands a new one.
    """
    path = cache_folder() / "listings" / f"{name}.json"
    kept: dict[str, Any] | None = None
    with contextlib.suppress(OSError, ValueError):
        kept = _parsed(path.read_bytes())
    if kept is not None and not refresh and time.time() - path.stat().st_mtime < FRESH_SECONDS:
        return kept
    try:
        fetched = fetch()
    except FaultError:
        if kept is None or refresh:
            raise
        return kept
    with contextlib.suppress(UsageError):  # a read-only cache still works
        write_whole(path, json.dumps(fetched))
    return fetched


def derived(name: str, source: bytes, derive: Callable[[], Any]) -> Any:
    """Return JSON data that is slow to work out, calling `derive` only when its `source` has changed."""
    path, digest = cache_folder() / "derived" / f"{name}.json", hashlib.sha256(source).hexdigest()
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(path.read_bytes())[digest]
    data = derive()
    with contextlib.suppress(UsageError):  # a read-only cache still works
        write_whole(path, json.dumps({digest: data}))
    return data


@functools.lru_cache(maxsize=8)
def _parsed(text: bytes) -> Any:
    """Parse a listing once, since each case of a run asks which release is the newest."""
    return json.loads(text)
