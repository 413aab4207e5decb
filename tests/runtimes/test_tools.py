import asyncio
import contextvars
import itertools
import sys

import pytest

from ortmatrix.records.errors import FaultError
from ortmatrix.runtimes.install import cache
from ortmatrix.runtimes.install.tools import Tools, run_tool
from ortmatrix.runtimes.workers.head_start import head_start, run_in_loop, take_side_process

WAITS = """
import pathlib, sys, time
pathlib.Path(sys.argv[1]).touch()
while not pathlib.Path("go").exists():
    time.sleep(0.02)
print("installed")
"""


def test_aborting_one_runs_tools_leaves_anothers_alone(tmp_path):
    def install(name):
        return run_tool([sys.executable, "-IS", "-c", WAITS, name], "install", cwd=tmp_path, timeout=120)

    async def both():
        aborted, other = Tools(), Tools()
        first = asyncio.create_task(aborted.in_thread(lambda: install("first")))
        second = asyncio.create_task(other.in_thread(lambda: install("second")))
        while len(list(tmp_path.iterdir())) < 2:
            await asyncio.sleep(0.02)
        aborted.abort()
        for ended in (first, aborted.in_thread(lambda: install("late"))):
            with pytest.raises(FaultError, match="exit status"):
                await ended
        (tmp_path / "go").touch()
        return await second

    assert asyncio.run(both()) == "installed\n"


def test_a_cache_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    # Root may read any folder, but nobody may open a name that is too long.
    monkeypatch.setenv("ORTMATRIX_CACHE", str(tmp_path / ("x" * 300)))
    assert not cache.is_present("python", "any")
    for use in (cache.list_entries, lambda: cache.ensure("python", "any", print)):
        with pytest.raises(FaultError, match=r"Cannot use the cache at .* too long\. .* ORTMATRIX_CACHE"):
            use()


def test_derived_data_is_worked_out_again_only_for_a_new_source_or_a_damaged_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTMATRIX_CACHE", str(tmp_path))
    calls = itertools.count(1)

    def derived(source):
        return cache.derived("table", source, lambda: next(calls))

    assert [derived(b"a"), derived(b"a"), derived(b"b"), derived(b"b")] == [1, 1, 2, 2]
    (stored,) = tmp_path.rglob("table.json")
    for expected, damage in enumerate((b'{"cut', b"[]", b"null"), 3):
        stored.write_bytes(damage)
        assert derived(b"b") == expected


def test_work_after_a_head_start_sees_the_context_that_flags_set_later():
    setting = contextvars.ContextVar("setting", default="unset")

    async def read():
        return setting.get()

    with head_start():
        setting.set("from a flag")
        assert run_in_loop(read()) == "from a flag"
    assert take_side_process() is None
