"""onnxruntime for Python: each release in its own environment and process."""

from pathlib import Path

from ortmatrix._records import cache
from ortmatrix._records.target import Target
from ortmatrix._runtimes import pypi
from ortmatrix._runtimes.process import ProcessWorker
from ortmatrix._runtimes.runtime import Runtime
from ortmatrix._runtimes.shared import Shared
from ortmatrix._runtimes.worker import Worker

WORKER_SCRIPT = Path(__file__).with_name("python_worker.py")


class Native(Runtime):
    def __init__(self, name: str, providers: tuple[str, ...]) -> None:
        self.name, self.providers = name, providers

    def releases(self, *, refresh: bool = False) -> list[str]:
        return pypi.releases(self.name, refresh=refresh)

    def is_installed(self, target: Target) -> bool:
        return cache.is_present("python", pypi.entry_name(self.name, target.version))

    def install(self, target: Target) -> Path:
        return pypi.install(self.name, target.version)

    async def start(self, target: Target, installed: Path, shared: Shared) -> Worker:
        # -I keeps the user's PYTHONPATH, and this folder's modules, out of the release's environment.
        command: list[str | Path] = [pypi.python_in(installed), "-I", WORKER_SCRIPT, target.provider]
        return await ProcessWorker.spawn(command, shared.new_folder(), {"OPENBLAS_NUM_THREADS": "1"})
