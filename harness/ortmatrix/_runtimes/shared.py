"""What the workers of one run share: a scratch folder, and services that start when first asked for."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

Service = TypeVar("Service")
_SCRATCH_PREFIX = "ortmatrix-run-"


class Shared:
    def __init__(self) -> None:
        _sweep_scratch()
        self.scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-"))
        self._stack = AsyncExitStack()
        self._services: dict[object, Any] = {}
        self._starting = asyncio.Lock()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    async def service(self, opener: Callable[["Shared"], AbstractAsyncContextManager[Service]]) -> Service:
        async with self._starting:
            if opener not in self._services:
                self._services[opener] = await self._stack.enter_async_context(opener(self))
        service: Service = self._services[opener]
        return service

    async def close(self) -> None:
        try:
            await self._stack.aclose()
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)


def _sweep_scratch() -> None:
    """A run that was killed outright cannot remove its own folder, so the next one does."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*-*"):
        import psutil

        owner = folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
