"""Facility location with sentinels, extreme scales, ties and uneven weights, by brute force."""

import math
from itertools import combinations

import numpy as np
import pytest

from exemplar_core import Candidates, ClusteringError, Items, Matrix, Options, Points
from exemplar_core.fit import cluster_items


def generate_problem(seed: int):
    rng = np.random.default_rng(seed)
    has_candidates, unit = rng.random() < 0.7, rng.choice([1e-30, 1e-6, 1, 1, 1e6, 1e30])
    n = int(rng.integers(1, 14 if has_candidates else 8))
    rows = rng.random((n, 1)) * unit
    sites = rng.random((int(rng.integers(1, 8)), 1)) * unit if has_candidates else rows
    if rng.random() < 0.2:
        rows[0] = 1e9 * unit
    distances, m = np.abs(rows - sites.T), len(sites)
    data = Points(rows, "manhattan")
    if is_matrix := has_candidates and rng.random() < 0.6:
        if rng.random() < 0.3:
            distances = np.ceil(distances / unit * 3) * unit
        sentinel = rng.choice([np.nan, 1e12 * unit])
        distances[rng.random((n, m)) < rng.choice([0, 0.3])] = sentinel
        data = Matrix(distances.copy(), is_distance=True)
    weights = rng.lognormal(0, rng.choice([0, 1, 2]), n) * rng.choice([1e-6, 1, 1e6])
    weights[1:] *= rng.random(n - 1) > 0.1
    typical_cost = unit * weights.mean() * rng.choice([0, 1e-9, 0.3, 1, 1e9])
    costs, fields = rng.random(m) * typical_cost, {"certify": True}
    mode = rng.choice(["outlier", "coverage", "threshold", "none"][: 4 if has_candidates else 2])
    if mode == "outlier":
        fields["outlier_distance"] = unit * rng.choice([1e-9, 0.2, 0.5, 1e15])
    elif mode != "none":
        fields["max_distance"] = unit * rng.choice([0.1, 0.3, 0.5, 1e15])
    if mode == "coverage":
        fields["objective"] = "coverage"
    if mode == "coverage" or rng.random() < 0.5:
        fields["n_clusters"], costs = int(rng.integers(1, m + 1)), costs * has_candidates
    elif not has_candidates:
        fields["preference"] = -costs
    candidates = Candidates(m, None if is_matrix else sites, costs) if has_candidates else None
    return Items(data, weights, candidates=candidates), Options(**fields), distances, costs


def solve_exhaustively(items: Items, options: Options, distances, costs):
    """Return (minimum uncovered weight, minimum loss at that weight), or None if infeasible."""
    limit, penalty, weights = (
        options.max_distance or np.inf,
        options.outlier_distance,
        items.weights,
    )
    distances, m, objectives = np.where(distances <= limit, distances, np.inf), len(costs), []
    is_needed = np.isfinite(distances).any(axis=1) & (weights > 0)
    if not is_needed.any() and not penalty and options.objective != "coverage":
        return None
    for size in [options.n_clusters] if options.n_clusters else range(1, m + 1):
        for chosen in map(list, combinations(range(m), size)):
            nearest = np.minimum(distances[:, chosen].min(axis=1), penalty or np.inf)
            is_assigned = nearest < np.inf
            if options.objective == "coverage" or is_assigned[is_needed].all():
                loss = math.fsum([*(weights[is_assigned] * nearest[is_assigned]), *costs[chosen]])
                objectives.append((math.fsum(weights[~is_assigned]), loss))
    return min(objectives, default=None)


def is_solved(seed: int) -> bool:
    items, options, distances, costs = generate_problem(seed)
    if (best := solve_exhaustively(items, options, distances, costs)) is None:
        with pytest.raises(ClusteringError):
            cluster_items(items, options)
        return True
    result = cluster_items(items, options)
    assert result.scores["upper_bound"] >= -best[1] * (1 + 1e-12)
    uncovered_weight = (
        0 if options.outlier_distance else math.fsum(items.weights[result.labels < 0])
    )
    return (uncovered_weight, -result.scores["net_similarity"]) == pytest.approx(
        best, rel=1e-5, abs=0
    )


@pytest.mark.parametrize(
    "seeds",
    [range(150), pytest.param(range(150, 3000), marks=pytest.mark.long)],
    ids=["few", "many"],
)
def test_ill_conditioned_problems_reach_the_optimum_with_valid_bounds(seeds):
    assert np.mean([is_solved(seed) for seed in seeds]) >= 0.98
