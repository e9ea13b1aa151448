"""The distance that parts the spellings of one name from other names.

As the distance grows, a row first gains its own other spellings, and later texts that resemble it
by chance. The threshold lies in the lull between the two.
"""

import numpy as np

from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.pairwise import PairwiseSpace
from exemplar_core.similarity.space import iterate_chunks

_STEP = 0.05
# In steps. Texts nearer than the first differ by a letter or two, and those beyond the last share
# hardly a word.
_NEAREST, _FARTHEST = 4, 14
_MOST_PAIRS, _FEWEST_ROWS, _MOST_ROWS = 40_000_000, 300, 3000
# Rates of growth below this are all alike. So a long lull is cut in its middle.
_QUIET = 0.01
_SHARPNESS = 4


def estimate_threshold(space: PairwiseSpace, monitor: Monitor) -> float:
    """For distances from 0 to 1. Rows gain neighbours at a rate that is measured on a logarithmic
    scale, so that a name of many spellings counts no more for each row than a name of few."""
    distinct = space.find_unique_rows()[0]
    size = int(np.clip(_MOST_PAIRS // len(distinct), _FEWEST_ROWS, _MOST_ROWS))
    if size < len(distinct):
        monitor.record_approximation("sampled_threshold")
    sample = create_generator().permutation(distinct)[:size]
    n_steps = _FARTHEST + 2
    counts = np.zeros(len(sample) * n_steps)
    for part in iterate_chunks(len(distinct), len(sample) // 8):
        monitor.report_progress("threshold")
        distances = space.compute_distances(distinct[part], sample)
        near = np.flatnonzero(distances < n_steps * _STEP)
        steps = np.minimum(distances.ravel()[near] / _STEP, n_steps - 1).astype(np.int64)
        counts += np.bincount(near % len(sample) * n_steps + steps, minlength=len(counts))
    reached = np.log(counts.reshape(-1, n_steps).cumsum(axis=1)).mean(axis=0)
    # The growth over the two steps before each threshold and the one after it.
    places = np.arange(_NEAREST, _FARTHEST + 1)
    rates = (reached[places] - reached[places - 3]) / 3
    merits = (rates + _QUIET) ** -_SHARPNESS
    return round(float(np.average(places, weights=merits)) * _STEP, 2)
