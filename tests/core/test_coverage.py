"""`objective="coverage"` with weights from 1 to 1e11, against exhaustive search."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from exemplar_core import Candidates, Items, Options, Points
from exemplar_core.fit import cluster_items

# Integer weights, so that every sum is exact in float64.
WEIGHT_GENERATORS = {
    "log_uniform": lambda rng, n: np.round(10 ** rng.uniform(0, 11, n)),
    "two_values": lambda rng, n: np.where(rng.random(n) < 0.3, 1e11, 1.0),
    "near_ties": lambda rng, n: 1e11 * (rng.random(n) < 0.3) + rng.integers(1, 9, n),
}


@pytest.mark.parametrize("distribution", WEIGHT_GENERATORS)
@pytest.mark.parametrize("has_candidates", [False, True])
def test_uncovered_weight_is_minimal(distribution, has_candidates):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        points, count = rng.random((20, 2)), int(rng.integers(2, 5))
        sites = rng.random((10, 2)) if has_candidates else points
        weights, radius = WEIGHT_GENERATORS[distribution](rng, 20), rng.uniform(0.15, 0.4)
        subsets = list(combinations(range(len(sites)), count))
        expected = (weights @ (cdist(points, sites)[:, subsets].min(axis=2) > radius)).min()
        candidates = Candidates(10, sites) if has_candidates else None
        result = cluster_items(
            Items(Points(points, "euclidean"), weights, candidates=candidates),
            Options(n_clusters=count, max_distance=radius, objective="coverage", certify=seed < 3),
        )
        assert weights[result.labels < 0].sum() == expected, seed
        assert result.scores.get("upper_bound", 0) >= result.scores["net_similarity"]


@pytest.mark.parametrize("distribution", ["log_uniform", "two_values"])
def test_uncovered_weight_is_minimal_under_max_load(distribution):
    # Each row goes to exemplar 0 or 1, or is uncovered (2).
    assignments = np.array(list(product(range(3), repeat=8)))
    assignments = assignments[((assignments[..., None] == [0, 1]).sum(axis=1) <= 3).all(axis=1)]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        points, sites = rng.random((8, 2)), rng.random((5, 2))
        weights = WEIGHT_GENERATORS[distribution](rng, 8)
        is_allowed = np.column_stack([cdist(points, sites) <= 0.5, np.ones(8, bool)])
        is_feasible = np.any(
            [
                is_allowed[:, [*pair, -1]][np.arange(8), assignments].all(axis=1)
                for pair in combinations(range(5), 2)
            ],
            axis=0,
        )
        expected = ((assignments[is_feasible] == 2) @ weights).min()
        data, candidates = Points(points, "euclidean"), Candidates(5, sites)
        result = cluster_items(
            Items(data, weights, candidates=candidates, demands=np.ones(8)),
            Options(n_clusters=2, max_distance=0.5, objective="coverage", max_load=3),
        )
        assert weights[result.labels < 0].sum() == expected, seed


def test_similarity_breaks_ties_beside_one_heavy_row():
    subsets = list(combinations(range(18), 3))
    for seed in range(30):
        rng = np.random.default_rng(seed)
        points, weights = rng.random((18, 2)), np.append(1e11, rng.integers(1, 4, 17))
        distances = cdist(points, points)[:, subsets].min(axis=2)
        is_covered = distances <= 0.25
        expected = min(zip(weights @ ~is_covered, weights @ (distances * is_covered), strict=True))
        options = Options(n_clusters=3, max_distance=0.25, objective="coverage")
        result = cluster_items(Items(Points(points, "euclidean"), weights), options)
        actual = weights[result.labels < 0].sum(), -result.scores["net_similarity"]
        assert actual == pytest.approx(expected), seed


def test_light_rows_are_covered_among_many_points():
    centers = np.repeat([[0, 0], [100, 100], [300, 300]], [6000, 6000, 20], axis=0)
    points = centers + np.random.default_rng(0).normal(size=centers.shape)
    weights = np.where(np.arange(len(points)) < 3, 1e11, 1.0)
    options = Options(n_clusters=3, max_distance=8.0, objective="coverage")
    assert cluster_items(Items(Points(points, "euclidean"), weights), options).labels.min() == 0
