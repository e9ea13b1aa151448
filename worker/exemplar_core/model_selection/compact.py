"""Whether the clusters around some exemplars are real groups, or only slices of one."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.model_selection.valleys import SIGNIFICANT, valley_score
from exemplar_core.runtime import threads
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.points import PointSpace

# Windows on the line between two centres, as shares of its length, and where they start.
_WIDTHS, _STARTS = (0.2, 0.3, 0.45, 0.6), np.array([-0.75, -0.5, -0.25])
# The density must fall below this share. On many rows, even a slice of an arc dips surely.
_DEPTH = 0.7
# A cluster touches those that are second nearest to this share as many of its rows as the first.
_TOUCHING = 0.5
# The share of the rows whose clusters must have a valley at every border.
_PARTED_SHARE = 0.75
# References are drawn until they have so many rows in all, within these limits.
_DRAWN_ROWS, _FEWEST_DRAWS, _MOST_DRAWS = 3000, 3, 8
# In the logarithm of the loss: what rows must gain over references by more than their chance,
# which is about 1 / √rows. The copula only comes near to a skewed cloud.
_OVER_COPULA = 0.05
# A gain of this share of the chance is faint evidence. Few clouds without groups reach it.
_FAINT = 0.6


class Evidence(IntEnum):
    NONE = 0
    FAINT = 1
    CLEAR = 2


def _squares(points: Floats, centre: Floats) -> Floats:
    return np.asarray(((points - centre) ** 2).sum(axis=1))


def _are_parted(one: Floats, other: Floats) -> bool:
    """On the line between two clusters' centres. A row is left out of its own centre, or in many
    columns any two sets of rows would seem to lie apart."""
    centres = one.mean(axis=0), other.mean(axis=0)
    apart = float(((centres[0] - centres[1]) ** 2).sum())
    if min(len(one), len(other)) < 2 or not apart:
        return False
    leads = [
        _squares(rows, own) * (len(rows) / (len(rows) - 1)) ** 2 - _squares(rows, far)
        for rows, own, far in ((one, *centres), (other, *centres[::-1]))
    ]
    places = np.sort(np.append(leads[0], -leads[1])) / (2 * apart)
    return any(
        valley_score(places, width, width * _STARTS) >= SIGNIFICANT
        and valley_score(places, width, width * _STARTS, _DEPTH) > 0
        for width in _WIDTHS
    )


def has_valleys(points: Floats, labels: Ints) -> bool:
    """Whether most rows' clusters thin out towards every cluster that they touch."""
    labels = np.unique(labels, return_inverse=True)[1]
    n, count = len(labels), int(labels.max()) + 1
    if count < 2:
        return False
    rows, starts = group_rows(labels, count)
    members = np.split(rows, starts[1:-1])
    centres = np.array([points[rows].mean(axis=0) for rows in members])
    space = PointSpace(np.concatenate([points, centres]) + 0.0, "sqeuclidean")
    first, second = space.find_k_nearest(n + np.arange(count), 2, np.arange(n)).labels.T
    rivals, parted = np.where(first == labels, second, first), 0
    for rows in members:
        votes = np.bincount(rivals[rows])
        touched = np.flatnonzero(votes >= _TOUCHING * votes.max())
        parted += len(rows) * all(_are_parted(points[rows], points[members[at]]) for at in touched)
    return parted >= _PARTED_SHARE * n


def _principal_spreads(points: Floats) -> tuple[Floats, Floats]:
    with threads.limit_blas_threads():
        _, sizes, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return sizes, axes


def evidence_over(own: float, draw: Callable[[], float], n: int, margin: float = 0.0) -> Evidence:
    """From the tightness of n rows, which is minus the logarithm of a loss, and of references."""
    draws = int(np.clip(_DRAWN_ROWS // n, _FEWEST_DRAWS, _MOST_DRAWS))
    gain, chance = own - float(np.mean([draw() for _ in range(draws)])), n**-0.5
    return Evidence((gain > _FAINT * chance) + (gain > chance + margin))


def over_references(points: Floats, loss_of: Callable[[Floats], float]) -> Evidence:
    """Whether the points cluster more tightly than two kinds of cloud without groups, as in the
    gap statistic (Tibshirani, Walther and Hastie 2001).

    One is an even box with the same principal spreads. The other has the same values in each
    column, joined by a Gaussian copula, so that skewed and correlated columns prove nothing.
    """
    from scipy.special import ndtri

    n, random = len(points), create_generator()
    shuffled = random.permutation(points)  # so that ties get their ranks by chance
    ranks = np.argsort(np.argsort(shuffled, axis=0, kind="stable"), axis=0)
    sizes, axes = _principal_spreads(ndtri((ranks + 1) / (n + 1)))
    box, ordered = _principal_spreads(points)[0], np.sort(points, axis=0)

    def from_copula() -> Floats:
        with threads.limit_blas_threads():
            normal = random.standard_normal((n, len(sizes))) * sizes @ axes
        return np.take_along_axis(ordered, normal.argsort(axis=0).argsort(axis=0), 0)

    def tightness(cloud: Floats) -> float:
        return -float(np.log(loss_of(cloud) / cloud.var(axis=0).sum() + 1e-300))

    own = tightness(points)
    found = evidence_over(own, lambda: tightness(from_copula()), n, _OVER_COPULA)
    return found and min(
        found, evidence_over(own, lambda: tightness(random.random((n, len(box))) * box), n)
    )
