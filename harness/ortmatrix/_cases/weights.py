"""Loading external weights. Only chores do this, never the harness's own process."""

from pathlib import Path

import onnx

from ortmatrix._cases.external_data import data_span
from ortmatrix._cases.model_file import load_model
from ortmatrix._cases.walk import all_tensors


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def read_external(tensor: onnx.TensorProto, folder: Path) -> bytes:
    """Not `onnx.load`, which refuses linked files. The locations were checked when the model was read."""
    location, offset, length = data_span(tensor)
    with (folder / location).open("rb") as file:
        file.seek(offset)
        return file.read(length)


def inline(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def load_with_weights(path: Path) -> onnx.ModelProto:
    model = load_model(path)
    for tensor in filter(is_external, all_tensors(model)):
        inline(tensor, read_external(tensor, path.parent))
    return model
