"""Sampling rows with unequal probabilities. Similar rows are adjacent in a problem's order, so a
systematic sample is also spread evenly in space."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints

_MAX_REDISTRIBUTIONS = 20


def normalize_sum(values: Floats) -> Floats:
    """Return `values` divided by their sum, which may be 0 or overflow."""
    scaled = np.minimum(values, 1e300) / (min(values.max(), 1e300) or 1)
    return np.asarray(scaled / (scaled.sum() or 1))


def compute_inclusion_probabilities(importance: Floats, size: float) -> Floats:
    """Return probabilities that sum to about `size`, proportional to `importance` but capped at 1.
    The excess of capped rows is redistributed, which matters under heavy tails."""
    is_capped, probabilities = np.zeros(len(importance), bool), np.zeros(len(importance))
    for _ in range(_MAX_REDISTRIBUTIONS):
        probabilities = normalize_sum(np.where(is_capped, 0, importance)) * (size - is_capped.sum())
        is_capped |= probabilities >= 1
        if np.maximum(probabilities - 1, 0).sum() < 0.05 * size:
            break
    return np.where(is_capped, 1, probabilities)


def sample_systematically(probabilities: Floats, offset: float) -> Ints:
    """Return ascending indices. For a uniform `offset` in [0, 1), each has its probability."""
    steps = np.floor(probabilities.cumsum() + offset)
    return np.flatnonzero((np.diff(steps, prepend=0) > 0) | (probabilities >= 1))
