"""Every runtime that a target can name."""

from ortmatrix._records.errors import unknown
from ortmatrix._runtimes.go.runtime import Go
from ortmatrix._runtimes.native import Native
from ortmatrix._runtimes.node import Node
from ortmatrix._runtimes.react_native.runtime import ReactNative
from ortmatrix._runtimes.runtime import Runtime
from ortmatrix._runtimes.web import Web

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (
        Native("onnxruntime", ("cpu", "coreml")),
        Web(),
        Node(),
        ReactNative(),
        Go(),
        Native("onnxruntime-openvino", ("openvino", "cpu")),
        Native("onnxruntime-webgpu", ("webgpu", "cpu")),
        Native("onnxruntime-gpu", ("cuda", "tensorrt", "cpu")),
        Native("onnxruntime-directml", ("directml", "cpu")),
    )
}


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise unknown("runtime", name, RUNTIMES)
    return RUNTIMES[name]
