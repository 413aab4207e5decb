"""Values written out in JSON or TOML, which carry no dtype and so take the input's."""

from typing import Any

import ml_dtypes
import numpy as np

from ortmatrix._cases.fit import declared
from ortmatrix._records.errors import UsageError
from ortmatrix._records.facts import Port
from ortmatrix._records.values import Tensor, Value, is_float
from ortmatrix._records.wire import numpy_dtype


def from_literal(literal: Any, port: Port, origin: str) -> Value:
    try:
        if literal is None and port.optional:
            return None
        if port.kind == "sequence" and isinstance(literal, list):
            return [_tensor(item, port.dtype) for item in literal]
        if port.kind == "map" and isinstance(literal, dict):
            key = str if port.key_dtype == "string" else int
            return {key(name): _tensor(item, port.dtype) for name, item in literal.items()}
        return _tensor(literal, port.dtype)
    except (ValueError, OverflowError) as error:
        takes = f" The model takes {declared(port)}." if port.dtype else ""
        raise UsageError(f"{origin}: input {port.name!r}: {error}.{takes}") from None


def _tensor(literal: Any, dtype_name: str) -> Tensor:
    items = np.array(literal, object)
    if any(isinstance(item, list) for item in items.ravel()):
        raise ValueError("its rows differ in length")
    if not dtype_name:  # a .ort file does not tell
        raise ValueError("the model does not tell its dtype, so give it in a .npz or .npy file")
    dtype = numpy_dtype(dtype_name)
    for item in items.ravel():
        if not _suits(item, dtype_name):
            raise ValueError(f"{item!r:.60} is not a {dtype_name} value")
    if dtype_name == "string":
        return items
    wide = np.float64 if is_float(dtype) else np.uint64 if dtype_name == "uint64" else np.int64
    with np.errstate(over="ignore"):
        tensor: Tensor = items.astype(wide).astype(dtype)
    if is_float(dtype) and (np.isfinite(items.astype(wide)) & ~np.isfinite(tensor)).any():
        raise ValueError(f"a value is too large for {dtype_name}")
    return tensor


def _suits(item: object, dtype_name: str) -> bool:
    if dtype_name == "string" or not isinstance(item, int | float):
        return dtype_name == "string" and isinstance(item, str)
    if dtype_name == "bool":
        return item in (0, 1)
    if is_float(dtype := numpy_dtype(dtype_name)):
        return True
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min) <= item <= int(limits.max) and item == int(item)
