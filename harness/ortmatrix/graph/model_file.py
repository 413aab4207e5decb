"""Opens a model file, and explains what the file is if it is not a model.

A missing, empty or cut-off file, a Git LFS pointer, a saved web page, an archive, or a PyTorch, pickle,
TFLite, Keras, GGUF or safetensors file gets one message with the cause. ONNX's checker is not run, because
runtimes load many models that it rejects.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ortmatrix.records.errors import UsageError, cannot_read

MODEL_SUFFIXES = (".onnx", ".ort")
PROTOBUF_LIMIT = 2**31
"""The size of one `.onnx` file. A larger model needs external data."""
# Protobuf stops at 100 levels of messages. A subgraph takes three, and its inputs' shapes five more.
MOST_SUBGRAPHS = 31
"""How deeply If, Loop and Scan nodes may be nested. Protobuf cannot parse a deeper model."""
# For each kind of protobuf message, the numbers of the fields that lead towards a subgraph.
_LEADS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
}
_FIXED_WIDTHS = {1: 8, 5: 4}

_EXPORT = "Export it to ONNX first, with"
# What a failed download or checkout leaves in place of any binary file.
_STAND_INS = {
    rb"\Z": "is empty. Save or download it again.",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "is a Git LFS pointer, not the file. Run `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "is an HTML page. Download the raw file: on the hub, /resolve/ in place of /blob/."
    ),
}
_IMPOSTORS = {
    **_STAND_INS,
    rb"PK\x03\x04.*data\.pkl|\x80[\x02-\x05]": (
        f"is a PyTorch or pickle file, which ortmatrix never opens. {_EXPORT} torch.onnx.export."
    ),
    rb"PK\x03\x04": "is a zip archive, as PyTorch and Keras save. Unpack it, or export it to ONNX.",
    rb"\x1f\x8b": "is a gzip archive. Unpack it first.",
    rb"....TFL3": f"is a TFLite model. {_EXPORT} tf2onnx.",
    rb"\x89HDF": f"is a Keras HDF5 file. {_EXPORT} tf2onnx.",
    rb"GGUF": "is a GGUF file, which onnxruntime does not read. Use the model's ONNX export.",
    rb'....\x00{4}\{"': f"holds safetensors weights and no graph. {_EXPORT} optimum or torch.onnx.export.",
    rb'\s*\{\s*"': "is JSON, perhaps a server's error message, not a model. Download it again.",
}


def stand_in(head: bytes) -> str:
    """If these first bytes are what a failed download leaves, return the cause and the fix."""
    return next((cause for signature, cause in _STAND_INS.items() if re.match(signature, head)), "")


def is_ort_format(path: Path) -> bool:
    return _head(path)[4:8] == b"ORTM"


def load_model(path: Path) -> onnx.ModelProto:
    """Load a model without its external data. Raises UsageError, with the fix, if it is not one."""
    head = _head(path)
    for signature, complaint in _IMPOSTORS.items():
        if re.match(signature, head, re.DOTALL):
            raise UsageError(f"{path} {complaint}")
    if path.stat().st_size >= PROTOBUF_LIMIT:
        raise UsageError(f"{path} is over the 2 GB limit of one ONNX file. Save it with external data.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        if _is_nested_too_deep(path.read_bytes()):
            raise UsageError(
                f"{path} nests If, Loop or Scan nodes over the limit of {MOST_SUBGRAPHS} deep, past which "
                "protobuf does not parse a model. Flatten them."
            ) from None
        # Field 1, the IR version, opens every model that an exporter writes.
        is_damaged = head.startswith(b"\x08") or (path.suffix.lower() == ".ort" and len(head) < 8)
        what = "is cut off or damaged" if is_damaged else "is not an ONNX model"
        raise UsageError(
            f"{path} {what}: its {path.stat().st_size:,} bytes do not parse. Download or export it again."
        ) from None
    # The opsets follow the graph in the file, so a download cut off just there still parses.
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise UsageError(
            f"{path} is cut off or is not an ONNX model: it has no graph outputs or no opset. "
            "Download or export it again."
        )
    if path.suffix.lower() == ".ort":
        raise UsageError(
            f"{path} is an ONNX model that was renamed, and onnxruntime goes by the extension. Name it "
            ".onnx, or convert it with `python -m onnxruntime.tools.convert_onnx_models_to_ort`."
        )
    return model


def _head(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise UsageError(f"{path} is not a regular file. Save the model to one.")
        with path.open("rb") as file:
            return file.read(512)
    except OSError as error:
        raise cannot_read(path, error) from None


def _is_nested_too_deep(data: bytes) -> bool:
    """Whether the subgraphs are nested too deeply, read from the bytes of a model that does not parse."""
    pending = [("model", memoryview(data), 0)]
    try:
        while pending:
            kind, message, depth = pending.pop()
            if depth > MOST_SUBGRAPHS:
                return True
            pending += [
                (_LEADS[kind][number], inner, depth + (kind == "attribute"))
                for number, inner in _messages(message)
                if number in _LEADS[kind]
            ]
    except LookupError:  # it is damaged instead
        pass
    return False


def _messages(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and content of each length-delimited field. Raises LookupError for damage."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 in (0, 2):
            number, at = _varint(message, at)
            if tag & 7 == 2:
                yield tag >> 3, message[at : at + number]
                at += number
        else:
            at += _FIXED_WIDTHS[tag & 7]
    if at > len(message):
        raise IndexError


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for position in range(10):
        number |= (message[at + position] & 127) << 7 * position
        if message[at + position] < 128:
            return number, at + position + 1
    raise IndexError
