"""The pruned search for each row's nearest columns, against all the distances."""

import numpy as np
import pytest

from exemplar_core import Points
from tests.core import oracle
from tests.core.samples import build_space
from tests.core.test_similarity import METRICS, generate_points


@pytest.mark.parametrize("quantile", [None, 0.02])
@pytest.mark.parametrize("column_count", [1, 17, 300])
@pytest.mark.parametrize("metric", METRICS)
def test_k_nearest_match_brute_force(metric, column_count, quantile):
    points = generate_points(metric, 700)
    columns = np.random.default_rng(0).choice(700, column_count, replace=False)
    distances = oracle.compute_distances(points, points[columns], metric)
    limit = quantile and float(np.quantile(distances, quantile)) + 1e-6
    space = build_space(Points(points, metric), max_distance=limit)
    labels, similarities = space.find_k_nearest(columns, 3, rows := space.compute_locality_order())
    distances = np.pad(distances[rows], [(0, 0), (0, 3)], constant_values=np.nan)
    distances[distances > (limit or np.inf)] = np.nan
    np.testing.assert_allclose(-similarities, np.sort(distances)[:, :3], rtol=1e-9, atol=1e-9)
    actual = np.take_along_axis(distances, labels, axis=1)
    np.testing.assert_allclose(-similarities, actual, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_earlier_column_wins_a_tie(offset):
    points = offset + np.array(np.divmod(np.arange(900), 30), float).T
    columns = np.random.default_rng(0).choice(900, 200, replace=False)
    distances = ((points[:, None] - points[columns]) ** 2).sum(axis=2)
    labels, _ = build_space(Points(points)).find_k_nearest(columns, 4)
    np.testing.assert_array_equal(labels, distances.argsort(kind="stable")[:, :4])
