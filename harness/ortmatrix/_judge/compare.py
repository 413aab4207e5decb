"""One output against what was expected: dtype, then shape, then values."""

import math
from typing import Any

import numpy as np

from ortmatrix._records.case import Tolerance
from ortmatrix._records.results import OutputReport, WorstElement
from ortmatrix._records.status import Status
from ortmatrix._records.values import Tensor, Value, describe, dtype_name, is_float

# (atol, rtol). A dtype that is not here must match exactly.
TOLERANCES = {
    "float64": (1e-6, 1e-5),
    "complex128": (1e-6, 1e-5),
    "float32": (1e-4, 1e-3),
    "complex64": (1e-4, 1e-3),
    "float16": (1e-3, 1e-2),
    "bfloat16": (1e-2, 3e-2),
}


def limits(dtype: np.dtype[Any], tolerance: Tolerance) -> tuple[float, float]:
    if not (is_float(dtype) or (tolerance.integers_too and "int" in dtype.name)):
        return 0.0, 0.0
    atol, rtol = TOLERANCES.get(dtype_name(dtype), (0.0, 0.0))
    return (
        atol if tolerance.atol is None else tolerance.atol,
        rtol if tolerance.rtol is None else tolerance.rtol,
    )


def pair_tensors(name: str, actual: Value, expected: Value) -> list[tuple[str, Tensor, Tensor]] | str:
    """The tensors inside two values, side by side, or how the values differ in structure."""
    parts: list[tuple[str, Value, Value]]
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return [(name, actual, expected)]
    if actual is None and expected is None:
        return []
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        parts = [(f"{name}[{index}]", item, expected[index]) for index, item in enumerate(actual)]
    elif isinstance(actual, dict) and isinstance(expected, dict):
        if odd := actual.keys() ^ expected.keys():
            return f"{name} differs in its keys, such as {min(odd, key=str)!r}"
        parts = [(f"{name}[{key!r}]", actual[key], item) for key, item in expected.items()]
    else:
        return f"{name} is {describe(actual)}, expected {describe(expected)}"
    pairs = []
    for part in parts:
        if isinstance(inner := pair_tensors(*part), str):
            return inner
        pairs += inner
    return pairs


def compare_tensor(name: str, actual: Tensor, expected: Tensor, tolerance: Tolerance) -> OutputReport:
    report = OutputReport(
        name=name, status=Status.MISMATCH, actual=describe(actual), expected=describe(expected)
    )
    if dtype_name(actual.dtype) != dtype_name(expected.dtype):
        report.message = f"{name} has dtype {dtype_name(actual.dtype)}, expected {dtype_name(expected.dtype)}"
        return report
    if actual.shape != expected.shape:
        report.message = f"{name} has shape {list(actual.shape)}, expected {list(expected.shape)}"
        return report
    report.total = expected.size
    report.atol, report.rtol = limits(expected.dtype, tolerance)
    wrong = outside(actual, expected, report.atol, report.rtol)
    report.wrong = int(np.count_nonzero(wrong))
    if is_float(expected.dtype):
        report.rel_l2, report.max_abs = distance(actual, expected)
    if report.wrong:
        _describe_worst(report, actual, expected, wrong)
    else:
        report.status = Status.PASS
    return report


def widened(tensor: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return tensor.astype(np.complex128 if tensor.dtype.kind == "c" else np.float64)


def errors(actual: Tensor, expected: Tensor) -> Tensor:
    """|actual - expected|: 0 for NaN against NaN or an infinity against itself, else infinite for those."""
    if dtype_name(expected.dtype) == "string":
        return np.asarray(actual != expected, np.float64)
    if expected.dtype.kind in "iu":
        # Subtracting in float64 would lose the low bits of an int64, and in int64 would overflow.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        with np.errstate(over="ignore"):
            return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), np.float64)
    got, wanted = widened(actual), widened(expected)
    with np.errstate(all="ignore"):
        error = np.abs(got - wanted)
    if np.isfinite(error).all():
        return np.asarray(error)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))


def outside(actual: Tensor, expected: Tensor, atol: float, rtol: float) -> Tensor:
    error = errors(actual, expected)
    return np.asarray(error > atol + rtol * _magnitude(expected) if rtol else error > atol)


def distance(actual: Tensor, expected: Tensor) -> tuple[float | None, float | None]:
    """The relative L2 error and the largest absolute one. None stands for an infinite figure."""
    error = errors(actual, expected)
    largest = float(error.max(initial=0))
    if largest == 0:
        return 0.0, 0.0
    if math.isinf(largest):
        return None, None
    with np.errstate(all="ignore"):
        relative = float(np.linalg.norm(error / largest) / np.linalg.norm(_magnitude(expected) / largest))
    return relative if math.isfinite(relative) else None, largest


def _magnitude(expected: Tensor) -> Tensor:
    """0 where it is not finite, so that an infinity buys no tolerance."""
    if dtype_name(expected.dtype) == "string":
        return np.ones(expected.shape)
    size = np.abs(widened(expected))
    return np.where(np.isfinite(size), size, 0.0)


def _describe_worst(report: OutputReport, actual: Tensor, expected: Tensor, wrong: Tensor) -> None:
    excess = np.where(wrong, errors(actual, expected) - (report.rtol or 0) * _magnitude(expected), -1.0)
    index = np.unravel_index(int(np.argmax(excess)), expected.shape)
    worst = WorstElement(
        index=[int(i) for i in index], actual=_text(actual[index]), expected=_text(expected[index])
    )
    report.worst = worst
    is_text = dtype_name(expected.dtype) == "string"
    report.all_zero = not is_text and not widened(actual).any()
    zeros = ", all zeros" if report.all_zero else ""
    report.message = (
        f"{report.name}: {report.wrong} of {report.total} values wrong{zeros}; "
        f"worst at {worst.index}: {worst.actual}, expected {worst.expected}"
    )
    if is_text or expected.dtype.kind == "b":
        return
    if math.isfinite(needed := float(excess[index])):
        # Rounded up, so that the figure shown really passes.
        report.passing_atol = min(float(f"{needed * 1.06:.2g}"), np.finfo(np.float64).max.item())
        exact = "" if is_float(expected.dtype) else " for this output"
        report.message += f"; atol {report.passing_atol:g}{exact} would pass"
    else:
        report.message += "; no tolerance would pass"


def _text(element: object) -> str:
    return repr(element[:80]) if isinstance(element, str) else str(element)
