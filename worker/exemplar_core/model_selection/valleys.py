"""How surely points on a line thin out at some place."""

import math

import numpy as np

from exemplar_core.interface.arrays import Floats

SIGNIFICANT = 3.0
"""In standard deviations. Borders are drawn where the points happen to be sparse, so two would
not do."""
# In widths. Among many windows further off, some would be full by chance.
_REACH = 3


def _surprise(fewer: float, more: float) -> float:
    """In standard deviations, by the likelihood ratio, if both counts had one Poisson mean."""
    if fewer >= more:
        return 0.0
    mean = (fewer + more) / 2
    terms = sum(count * math.log(count / mean) for count in (fewer, more) if count)
    return math.sqrt(max(2 * terms, 0))


def valley_score(places: Floats, width: float, starts: Floats, depth: float = 1.0) -> float:
    """The surest of the windows of this width that begin at `starts`.

    A window's count of the sorted `places` is set against the fullest near one on either side
    of it. The lesser of those two counts only by the share `depth`, so shallow valleys score 0.
    """
    ranks, best = np.arange(len(places)), 0.0
    ending = ranks + 1 - np.searchsorted(places, places - width, "right")
    starting = np.searchsorted(places, places + width) - ranks
    edges = starts[:, None] + width * np.array([-_REACH, 0, 1, 1 + _REACH])
    for low, first, end, high in np.searchsorted(places, edges).tolist():
        if low < first and end < high:
            peak = min(ending[low:first].max(), starting[end:high].max())
            best = max(best, _surprise(end - first, depth * float(peak)))
    return best
