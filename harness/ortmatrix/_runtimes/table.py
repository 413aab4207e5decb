"""Every runtime that a target can name."""

from ortmatrix._records.errors import unknown
from ortmatrix._runtimes.native import Native
from ortmatrix._runtimes.runtime import Runtime
from ortmatrix._runtimes.web import Web

RUNTIMES: dict[str, Runtime] = {runtime.name: runtime for runtime in (Native("onnxruntime", ("cpu",)), Web())}


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise unknown("runtime", name, RUNTIMES)
    return RUNTIMES[name]
