"""Starts the side process before the harness does its own slow imports, while the other cores are idle.

This module must therefore import little. Only the event loop that started the process can use it.
"""

import asyncio
import contextlib
import contextvars
import subprocess
import sys
from asyncio.subprocess import Process
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

SIDE_COMMAND = (sys.executable, "-P", "-m", "ortmatrix.runtimes.workers.side_worker")
Result = TypeVar("Result")
_waiting: list[Process] = []
_loops: list[asyncio.Runner] = []


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """Start the side process now, for the work that this block gives to `run_in_loop`."""
    with asyncio.Runner() as runner:
        if sys.platform != "win32":
            runner.run(_start())
        _loops.append(runner)
        try:
            yield
        finally:
            _loops.pop().run(_stop_if_unused())


def run_in_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """Do as `asyncio.run` does, but in the event loop of `head_start` if there is one."""
    # Flags set context variables, such as the visitor's address, after the loop has copied its own context.
    return _loops[-1].run(work, context=contextvars.copy_context()) if _loops else asyncio.run(work)


def take_side_process() -> Process | None:
    """Hand over the process that was started early, if there is one."""
    return _waiting.pop() if _waiting else None


async def _start() -> None:
    pipe = subprocess.PIPE
    started = asyncio.create_subprocess_exec(
        *SIDE_COMMAND, "warm", stdin=pipe, stdout=pipe, stderr=pipe, limit=2**22, start_new_session=True
    )
    _waiting.append(await started)


async def _stop_if_unused() -> None:
    if process := take_side_process():
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
