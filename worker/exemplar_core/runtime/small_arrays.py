"""Low-overhead equivalents of NumPy functions, whose dispatch cost dominates small jobs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_core.interface.arrays import Floats

_MIN_PARTITION_SIZE = 2**12


def compute_small_median(values: Floats) -> float:
    """`np.median` of a flat array."""
    half, is_odd = divmod(len(values), 2)
    if not 0 < len(values) < _MIN_PARTITION_SIZE:
        return float(np.median(values))
    ordered = values.copy()
    ordered.sort()
    if ordered[-1] != ordered[-1]:
        return np.nan
    return float(ordered[half] if is_odd else (ordered[half - 1] + ordered[half]) / 2)


def is_all_true(values: NDArray[Any]) -> bool:
    return bool(np.count_nonzero(values) == values.size)


def replace_non_finite(values: Floats) -> Floats:
    """`np.nan_to_num`, without a copy if all `values` are finite."""
    return values if is_all_true(np.isfinite(values)) else np.nan_to_num(values)


def clip_values(values: Floats, low: float, high: float) -> Floats:
    result: Floats = np.minimum(np.maximum(values, low), high)
    return result
