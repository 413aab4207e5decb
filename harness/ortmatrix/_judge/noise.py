"""Telling a model's own noise from a fault.

The noise of an output is how far it moves on the reference when the model's weights are moved by about
one part in a million. A target that is no further off than a few times that has only rounded differently.
"""

import math
from dataclasses import dataclass

import numpy as np

from ortmatrix._judge.compare import distance, errors, widened
from ortmatrix._records.results import OutputReport
from ortmatrix._records.status import Status
from ortmatrix._records.values import Tensor, is_float

# A healthy target often exceeds the largest of a few samples. Known faults are over ten times further off.
MARGIN = 3
# One element varies more from sample to sample than the whole does.
ELEMENT_MARGIN = 6
# How many times louder or quieter than the reference an output may be when its values cannot be compared.
LOUDNESS = 10
CHAOTIC_LOUDNESS = 10_000
# A length that is rounded from noisy values can hold still for every sample, and then move by a step.
CHAOTIC_LENGTH = 0.1
ENOUGH_FOR_LOUDNESS = 256


@dataclass(slots=True)
class Noise:
    """The furthest that one tensor moved."""

    rel_l2: float = 0
    max_abs: float = 0
    changed_share: float = 0  # of the elements; the measure for integers and text, where size means nothing
    length_spread: tuple[int, ...] = ()  # by axis

    def include(self, sample: Tensor, expected: Tensor) -> None:
        if sample.ndim != expected.ndim or sample.dtype != expected.dtype:
            return
        spread = self.length_spread or (0,) * expected.ndim
        self.length_spread = tuple(map(max, spread, _length_change(sample, expected)))
        sample, expected = _overlap(sample, expected)
        self.changed_share = max(self.changed_share, _changed_share(sample, expected))
        if is_float(expected.dtype):
            # A sample that went to NaN says that the jitter broke the model, not that the model is noisy.
            rel_l2, max_abs = distance(sample, expected)
            self.rel_l2, self.max_abs = max(self.rel_l2, rel_l2 or 0), max(self.max_abs, max_abs or 0)


def excuse(report: OutputReport, actual: Tensor, expected: Tensor, noise: Noise) -> None:
    """Turns a mismatch into `drift` or `unjudged` where the noise covers it, and shows both figures."""
    if is_float(expected.dtype):
        report.noise_rel_l2 = noise.rel_l2
    if actual.dtype != expected.dtype or actual.ndim != expected.ndim:
        return
    change = _length_change(actual, expected)
    spread = noise.length_spread or (0,) * expected.ndim
    covered, drowned, figures = _weigh(*_overlap(actual, expected), noise)
    if any(change):
        report.message += f"; the model's own noise moves the length by up to {max(spread)}"
    too_far = [
        (m, size) for m, size, seen in zip(change, expected.shape, spread, strict=True) if m > MARGIN * seen
    ]
    if too_far and not (drowned and all(moved <= CHAOTIC_LENGTH * size for moved, size in too_far)):
        return
    # Chaos has no largest value: the next sample may be ten times further off than any before it.
    loudness = CHAOTIC_LOUDNESS if noise.rel_l2 >= 1 else LOUDNESS
    if (oddity := implausible(actual, expected, loudness)) or not (covered or drowned):
        report.message += f"; {oddity if drowned else figures}"
        return
    lead = f"{report.message};" if any(change) else f"{report.name}:"
    if drowned:
        report.status = Status.UNJUDGED
        report.message = f"{lead} the model's own noise is as large as its signal ({figures})"
    else:
        report.status, report.message = Status.DRIFT, f"{lead} {figures}"


def _weigh(actual: Tensor, expected: Tensor, noise: Noise) -> tuple[bool, bool, str]:
    """Whether the noise covers the error, whether it would cover any error, and the figures in words."""
    if not is_float(expected.dtype):
        share = _changed_share(actual, expected)
        words = f"{share:.1%} of values differ, against {noise.changed_share:.1%} from the model's own noise"
        return share <= MARGIN * noise.changed_share, MARGIN * noise.changed_share >= 1, words
    rel_l2, max_abs = [math.inf if figure is None else figure for figure in distance(actual, expected)]
    covered = rel_l2 <= MARGIN * noise.rel_l2 and max_abs <= ELEMENT_MARGIN * noise.max_abs
    words = f"relative L2 {rel_l2:.2g}, against {noise.rel_l2:.2g} from the model's own noise"
    if rel_l2 <= MARGIN * noise.rel_l2 and not covered:
        words = f"largest error {max_abs:.2g}, against {noise.max_abs:.2g} from the model's own noise"
    return covered, MARGIN * noise.rel_l2 >= 1, words


def implausible(actual: Tensor, expected: Tensor, loudness: float = LOUDNESS) -> str:
    """What no amount of noise or randomness explains, in words; empty when there is nothing."""
    if not (is_float(expected.dtype) and actual.size and expected.size):
        return ""
    got, wanted = np.abs(widened(actual)), np.abs(widened(expected))
    if not np.isfinite(wanted).all():
        return ""
    if not np.isfinite(got).all():
        return "it holds NaN or infinities"
    # A sparse random output, such as a rare Bernoulli draw, may well be all zeros.
    if min(got.size, int(np.count_nonzero(wanted))) < ENOUGH_FOR_LOUDNESS:
        return ""
    if not got.any():
        return "it is all zeros"
    ratio = float(got.mean() / wanted.mean())
    return "" if 1 / loudness < ratio < loudness else f"its values are {ratio:.2g} times as large"


def _length_change(actual: Tensor, expected: Tensor) -> list[int]:
    return [abs(got - wanted) for got, wanted in zip(actual.shape, expected.shape, strict=True)]


def _overlap(actual: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    common = tuple(slice(min(sizes)) for sizes in zip(actual.shape, expected.shape, strict=True))
    return np.asarray(actual[common]), np.asarray(expected[common])


def _changed_share(actual: Tensor, expected: Tensor) -> float:
    return float(np.count_nonzero(errors(actual, expected)) / max(expected.size, 1))
