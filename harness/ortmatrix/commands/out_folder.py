"""Protects a command's `--out` folder. ortmatrix replaces only what it wrote, and only with complete files.

A full disk therefore leaves the earlier results as they were. Someone else's page or results file stops the
command before it starts. Two commands with the same `--out` take turns.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ortmatrix.records.errors import UsageError, cannot_write
from ortmatrix.records.results import RESULTS_FILE

WRITTEN_LIST = ".ortmatrix-files.json"
DIGEST_FILE = ".ortmatrix-digest"
LOCK_FILE = ".ortmatrix-lock"
POLL_SECONDS = 0.2
# The second form is that of the first release's pages.
_OUR_PAGE = rb'(?s).*(<meta name="generator" content="ortmatrix|"no-referrer">\s*<title>[^<]*ortmatrix)'
_OUR_JSON = rb'\s*\{\s*"format":\s*\d+,\s*'
# How each file begins when ortmatrix wrote it.
_OUR_HEADS = {
    RESULTS_FILE: _OUR_JSON + rb'"cells":\s*\[\s*(\]|\{\s*"case":)',
    "diagnosis.json": _OUR_JSON + rb'"status":',
    "bisect.json": _OUR_JSON + rb'"tried":\s*\{',
    "oldest.json": _OUR_JSON + rb'"runtimes":',
    "findings.json": _OUR_JSON + rb'"tried":\s*\d',
}


def check_folder(folder: Path, *names: str) -> None:
    """Raise UsageError if one of the named files exists and is not ortmatrix's. By default, a run's."""
    for name in names or (RESULTS_FILE, "index.html"):
        try:
            with (path := folder / name).open("rb") as file:
                head = file.read(4096)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise cannot_write(path, error) from None
        if head and not re.match(_OUR_HEADS.get(name, _OUR_PAGE), head):
            raise UsageError(
                f"{path} was not written by ortmatrix, and would be replaced. Name another --out."
            )


@contextlib.asynccontextmanager
async def claim(folder: Path, say: Callable[[str], None], *names: str) -> AsyncIterator[None]:
    """Lock the folder, waiting for any other command that is writing there. Raises UsageError if it is
    unwritable.
    """
    from filelock import FileLock, Timeout

    check_folder(folder, *names)
    lock, has_warned = FileLock(folder / LOCK_FILE, timeout=0), False
    while not lock.is_locked:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            if not has_warned:
                say(f"Waiting for another ortmatrix to finish with {folder}. Another --out needs no wait.")
            has_warned = True
            await asyncio.sleep(POLL_SECONDS)
        except OSError as error:
            raise cannot_write(folder, error) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def keeping_finished(folder: Path, say: Callable[[str], None], record: str, *others: str) -> Iterator[str]:
    """Keep a finished JSON `record`, with the files and folders in `others`, while the block replaces them.

    They are linked into a folder such as `finished-results` first, so that even SIGKILL cannot lose them.
    That folder goes once `record` is finished again. Yields a note for an unfinished record, or "".
    """
    place = _finished_place(folder, record)
    if _is_finished(folder / record):
        with replacing(place) as draft:
            for name in (record, *others):
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, draft.folder / name, symlinks=True, copy_function=_link)
                elif (folder / name).is_file():
                    _link(folder / name, draft.folder / name)
    is_kept = (place / record).is_file()
    try:
        yield f"The last finished {record} is in {place.name}/, beside this one." if is_kept else ""
    finally:
        if is_kept and _is_finished(folder / record):
            forget_finished(folder, record)
        elif is_kept:
            say(f"This {record} is unfinished. The last finished one is {place / record}.")


def forget_finished(folder: Path, record: str) -> None:
    """Remove what `keeping_finished` kept, now that a later record is finished."""
    if ((place := _finished_place(folder, record)) / record).is_file():
        shutil.rmtree(place, ignore_errors=True)


def _finished_place(folder: Path, record: str) -> Path:
    return _free_name(folder / f"finished-{Path(record).stem}")


def _is_finished(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes()).get("complete", True))
    except (OSError, ValueError, AttributeError):
        return False


def _link(source: str | Path, destination: str | Path) -> None:
    """Give a file a second name. That keeps it, because ortmatrix replaces files and never rewrites them."""
    try:
        os.link(source, destination)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(source, destination)


def page_name(folder: Path, own: str) -> str:
    """Name a command's page `index.html`, or `own` if a run's page is in the same folder."""
    return own if (folder / RESULTS_FILE).exists() else "index.html"


@dataclass(frozen=True)
class Draft:
    folder: Path  # to write into
    home: Path  # where the folder will be once it is complete


@contextlib.contextmanager
def replacing(place: Path, digest: str = "") -> Iterator[Draft]:
    """Yield a draft folder, which replaces `place` if the block ends without an error.

    If `place` holds files that ortmatrix did not write, the draft gets a numbered name beside it.
    """
    try:
        home = _free_name(place)
        draft = home.with_name(f".ortmatrix-draft-{home.name}")
        shutil.rmtree(draft, ignore_errors=True)  # left by a killed run
        draft.mkdir(parents=True)
        try:
            yield Draft(draft, home)
            if digest:
                (draft / DIGEST_FILE).write_text(digest, encoding="ascii")
            (draft / WRITTEN_LIST).write_text(json.dumps(_files_in(draft)), encoding="utf-8")
            if home.exists():
                shutil.rmtree(home)
            draft.rename(home)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise cannot_write(place, error) from None


def is_intact(place: Path, digest: str) -> bool:
    """Tell whether `replacing` wrote the folder for this digest, and no file in it has changed since."""
    if not (
        digest and set(_files_in(place)) == _files_we_wrote(place) and (mark := place / DIGEST_FILE).is_file()
    ):
        return False
    written = (place / WRITTEN_LIST).stat().st_mtime_ns
    unchanged = all((place / name).lstat().st_mtime_ns <= written for name in _files_in(place))
    return unchanged and mark.read_bytes() == digest.encode()


def _free_name(place: Path) -> Path:
    """Return `place`, or a numbered name beside it if someone else's files are there."""
    for number in range(1, 1000):
        candidate = place.with_name(f"{place.name}-{number}") if number > 1 else place
        if candidate.is_file() or candidate.is_symlink():
            continue
        if set(_files_in(candidate)) <= _files_we_wrote(candidate):
            return candidate
    raise UsageError(f"{place} and its numbered namesakes all hold other files. Name another --out.")


def _files_we_wrote(folder: Path) -> set[str]:
    try:
        return {WRITTEN_LIST, *json.loads((folder / WRITTEN_LIST).read_bytes())}
    except (FileNotFoundError, ValueError):
        return set()


def _files_in(folder: Path) -> list[str]:
    start = len(str(folder)) + 1  # plain strings, since pathlib takes longer here than the disk does
    return [f"{at}/{name}"[start:].replace(os.sep, "/") for at, _, names in os.walk(folder) for name in names]
