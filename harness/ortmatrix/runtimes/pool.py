"""The pool of workers that one command uses. It installs each release once and keeps idle workers warm.

It also sets the deadline of each load and run. That allows for the model's size, its nodes and the
reference's run time, scaled by how slow the target is. `--timeout` replaces it for every target.
"""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from ortmatrix.records.case import ModelFacts
from ortmatrix.records.job import Job, Observation, Trouble
from ortmatrix.records.target import Target
from ortmatrix.runtimes.install.tools import Tools
from ortmatrix.runtimes.runtime import JOB_OPTIONS
from ortmatrix.runtimes.table import runtime_named
from ortmatrix.runtimes.workers.memory import MemoryBudget
from ortmatrix.runtimes.workers.shared import Shared
from ortmatrix.runtimes.workers.side_process import SideProcess
from ortmatrix.runtimes.workers.supervisor import Supervisor, write_canary

INSTALLS_AT_ONCE = 3
MOST_IDLE = 6
BASE_SECONDS = 60
"""The deadline of a load or a run is this, plus an allowance for the model's size and the target's speed."""


def worker_key(target: Target) -> Target:
    """Drop the options that each job carries. Targets with the same key can share a worker."""
    kept = tuple(
        option for option in target.options if "".join(option[0].partition(".")[:2]) not in JOB_OPTIONS
    )
    return replace(target, options=kept)


class Workers:
    """Lends out supervised workers. Leaving its `async with` block stops every process that it started."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self.shared = Shared()
        self.side_process = SideProcess(self.shared)
        self.room = MemoryBudget()
        # The releases to try as the reference. The first case that needs them lists them for all the others.
        self.references: Sequence[Target] = ()
        self._installs: dict[Target, asyncio.Task[Path]] = {}
        self._tools = Tools()
        self._installing = asyncio.Semaphore(INSTALLS_AT_ONCE)
        self._supervisors: set[Supervisor] = set()
        self._idle: list[tuple[Target, Supervisor]] = []  # the longest idle first
        self._turns: dict[Target, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._canary = functools.cache(lambda: write_canary(self.shared.scratch / "canary.onnx"))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._tools.abort()
        try:
            for task in self._installs.values():
                task.cancel()
            stopping = [supervisor.retire(healthy=False) for supervisor in self._supervisors]
            await asyncio.gather(
                *stopping, self.side_process.close(), *self._installs.values(), return_exceptions=True
            )
        finally:
            await self.shared.close()

    def install(self, target: Target) -> asyncio.Task[Path]:
        """Start installing the target's release, unless that has begun already. Returns the task."""

        async def in_turn() -> Path:
            async with self._installing:
                return await self._tools.in_thread(functools.partial(runtime_named(key.runtime).install, key))

        key = worker_key(target)
        if key not in self._installs:
            self._installs[key] = asyncio.create_task(in_turn())
        return self._installs[key]

    def new_supervisor(self, target: Target) -> Supervisor:
        """Make a supervisor that is the caller's alone. Its worker is stopped with all the others."""
        key = worker_key(target)
        runtime = runtime_named(key.runtime)
        supervisor = Supervisor(
            key, runtime, lambda: asyncio.shield(self.install(key)), self.shared, self._canary
        )
        self._supervisors.add(supervisor)
        return supervisor

    @contextlib.asynccontextmanager
    async def borrow(self, target: Target) -> AsyncIterator[Supervisor]:
        """Lend the supervisor of an idle, warm worker for the target, or else a new supervisor."""
        key = worker_key(target)
        if idle := [entry for entry in self._idle if entry[0] == key]:
            self._idle.remove(idle[-1])
            supervisor = idle[-1][1]
        else:
            supervisor = self.new_supervisor(key)
        try:
            yield supervisor
        finally:
            self._idle.append((key, supervisor))
        if len(self._idle) > MOST_IDLE:
            await self._end(self._idle[:1])

    async def observe(self, job: Job, *, fresh: bool = False) -> Observation:
        """Run a job and return what happened, unjudged. Callers take turns at one worker for each target.

        With `fresh`, the job is the first of a new worker. Use `Lab.check` to get a verdict.
        """
        key = worker_key(job.target)
        async with self._turns[key], self.borrow(key) as supervisor, self.room.taken(job.facts.size):
            if fresh:
                await supervisor.refresh()
            seen = await supervisor.observe(job)
            if Trouble.KILLED in seen.trouble:
                seen = await supervisor.observe(job)
            if seen.first_failure and seen.first_failure.status.failed:
                supervisor.suspect()
            return seen

    async def release(self, target: Target) -> None:
        """Stop the idle workers of a target that will not be needed again soon."""
        await self._end([entry for entry in self._idle if entry[0] == worker_key(target)])

    async def release_all(self) -> None:
        await self._end(self._idle)

    async def _end(self, entries: list[tuple[Target, Supervisor]]) -> None:
        self._idle = [entry for entry in self._idle if entry not in entries]
        for _, supervisor in entries:
            await supervisor.retire()
            self._supervisors.discard(supervisor)

    def deadline(
        self, target: Target, facts: ModelFacts, reference_ms: float = 0, tensor_bytes: int = 0
    ) -> float:
        """Return the seconds that the target may take to load the model, or to run it once."""
        # A native release gets through a megabyte of tensors in a millisecond or two.
        return self._timeout or _fitting_deadline(target, facts, max(reference_ms, 2 * tensor_bytes / 2**20))

    def patience(self, target: Target, facts: ModelFacts) -> float:
        """Return the reference's deadline. `--timeout` can lengthen it, but never shortens it."""
        return max(self._timeout or 0, _fitting_deadline(target, facts, 0))


def _fitting_deadline(target: Target, facts: ModelFacts, reference_ms: float) -> float:
    # About 1 natively, 4 on WASM and 80 on software WebGPU, which also compiles a shader for each node.
    slowness = runtime_named(target.runtime).cost(target) / 0.005
    loading = facts.size / 2**20 * 0.1 * min(slowness, 10)
    return round(BASE_SECONDS + loading + slowness * (facts.nodes * 0.002 + reference_ms / 40))
