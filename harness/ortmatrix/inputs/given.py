"""Read the inputs that a user gives, and match each to an input of the model.

This has two stages, because one file may serve several models. A file is first read into `UserValue`s. For
each model, `port_for` then finds the input that a value is for, and `convert_input` converts and checks it.
Arrays are never cast, since that could hide a mistake. JSON and TOML carry no dtype, so their values take the
input's.
"""

import json
import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ortmatrix.graph.model_file import stand_in
from ortmatrix.inputs.arrays import read_arrays
from ortmatrix.inputs.frameworks import is_tensor, to_numpy
from ortmatrix.inputs.options import split_file
from ortmatrix.inputs.ports import check_fit, declared, named_port, shape_fits, with_batch_axis
from ortmatrix.inputs.protobufs import read_named_value
from ortmatrix.records.case import Port
from ortmatrix.records.errors import UsageError, cannot_read
from ortmatrix.records.files import read_text
from ortmatrix.records.text import printable
from ortmatrix.records.values import Tensor, Value, describe, dtype_name, is_float
from ortmatrix.records.wire import numpy_dtype

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff")
TABLES = (".csv", ".tsv")
INPUT_SUFFIXES = (".npz", ".npy", ".pb", ".json", *PICTURES)


@dataclass(frozen=True)
class GivenInput:
    """A user's value that has been converted for a model's input, and checked against it."""

    value: Value
    how: str  # where it came from, for the report


@dataclass(frozen=True)
class UserValue:
    """A value from the user that is not yet matched to a model's input or output."""

    name: str  # empty when the user named none
    origin: str  # the file or sample that it came from, for messages
    content: Any  # an array, parsed JSON, or the Path of a file that is read once its port is known
    spec: str = ""  # the --inputs argument that named its file
    position: int | None = None  # its index, if the sample was a tuple

    @property
    def label(self) -> str:
        return self.name or self.origin


def read_user_values(files: Sequence[str], values: Mapping[str, Any]) -> list[UserValue]:
    """Read the values given directly, and those in `files`, each of which is FILE or INPUT=FILE."""
    user_values = [UserValue(name, "the given values", content) for name, content in values.items()]
    for spec in files:
        name, path = split_file(spec)
        if os.path.isdir(path):  # noqa: PTH112
            raise UsageError(f"{path} is a folder. Give one file to --inputs, or the folder to --samples.")
        user_values += [replace(user_value, spec=spec) for user_value in read_input_file(path, name)]
    return user_values


def read_input_file(path: Path, name: str = "") -> list[UserValue]:
    """Read the values in one file. `name` is the input that the user said the file is for, if any."""
    suffix = path.suffix.lower()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is a pipe or a device. Save the inputs to a file.")
        with path.open("rb") as file:
            head = file.read(512)
    except FileNotFoundError:
        raise UsageError(f"The inputs file {path} does not exist. Check the path.") from None
    except OSError as error:
        raise cannot_read(path, error) from None
    if suffix in TABLES:
        raise UsageError(f"{path} is a table, with a sample in each row. Give it to --samples.")
    if suffix not in INPUT_SUFFIXES:
        raise UsageError(
            f"{path} is not a type of file that holds inputs. Use .npz, .npy, .pb, .json or a picture."
        )
    if complaint := stand_in(head):
        raise UsageError(f"{path} {complaint}")
    content = (
        _read_json(path) if suffix == ".json" else read_arrays(path) if suffix.startswith(".np") else path
    )
    if not isinstance(content, dict) or (name and suffix == ".json"):
        return [UserValue(name, str(path), content)]
    if not content or (name and len(content) > 1):
        raise UsageError(
            f"{path} holds {len(content)} inputs. "
            + (f"Leave out {name}= before the file." if name and content else "Save at least one in it.")
        )
    return [UserValue(name or key, str(path), value) for key, value in content.items()]


def port_for(user_value: UserValue, ports: Sequence[Port]) -> Port | None:
    """Find the input that a value is for, or return None.

    The value's own name decides. If it has none, the name stored in a `.pb` file does, then the file's name,
    and last the rule that only one input can take it. A model that declares no inputs accepts any name.
    """
    if user_value.name:
        return named_port(user_value.name, ports) if ports else Port(user_value.name)
    path, required = Path(user_value.origin), [port for port in ports if not port.has_default]
    inner = read_named_value(path, Port(""))[0] if path.suffix.lower() == ".pb" and len(required) != 1 else ""
    if not ports:
        return Port(inner or path.stem)
    if found := named_port(inner, ports) or named_port(path.stem, ports):
        return found
    if path.suffix.lower() in PICTURES:
        required = [port for port in required if len(port.shape or ()) == 4] or required
    elif isinstance(array := user_value.content, np.ndarray) and len(required) > 1:
        required = [p for p in required if _may_take(p, array)]
    return required[0] if len(required) == 1 else None


def _may_take(port: Port, array: Tensor) -> bool:
    return port.dtype == dtype_name(array.dtype) and shape_fits(port, with_batch_axis(port, array).shape)


