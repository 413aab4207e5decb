"""The unusual input values that some faults need."""

import numpy as np

from ortmatrix._records.values import Values

# float32 holds 7 digits, so a mean of 30 deviations leaves the variance only 4.
_LARGE_MEAN = 30


def extremes(inputs: Values) -> set[str]:
    found: set[str] = set()
    for tensor in inputs.values():
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "fiu" or not tensor.size:
            continue
        rows = np.atleast_1d(tensor).astype(np.float64)
        with np.errstate(all="ignore"):
            spread = rows.std(axis=-1)
            present = {
                "lowest-float": bool((rows < -3.4e38).any()),
                "large-mean": bool(((spread > 0) & (abs(rows.mean(axis=-1)) > _LARGE_MEAN * spread)).any()),
                "beyond-float32": not np.array_equal(rows.astype(np.float32), rows, equal_nan=True),
                "beyond-int32": tensor.dtype.kind != "f" and bool((abs(rows) >= 2**31).any()),
            }
        found.update(name for name, holds in present.items() if holds)
    return found
