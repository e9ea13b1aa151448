"""Grouping of rows by label."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.runtime.jit import kernel


class Groups(NamedTuple):
    """Group g is rows[starts[g] : starts[g + 1]], in ascending order."""

    rows: Ints
    starts: Ints


@kernel
def _scatter_rows(labels: Ints, cursors: Ints, rows: Ints) -> None:
    for row, label in enumerate(labels):
        if label >= 0:
            rows[cursors[label]] = row
            cursors[label] += 1


def group_rows(labels: Ints, count: int) -> Groups:
    """Counting-sort the rows into `count` groups. Rows with the label -1 are omitted."""
    labels = np.require(labels, np.int64, ["C", "W"])
    ends = np.cumsum(np.bincount(labels + 1, minlength=count + 1))
    starts = ends - ends[0]
    rows = np.empty(starts[-1], np.int64)
    _scatter_rows(labels, starts.copy(), rows)
    return Groups(rows, starts)