def convert_input(
    user_value: UserValue,
    port: Port,
    bounds: tuple[float, float] | None,
    shape: Sequence[int | None] | None,
    *,
    is_sample: bool = False,
) -> GivenInput:
    """Convert a value for an input, and check that it fits. A sample may lack its batch axis.

    `bounds` and `shape` apply only to pictures.
    """
    content, how = user_value.content, f"from {printable(Path(user_value.origin).name)}"
    if isinstance(content, Path) and content.suffix.lower() in PICTURES:
        from ortmatrix.inputs.pictures import read_picture

        value: Value
        value, scaled = read_picture(content, port, bounds, shape)
        how += f", {scaled}"
    elif isinstance(content, Path):
        value = read_named_value(content, port)[1]
    elif is_tensor(content):
        value = _plain_array(to_numpy(content), port, user_value.origin)
    else:
        value = _from_literal(content, port, user_value.origin)
    if is_sample and isinstance(value, np.ndarray):
        value = with_batch_axis(port, value)
    check_fit(port, value, user_value.origin)
    return GivenInput(value, how)


def check_shared_dims(
    ports: Sequence[Port], given: Mapping[str, GivenInput], dims: Mapping[str, int]
) -> None:
    """Raise UsageError if a given input contradicts --dim.

    Two inputs may contradict each other, because exporters reuse a dimension's name for sizes that can
    differ.
    """
    for port in ports:
        if port.name in given and isinstance(value := given[port.name].value, np.ndarray):
            for dim, size in zip(port.shape or (), value.shape, strict=False):
                if isinstance(dim, str) and dims.get(dim, size) != size:
                    raise UsageError(
                        f"{port.name!r} is given as {describe(value)} for {declared(port)}, but {dim} "
                        f"is set to {dims[dim]}. Drop that --dim."
                    )


def _plain_array(array: Tensor, port: Port, origin: str) -> Tensor:
    """Return the array in native byte order, with text as Python strings. No value changes."""
    if array.dtype.names:
        raise UsageError(
            f"{origin}: input {port.name!r} is a structured array, with the fields "
            f"{', '.join(array.dtype.names)}. Save one field, or a plain array."
        )
    if array.dtype.kind in "US":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(
            object
        )
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        raise UsageError(f"{origin}: input {port.name!r} holds Python objects. Give numbers or strings.")
    # numpy saves bfloat16 and the 8-bit floats as bare bytes.
    if array.dtype.name.startswith("void") and port.dtype:
        dtype = numpy_dtype(port.dtype)
        if dtype.itemsize == array.itemsize and dtype.isbuiltin != 1:
            return array.view(dtype)
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array


def _read_json(path: Path) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise UsageError(f"{path} gives one key twice. Keep one.")
        return dict(pairs)

    try:
        return json.loads(read_text(path), object_pairs_hook=no_repeats)
    except ValueError as error:
        raise UsageError(f'{path} is not valid JSON: {error}. Write it like {{"input": [[1, 2]]}}.') from None
    except RecursionError:
        raise UsageError(f"{path} is nested hundreds of levels deep; a tensor has at most 64.") from None


def _from_literal(literal: Any, port: Port, origin: str) -> Value:
    """Convert nested lists from JSON, TOML or Python to the input's dtype. Every value must fit it."""
    try:
        if literal is None and port.optional:
            return None
        if port.kind == "sequence" and isinstance(literal, list):
            return [_literal_tensor(item, port.dtype) for item in literal]
        if port.kind == "map" and isinstance(literal, dict):
            key = str if port.key_dtype == "string" else int
            return {key(name): _literal_tensor(item, port.dtype) for name, item in literal.items()}
        return _literal_tensor(literal, port.dtype)
    except (ValueError, OverflowError) as error:
        takes = f" The model takes {declared(port)}." if port.dtype else ""
        raise UsageError(f"{origin}: input {port.name!r}: {error}.{takes}") from None


def _literal_tensor(literal: Any, dtype_name: str) -> Tensor:
    items = np.array(literal, object)
    if any(isinstance(item, list) for item in items.ravel()):
        raise ValueError("its rows differ in length")
    if not dtype_name:  # a .ort file that no runtime could load
        raise ValueError("its dtype is unknown, so give it in a .npz or .npy file")
    dtype = numpy_dtype(dtype_name)
    for item in items.ravel():
        if not _is_valid_item(item, dtype_name):
            raise ValueError(f"{item!r:.60} is not a {dtype_name} value")
    if dtype_name == "string":
        return items
    wide = np.float64 if is_float(dtype) else np.uint64 if dtype_name == "uint64" else np.int64
    with np.errstate(over="ignore"):
        tensor: Tensor = items.astype(wide).astype(dtype)
    if is_float(dtype) and (np.isfinite(items.astype(wide)) & ~np.isfinite(tensor)).any():
        raise ValueError(f"a value is too large for {dtype_name}")
    return tensor


def _is_valid_item(item: object, dtype_name: str) -> bool:
    if dtype_name == "string" or not isinstance(item, int | float):
        return dtype_name == "string" and isinstance(item, str)
    if dtype_name == "bool":
        return item in (0, 1)
    if is_float(dtype := numpy_dtype(dtype_name)):
        return True
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min) <= item <= int(limits.max) and item == int(item)
