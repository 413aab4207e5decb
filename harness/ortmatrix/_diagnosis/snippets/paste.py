"""The lines that load a model as a target does, in the language of the target's binding."""

import json
import math
from dataclasses import dataclass

import numpy as np

from ortmatrix._diagnosis.snippets.render import binding_of, javascript_literal, render
from ortmatrix._records.case import Case
from ortmatrix._records.target import Target
from ortmatrix._records.values import Tensor, dtype_name

MOST_WRITTEN_OUT = 16
ARRAYS = {
    "float32": "Float32Array",
    "float64": "Float64Array",
    "float16": "Float16Array",
    "bool": "Uint8Array",
    "int64": "BigInt64Array",
    "uint64": "BigUint64Array",
    **{f"{kind}{bits}": f"{kind.title()}{bits}Array" for kind in ("int", "uint") for bits in (8, 16, 32)},
}


@dataclass(frozen=True)
class Code:
    language: str
    text: str
    file_name: str


def snippet(case: Case, target: Target) -> Code:
    """For the browser it is a whole page, which also runs the model once."""
    binding = binding_of(target)
    inputs = case.data_sets[0].inputs if binding.name == "web" else {}
    feeds = {name: _tensor(value) for name, value in inputs.items() if isinstance(value, np.ndarray)}
    text = render("paste", target, case.model.name, case.facts, feeds=feeds)
    return Code(binding.language, text, ("index" if binding.name == "web" else "load") + binding.suffix)


def _tensor(value: Tensor) -> str:
    """Small inputs are often sizes or switches, which must be right. Large ones repeat their first value."""
    dtype, flat = dtype_name(value.dtype), value.ravel()
    array = "Array" if dtype == "string" else ARRAYS.get(dtype)
    if array is None:
        data = f"new Uint8Array({math.ceil(flat.size / 2)})"  # the 4-bit types, two to a byte
    elif flat.size <= MOST_WRITTEN_OUT:
        data = f"{array}.of({', '.join(_element(item, dtype) for item in flat.tolist())})"
    else:
        data = f"new {array}({flat.size}).fill({_element(flat[:1].tolist()[0], dtype)})"
    return f'new ort.Tensor("{dtype}", {data}, {list(value.shape)})'


def _element(item: str | float, dtype: str) -> str:
    if isinstance(item, str):
        return javascript_literal(item)
    if isinstance(item, float):
        return json.dumps(float(f"{item:.7g}"))  # which spells NaN and Infinity as JavaScript does
    return f"{int(item)}{'n' * dtype.endswith('64')}"
