"""A chore: a piece with only its own weights, so that a reproducer does not drag whole data files along."""

from pathlib import Path

import onnx

from ortmatrix._cases.model_file import load_model
from ortmatrix._cases.walk import all_tensors
from ortmatrix._cases.weights import inline, is_external, read_external

DATA_FILE = "model.onnx.data"
ALIGNMENT = 4096


def repack(model: str, folder: str, external: bool) -> None:
    """Writes `folder`/model.onnx, with the external tensors inside it or in one small file beside it."""
    source, destination = Path(model), Path(folder)
    proto = load_model(source)
    for tensor in filter(is_external, all_tensors(proto)):
        data = read_external(tensor, source.parent)
        if not external:
            inline(tensor, data)
            continue
        with (destination / DATA_FILE).open("ab") as file:
            file.write(bytes(-file.tell() % ALIGNMENT))
            entries = {"location": DATA_FILE, "offset": file.tell(), "length": len(data)}
            file.write(data)
        del tensor.external_data[:]
        tensor.external_data.extend(
            onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items()
        )
    (destination / "model.onnx").write_bytes(proto.SerializeToString())
