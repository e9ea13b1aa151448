"""Answers and bounds against exhaustive search, where the input spans many orders of magnitude."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from exemplar_core import ClusteringError, Items, Matrix, Options, Points
from exemplar_core.fit import cluster_items
from tests.core.samples import run_fit


def find_min_loss_under_loads(points, weights, demands, cluster_count, min_load, max_load):
    """Try every labelling, with each cluster's best member as its exemplar."""
    losses = weights[:, None] * cdist(points, points, "sqeuclidean")
    labels = np.array(list(itertools.product(range(cluster_count), repeat=len(points))))
    total_losses = np.zeros(len(labels))
    for label in range(cluster_count):
        is_member = labels == label
        loads = is_member @ demands
        is_feasible = (loads <= max_load * (1 + 1e-10)) & (loads >= min_load * (1 - 1e-10))
        cluster_losses = np.where(is_member, is_member @ losses, np.inf).min(axis=1)
        total_losses += np.where(is_feasible, cluster_losses, np.inf)
    return total_losses.min()


def assert_optimal_under_loads(points, weights, demands, cluster_count, min_load, max_load):
    expected = -find_min_loss_under_loads(
        points, weights, demands, cluster_count, min_load or 0, max_load or np.inf
    )
    items = Items(Points(points), weights, demands=demands)
    options = Options(n_clusters=cluster_count, min_load=min_load, max_load=max_load, certify=True)
    if expected == -np.inf:
        with pytest.raises(ClusteringError, match="load"):
            cluster_items(items, options)
        return
    scores = cluster_items(items, options).scores
    assert scores["upper_bound"] >= expected - 1e-12 * abs(expected)
    assert scores["net_similarity"] == pytest.approx(expected, rel=1e-6)


def test_one_demand_that_fills_a_cluster_beside_tiny_ones():
    points = np.random.default_rng(1084).normal(size=(9, 2))
    demands = np.array([30, 2134, 1244, 1, 556929509, 75, 131958525, 279732019, 5.0])
    assert_optimal_under_loads(points, np.ones(9), demands, 2, None, 556929509.0)


def check_random_loads(seed):
    rng = np.random.default_rng(seed)
    points, cluster_count = rng.normal(size=(9, 2)), int(rng.choice([2, 2, 3]))
    demands = np.round(10 ** rng.uniform(0, 11, 9))
    weights = demands if seed % 3 == 0 else np.ones(9)
    # The limits are the loads of a random labelling, so they are tight.
    loads = np.bincount(rng.permutation(9) % cluster_count, demands)
    max_load = float(rng.choice([loads.max(), demands.max(), 0.5 * demands.sum() + 1]))
    min_load = float(loads.min()) if seed % 4 < 2 else None
    max_load = None if seed % 4 == 0 or max_load < (min_load or 0) else max_load
    assert_optimal_under_loads(points, weights, demands, cluster_count, min_load, max_load)


@pytest.mark.parametrize("seed", range(40))
def test_demands_from_1_to_1e11(seed):
    check_random_loads(seed)


@pytest.mark.long
def test_many_jobs_with_demands_from_1_to_1e11():
    for seed in range(40, 1200):
        check_random_loads(seed)


@pytest.mark.parametrize("far_distance", [1e9, 1e16, 3.4e38, 1e300])
@pytest.mark.parametrize("far_row_count", [1, 2])
def test_far_rows_of_a_matrix_leave_the_others_their_optimum(far_distance, far_row_count):
    exemplar_sets = np.array(list(itertools.combinations(range(24), 3)))
    for seed in range(60):
        points = np.random.default_rng(seed).normal(size=(24, 2))
        distances = np.full((24 + far_row_count,) * 2, far_distance)
        np.fill_diagonal(distances, 0)
        distances[:24, :24] = cdist(points, points)
        expected = -distances[:24, exemplar_sets].min(axis=2).sum(axis=0).min()
        matrix = Matrix(distances, is_distance=True)
        scores = run_fit(matrix, n_clusters=3 + far_row_count, certify=seed < 10).scores
        assert scores["net_similarity"] == pytest.approx(expected, rel=1e-6), seed
        assert scores.get("upper_bound", 0) >= expected - 1e-9, seed
