"""Values for one input, chosen from its name, its dtype and what the graph does with it."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ortmatrix._inputs.uses import Use
from ortmatrix._records.errors import UsageError
from ortmatrix._records.facts import Port
from ortmatrix._records.values import Tensor, is_float
from ortmatrix._records.wire import numpy_dtype

SAMPLE_RATE = 16000
WORDS = ("the", "quick", "brown", "fox", "Jumps", "over", "a", "lazy", "dog", "café")


@dataclass(frozen=True)
class Setting:
    """What the other inputs of the same set came to."""

    length: int  # of the main sequence
    past: int
    picture: tuple[int, int] | None
    flag: bool
    is_picture: bool = False


def fill(
    port: Port, shape: tuple[int, ...], use: Use, setting: Setting, random: np.random.Generator
) -> tuple[Tensor, str]:
    """The values, and how they were chosen."""
    dtype, name = numpy_dtype(port.dtype), port.name.lower()
    if port.dtype == "string":
        return np.asarray(random.choice(WORDS, shape)).astype(object), "common words"
    if settled := _settled(port, name, shape, use, setting):
        return np.broadcast_to(settled[0], shape).astype(dtype), settled[1]
    if port.dtype == "bool":
        return np.asarray(random.random(shape) < 0.5), "random"
    if not is_float(dtype):
        low, high, why = _integer_range(port, name, use)
        return in_range(port, shape, (low, high), random), f"{why} in {low}..{high}"
    if use.below_one or re.search(r"thresh|ratio|prob", name):
        return in_range(port, shape, (0.1, 0.9), random), "uniform in 0.1..0.9"
    if use.positive or re.search(r"scale|sigma|temperature|std|(^|_)var|eps|duration|pitch", name):
        return in_range(port, shape, (0.5, 1.0), random), "positive, in 0.5..1"
    if setting.is_picture:
        return in_range(port, shape, (0, 1), random), "pixels, uniform in 0..1"
    # A speaker's style and a waveform are small numbers, and large ones drive a model far from real use.
    spread = 0.1 if re.search(r"style|audio|wav|pcm", name) else 1
    return np.asarray(random.standard_normal(shape) * spread).astype(dtype), f"normal, deviation {spread}"


def in_range(
    port: Port, shape: tuple[int, ...], ends: tuple[float, float], random: np.random.Generator
) -> Tensor:
    """Both ends are included."""
    dtype, (low, high) = numpy_dtype(port.dtype), ends
    if is_float(dtype):
        return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    if port.dtype == "string":
        raise UsageError(f"--range does not apply to {port.name!r}, which holds strings. Use --inputs.")
    least, most = (0, 1) if port.dtype == "bool" else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    if low != int(low) or high != int(high) or low < least or high > most:
        raise UsageError(f"{low}..{high} does not fit {port.name!r}. Give whole numbers in {least}..{most}.")
    wide = np.uint64 if port.dtype == "uint64" else np.int64
    return np.asarray(random.integers(int(low), int(high), shape, wide, endpoint=True)).astype(dtype)


def _settled(
    port: Port, name: str, shape: tuple[int, ...], use: Use, setting: Setting
) -> tuple[npt.ArrayLike, str] | None:
    """Inputs that have one right value."""
    is_integer = "int" in port.dtype
    if port.dtype == "bool" and (use.is_condition or name.startswith("use_")) and "mask" not in name:
        return setting.flag, str(setting.flag).lower()
    if "mask" in name:
        # A padding mask marks what to leave out, and all ones would leave nothing.
        return (0, "zeros: nothing is padding") if re.search(r"pad", name) else (1, "ones")
    if is_integer and re.search(r"position|pos_ids", name) and shape:
        return np.arange(setting.past, setting.past + shape[-1]), f"positions from {setting.past}"
    if setting.picture and shape[-1:] == (2,) and re.search(r"size|shape", name):
        return setting.picture, "the picture's size"
    if name in ("sr", "sample_rate", "sampling_rate"):
        return SAMPLE_RATE, str(SAMPLE_RATE)
    if name in (
        "speed",
        "scale_factor",
        "repetition_penalty",
        "length_penalty",
        "num_beams",
        "num_return_sequences",
    ):
        return 1, "1"
    if is_integer and (use.length_of or re.search(r"len(s|gths?)?($|_)", name)):
        total = setting.past + setting.length
        lengths = {
            "seqlens_k": total - 1,
            "total_sequence_length": total,
            "past_sequence_length": setting.past,
        }
        length = lengths.get(name, 1 if name == "min_length" else setting.length + 4 * (name == "max_length"))
        return length, f"{length}, to match the sequence"
    return None


def _integer_range(port: Port, name: str, use: Use) -> tuple[int, int, str]:
    limits = ml_dtypes.iinfo(numpy_dtype(port.dtype))
    if use.table_size:
        return 0, min(use.table_size - 1, int(limits.max)), "rows of its table,"
    if use.is_index or re.search(r"(^|_)(ids?|index|indices|idx)$", name):
        return 0, 1, "indices"
    if use.positive:
        return 1, min(3, int(limits.max)), "positive,"
    if limits.bits <= 8:
        return int(limits.min), int(limits.max), "uniform"
    return 1, 9, "uniform"
