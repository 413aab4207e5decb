"""Read and write single values as `.pb` files, the format of ONNX's own test data.

A file does not say whether it holds a TensorProto, SequenceProto, MapProto or OptionalProto, so every
function here needs the port that the value is for.
"""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ortmatrix.graph.limits import check_shape
from ortmatrix.graph.model_file import stand_in
from ortmatrix.records.case import Port
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.values import Tensor, Value
from ortmatrix.records.wire import numpy_dtype

STREAMED_ABOVE = 2**18  # bytes
RAW_DATA_TAG = bytes([onnx.TensorProto.RAW_DATA_FIELD_NUMBER << 3 | 2])


def read_named_value(path: Path, port: Port) -> tuple[str, Value]:
    """Read a `.pb` file. Returns the name stored in it, which may be empty, and the value."""
    kinds = {"tensor": onnx.TensorProto, "sequence": onnx.SequenceProto, "map": onnx.MapProto}
    message = onnx.OptionalProto() if port.optional else kinds[port.kind]()
    try:
        data = path.read_bytes()
        # An empty optional, with no name, is written as no bytes.
        if data and (complaint := stand_in(data[:512])):
            raise UsageError(f"{path} {complaint}")
        message.ParseFromString(data)
        del data  # otherwise a large tensor would be in memory three times
        if isinstance(message, onnx.TensorProto):
            check_shape(message.dims, str(path), "Write it again.")
        return message.name, _value(message)
    except OSError as error:
        raise cannot_read(path, error) from None
    except (DecodeError, ValueError, TypeError, KeyError, IndexError) as error:
        raise UsageError(
            f"{path} is not a valid {type(message).__name__} ({error}). Write it with onnx.numpy_helper."
        ) from None


def _value(message: object) -> Value:
    match message:
        case onnx.TensorProto():
            if message.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("it points at another file")
            return numpy_helper.to_array(message)
        case onnx.SequenceProto():
            items = (*message.tensor_values, *message.sequence_values, *message.map_values)
            return [_value(item) for item in (*items, *message.optional_values)]
        case onnx.MapProto():
            keys: list[int | str] = [*message.keys, *(key.decode() for key in message.string_keys)]
            values = _value(message.values)
            assert isinstance(values, list)
            return dict(zip(keys, values, strict=True))
    assert isinstance(message, onnx.OptionalProto)
    contents = [value for field, value in message.ListFields() if field.name.endswith("_value")]
    return _value(contents[0]) if contents else None


def write_value(path: Path, value: Value, port: Port) -> None:
    if isinstance(value, np.ndarray) and _is_plain_and_large(value) and not port.optional:
        _stream(path, value, port.name)
        return
    message: onnx.TensorProto | onnx.SequenceProto | onnx.MapProto | onnx.OptionalProto
    if port.optional:
        message = onnx.OptionalProto()
        if isinstance(value, list):
            message.elem_type = onnx.OptionalProto.SEQUENCE
            message.sequence_value.CopyFrom(_sequence(value))
        elif isinstance(value, np.ndarray):
            message.elem_type = onnx.OptionalProto.TENSOR
            message.tensor_value.CopyFrom(to_tensor_proto(value))
    elif isinstance(value, list):
        message = _sequence(value)
    elif isinstance(value, dict):
        message = _map(value)
    else:
        message = to_tensor_proto(np.zeros(0, numpy_dtype(port.dtype)) if value is None else value)
    message.name = port.name
    path.write_bytes(message.SerializeToString())


def _is_plain_and_large(tensor: Tensor) -> bool:
    return tensor.nbytes > STREAMED_ABOVE and tensor.dtype.kind in "biufc" and tensor.dtype.isbuiltin == 1


def _stream(path: Path, tensor: Tensor, name: str) -> None:
    """Write the same bytes as protobuf would, without the three copies of the data that it makes.

    This works because `raw_data` is serialised last: the rest of the message is followed by that field's tag,
    its length as a varint, and the tensor's memory.
    """
    element_type = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    head = onnx.TensorProto(name=name, dims=tensor.shape, data_type=element_type).SerializeToString()
    *digits, last = (tensor.nbytes >> shift & 127 for shift in range(0, tensor.nbytes.bit_length(), 7))
    length = bytes([*(digit | 128 for digit in digits), last])
    with path.open("wb") as file:
        file.writelines([head, RAW_DATA_TAG, length, np.ascontiguousarray(tensor).data])


def to_tensor_proto(tensor: Tensor, name: str = "") -> onnx.TensorProto:
    return numpy_helper.from_array(tensor.astype(object) if tensor.dtype.kind == "U" else tensor, name)


def _sequence(items: list[Value]) -> onnx.SequenceProto:
    message = onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR)
    for item in items:
        if isinstance(item, dict):
            message.elem_type = onnx.SequenceProto.MAP
            message.map_values.append(_map(item))
        elif isinstance(item, list):
            message.elem_type = onnx.SequenceProto.SEQUENCE
            message.sequence_values.append(_sequence(item))
        else:
            message.tensor_values.append(to_tensor_proto(np.asarray(item)))
    return message


def _map(entries: dict[int | str, Value]) -> onnx.MapProto:
    message = onnx.MapProto(key_type=onnx.TensorProto.INT64, values=_sequence(list(entries.values())))
    for key in entries:
        if isinstance(key, str):
            message.key_type = onnx.TensorProto.STRING
            message.string_keys.append(key.encode())
        else:
            message.keys.append(int(key))
    return message
