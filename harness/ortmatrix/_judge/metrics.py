"""The figures that users think in, and a small picture of where an error lies."""

import math
import re

import numpy as np

from ortmatrix._judge.compare import errors, widened
from ortmatrix._records.results import ErrorPicture, OutputReport
from ortmatrix._records.values import Tensor

HEAT_MAP_SIZE = (24, 48)
WAVE_POINTS = 240
_LOGITS = re.compile(r"logit|prob|class|score|softmax|pred", re.IGNORECASE)
_NOT_LOGITS = re.compile(r"box|mask|hidden|embed|feature|present|key|value|state|pool", re.IGNORECASE)
_SOUND = re.compile(r"wav|audio|sample|pcm|speech", re.IGNORECASE)
_CLASS_COUNTS = (10, 100, 1000, 1001)


def is_waveform(name: str, shape: tuple[int, ...]) -> bool:
    """One long axis, last, with at most a small batch and stereo before it."""
    shortest = 64 if _SOUND.search(name) else 4096
    is_long = bool(shape) and shape[-1] >= shortest and math.prod(shape[:-1]) <= 4
    return is_long and not (_LOGITS.search(name) or _NOT_LOGITS.search(name))


def is_logits(name: str, shape: tuple[int, ...]) -> bool:
    if not shape or shape[-1] < 2 or _NOT_LOGITS.search(name):
        return False
    return bool(_LOGITS.search(name)) or (len(shape) == 2 and shape[1] in _CLASS_COUNTS)


def add_metrics(report: OutputReport, actual: Tensor, expected: Tensor) -> None:
    """For real floats of one shape."""
    if not expected.size or report.rel_l2 is None:
        return
    got, wanted = (np.nan_to_num(widened(tensor), posinf=0, neginf=0) for tensor in (actual, expected))
    with np.errstate(all="ignore"):
        cosine = float(np.vdot(got, wanted) / (np.linalg.norm(got) * np.linalg.norm(wanted)))
    report.cosine = max(-1.0, min(cosine, 1.0)) if math.isfinite(cosine) else None
    if is_waveform(report.name, expected.shape):
        report.snr_db = -20 * math.log10(report.rel_l2) if report.rel_l2 else None
    elif is_logits(report.name, expected.shape):
        got, wanted = (widened(tensor).reshape(-1, expected.shape[-1]) for tensor in (actual, expected))
        report.top1 = float(np.mean(got.argmax(axis=1) == wanted.argmax(axis=1)))
        if expected.shape[-1] > 5:
            best, best_wanted = (np.argpartition(rows, -5, axis=1)[:, -5:] for rows in (got, wanted))
            report.top5 = float(np.mean((best[:, :, None] == best_wanted[:, None, :]).any(axis=2)))


def draw(name: str, actual: Tensor, expected: Tensor) -> ErrorPicture | None:
    """Waveforms are drawn even when their lengths differ."""
    if not (actual.size and expected.size):
        return None
    picture = ErrorPicture()
    if expected.dtype.kind == actual.dtype.kind == "f" and is_waveform(name, expected.shape) and actual.ndim:
        stretch = math.ceil(max(actual.shape[-1], expected.shape[-1]) / WAVE_POINTS)
        picture.expected_wave, picture.actual_wave = _wave(expected, stretch), _wave(actual, stretch)
    if actual.shape == expected.shape and actual.dtype == expected.dtype:
        error = errors(actual, expected)
        picture.histogram = _histogram(error)
        if not picture.expected_wave and error.size > 1:
            picture.heat_map = _heat_map(error.reshape(-1, error.shape[-1]))
    return picture if picture.histogram or picture.expected_wave else None


def _histogram(error: Tensor) -> dict[str, int]:
    finite = error[np.isfinite(error) & (error > 0)]
    powers = np.clip(np.floor(np.log10(finite)) + 1, -8, 4).astype(int)
    counts = {"0": int(np.count_nonzero(error == 0))}
    for power in range(powers.min(), powers.max() + 1) if powers.size else ():
        counts[">=1e3" if power == 4 else f"<1e{power}"] = int(np.count_nonzero(powers == power))
    if infinite := int(np.count_nonzero(np.isinf(error))):
        counts["NaN/inf"] = infinite
    return counts


def _heat_map(error: Tensor) -> list[list[float]]:
    for axis, most in enumerate(HEAT_MAP_SIZE):
        starts = np.linspace(0, error.shape[axis], min(most, error.shape[axis]), endpoint=False).astype(int)
        error = np.maximum.reduceat(error, starts, axis=axis)
    largest = error[np.isfinite(error)].max(initial=0) or 1
    rows: list[list[float]] = np.minimum(error / largest, 1).round(2).tolist()
    return rows


def _wave(tensor: Tensor, stretch: int) -> list[tuple[float, float]]:
    samples = np.nan_to_num(widened(tensor).reshape(-1, tensor.shape[-1])[0], posinf=0, neginf=0)
    starts = np.arange(0, samples.size, stretch)
    ends = zip(np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts), strict=True)
    return [(float(f"{low:.3g}"), float(f"{high:.3g}")) for low, high in ends]
