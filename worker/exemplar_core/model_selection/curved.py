"""Groups of any shape, which wide and deep valleys part.

Average linkage on near neighbours gives a tree whose branches follow the shapes. Its likeliest
splits are kept, and then any two touching groups with no sure valley between them merge again.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.model_selection.linkage import Affinities, compute_average_linkage
from exemplar_core.model_selection.ruler import Ruler
from exemplar_core.model_selection.valleys import SIGNIFICANT, valley_score
from exemplar_core.similarity.spanning_tree import find_spanning_edges

_NEIGHBOURS = 10
# A row's *spacing* is the length to its third neighbour. Links weigh 1 / length², but those below
# this share of the typical spacing hardly more, or near copies would outweigh all else.
_SPACING_RANK, _SHORTEST = 3, 0.5
# The merges of the least conductance are examined: so many, and so many more for each group.
_EXAMINED, _EXAMINED_PER_GROUP = 300, 2
_WIDTHS = 2 ** np.arange(0, 4, 0.5)
_FEWEST_AT_BORDER = 10


class _Standard(NamedTuple):
    """What counts as a valley."""

    spacings: float  # its least width
    depth: float  # the share of the density on either side that it must fall below


# A border through evenly spread rows winds through their gaps, and so looks like a valley of up
# to three spacings. Behind a short border, the count can double by the shape alone.
_SURE, _LIKELY = _Standard(4, 0.5), _Standard(2, 0.7)
_WORTH_A_SECOND_LOOK, _WORTH_OF_LIKELY = 2.5, 0.5


class _Border(NamedTuple):
    places: Floats  # sorted: each row's depth in its group, which is negative in the first
    gap: float
    spacing: float

    def score(self, standard: _Standard) -> float:
        least = standard.spacings * self.spacing
        widths = [*(least * _WIDTHS), *[0.999 * self.gap] * (self.gap > least)]
        return max(
            valley_score(self.places, width, np.array([-width / 2]), standard.depth)
            for width in widths
        )


class CurvedGroups:
    """Of at least two rows, which should be distinct."""

    def __init__(self, ruler: Ruler, monitor: Monitor, count: int = 0) -> None:
        """`count` is the most groups that will be asked for."""
        self._ruler, self._monitor, n = ruler, monitor, ruler.space.n
        everyone = np.arange(n)
        monitor.report_progress("neighbours")
        near, lengths = ruler.nearest(everyone, everyone, min(1 + _NEIGHBOURS, n))
        spacings = lengths[:, min(_SPACING_RANK, n - 1)]
        typical = float(np.median(spacings[spacings > 0])) if spacings.any() else 1.0
        self._spacings = np.where(spacings > 0, spacings, typical)
        # The spanning tree joins the parts that have no neighbour in common.
        one, other, similarities = find_spanning_edges(ruler.space)
        is_new = (near[one] != other[:, None]).all(axis=1) & (near[other] != one[:, None]).all(1)
        rows = np.append(np.repeat(everyone, near.shape[1]), one[is_new])
        columns = np.append(near, other[is_new])
        lengths = np.append(lengths, ruler.lengths(similarities[is_new]))
        weights = np.maximum(1 / ((lengths / typical) ** 2 + _SHORTEST**2), 1e-100)
        both = Affinities(np.append(rows, columns), np.append(columns, rows), np.tile(weights, 2))
        self.links = both.between_groups(everyone)
        self._merges = compute_average_linkage(self.links, np.ones(n))
        examined = _EXAMINED + _EXAMINED_PER_GROUP * count
        self._examined = np.argsort(self._merges.conductances, kind="stable")[:examined]

    def _border(self, one: Ints, other: Ints) -> _Border:
        """A row's depth is its length to the other group, less half the gap between the two."""
        depths, spacings = [], []
        for rows, columns in (one, other), (other, one):
            depths.append(self._ruler.nearest(rows, columns, 1)[1][:, 0])
            at_border = np.argsort(depths[-1], kind="stable")
            at_border = at_border[: max(_FEWEST_AT_BORDER, len(rows) // 4)]
            spacings.append(float(np.median(self._spacings[rows[at_border]])))
        gap = float(depths[0].min())
        places = np.sort(np.append(gap / 2 - depths[0], depths[1] - gap / 2))
        return _Border(places, gap, min(spacings))

    @cached_property
    def _scores(self) -> Floats:
        """[examined merge, (sure, likely)]"""
        (order, starts, sizes), scores = self._merges.spans(), []
        for done, children in enumerate(self._merges.children[self._examined]):
            self._monitor.report_progress("valleys", done)
            border = self._border(*(order[starts[at] : starts[at] + sizes[at]] for at in children))
            scores.append([border.score(_SURE), border.score(_LIKELY)])
        return np.array(scores)

    @cached_property
    def sure(self) -> Ints:
        """Labels such that a sure valley parts every two groups that touch."""
        labels = self._merges.labels(self._examined[self._scores[:, 1] > _WORTH_A_SECOND_LOOK])
        # Of so many windows along evenly spread rows, the emptiest scores about this by chance.
        least = max(SIGNIFICANT, np.sqrt(2 * np.log(1 + len(labels) / _SURE.spacings)))
        parted: set[tuple[int, int, int, int]] = set()
        while True:
            links, sizes = self.links.between_groups(labels), np.bincount(labels)
            ranked = np.argsort(-links.weights / sizes[links.rows] / sizes[links.columns])
            for one, other in zip(links.rows[ranked], links.columns[ranked], strict=True):
                if one > other or (key := (one, other, sizes[one], sizes[other])) in parted:
                    continue
                self._monitor.report_progress("valleys")
                border = self._border(*(np.flatnonzero(labels == at) for at in (one, other)))
                if border.score(_SURE) < least:
                    labels[labels == other] = one
                    break
                parted.add(key)
            else:
                return np.unique(labels, return_inverse=True)[1]

    def at_count(self, count: int) -> Ints:
        """The sure groups if there are so many, and otherwise the best splits of the tree."""
        if self.sure.max() + 1 == count:
            return self.sure
        ranked = np.argsort(-(self._scores @ [1, _WORTH_OF_LIKELY]), kind="stable")
        return self._merges.labels(self._examined[ranked[: count - 1]])
