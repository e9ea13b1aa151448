"""The many-points solver: its approximations lose little, and its constraints stay exact."""

from contextlib import contextmanager

import numpy as np
import pytest

from exemplar_core import ClusteringError, Points, Role
from exemplar_core.runtime import threads
from exemplar_core.solver import tuning
from exemplar_core.variants import solver_selection
from tests.core import awkward, oracle
from tests.core.samples import (
    canonicalize_labels,
    generate_blobs,
    generate_separated_blobs,
    run_fit,
)

N = 4000


@contextmanager
def force_many_points(**overrides):
    """Lower the solver selection limits, so that the all-pairs reference is quick to compute."""
    limits = {"MAX_ALL_PAIRS_ROWS": 500, "MAX_EXPENSIVE_ALL_PAIRS_ROWS": 500} | overrides
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "MIN_CORESET_SIZE", 1000)
        patch.setattr(tuning, "INITIAL_SAMPLE_SIZE", 1000)
        for name, value in limits.items():
            patch.setattr(solver_selection, name, value)
        yield


def get_codes(result):
    return {notice.code for notice in result.approximations}


def generate_uniform(dims=2, n=N):
    return np.random.default_rng(0).random((n, dims))


def generate_with_outliers(n=N):
    return np.vstack([generate_blobs(0, n, center_count=1), 1000 * generate_uniform(n=n // 100)])


RNG = np.random.default_rng(1)
JOBS = {
    "few clusters": ("coarse_level", generate_blobs(0, N, 5, 9), {"n_clusters": 6}),
    "small clusters": ("neighbor_graph", generate_blobs(0, N, 8), {"preference": -20.0}),
    "nearly all rows": ("neighbor_graph", generate_uniform(), {"n_clusters": N * 9 // 10}),
    "wide noise": ("neighbor_graph", RNG.standard_normal((2000, 100)), {}),
    "uneven weights": ("coarse_level", generate_uniform(), {"weights": RNG.lognormal(0, 2, N)}),
    "heavy tails": ("coarse_level", RNG.standard_cauchy((N, 2)), {"n_clusters": 15}),
    "dust": ("coarse_level", Points(generate_with_outliers(), "manhattan"), {"n_clusters": 15}),
    "own preferences": (
        "coarse_level",
        generate_uniform(),
        {"preference": -RNG.lognormal(1, 1, N)},
    ),
    "mixed columns": ("coarse_level", Points(generate_uniform(4), "gower"), {"n_clusters": 8}),
    "loose threshold": (
        "coarse_level",
        generate_uniform(n=2000),
        {"n_clusters": 9, "max_distance": 0.06},
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_net_similarity_is_near_that_of_all_pairs(name):
    code, data, options = JOBS[name]
    best = run_fit(data, **options)
    with force_many_points():
        result = run_fit(data, **options)
    assert code in get_codes(result)
    assert "shortlisted_candidates" in get_codes(result) - get_codes(best)
    assert result.scores["net_similarity"] >= 1.003 * best.scores["net_similarity"]


@pytest.mark.long
def test_awkward_jobs_lose_little():
    results = [
        awkward.compare_with_all_pairs(seed, N, force_many_points) for seed in range(100, 400)
    ]
    shortfalls = np.array([shortfall for shortfall, _ in results])
    print(
        f"{(shortfalls > 0.003).sum()} of {len(results)} lose over 0.3%. The worst: {max(results)}"
    )
    assert (shortfalls > 0.003).mean() <= 0.03, max(results)
    assert shortfalls.max() < 0.015, max(results)


def test_uneven_weights_avoid_messages_on_all_pairs():
    weights = np.random.default_rng(2).lognormal(0, 2, 2400)
    best = run_fit(generate_uniform(n=2400), weights)
    with force_many_points(MAX_ALL_PAIRS_ROWS=N):
        result = run_fit(generate_uniform(n=2400), weights)
        assert "shortlisted_candidates" not in get_codes(run_fit(generate_uniform(n=2400)))
    assert "coarse_level" in get_codes(result)
    assert result.scores["net_similarity"] >= 1.003 * best.scores["net_similarity"]


@pytest.mark.parametrize("is_low_rank", [True, False])
def test_compressed_columns_lose_little(is_low_rank):
    points = generate_blobs(0, 1400, 400, 12, 0.5) / np.arange(1, 401) ** (0.8 * is_low_rank)
    best = run_fit(points, n_clusters=10)
    with force_many_points(MIN_COMPRESSED_TERMS=0):
        result = run_fit(points, n_clusters=10)
    assert "compressed_columns" in get_codes(result)
    assert result.scores["net_similarity"] >= 1.003 * best.scores["net_similarity"]
    distances = oracle.compute_distances(points, points[result.exemplars], "sqeuclidean")
    np.testing.assert_array_equal(result.labels, distances.argmin(axis=1))


@pytest.mark.parametrize("options", [{}, {"n_clusters": 30}, {"preference": -50.0}], ids=str)
def test_thresholds_roles_and_the_assignment_stay_exact(options):
    points, roles = (
        generate_uniform(n=2400),
        np.where(np.arange(2400) % 3, Role.NEVER, Role.ALLOWED),
    )
    roles[:2] = Role.ALWAYS
    with force_many_points():
        result = run_fit(Points(points, "euclidean"), roles=roles, max_distance=0.2, **options)
    assert "shortlisted_candidates" in get_codes(result)
    assert {0, 1} <= set(result.exemplars)
    assert (roles[result.exemplars] != Role.NEVER).all()
    assert len(result.exemplars) == options.get("n_clusters", len(result.exemplars))
    distances = oracle.compute_distances(points, points[result.exemplars], "euclidean")
    np.testing.assert_array_equal(result.labels, distances.argmin(axis=1))
    assert distances.min(axis=1).max() <= 0.2


def test_a_cover_is_within_one_of_that_on_all_pairs_and_too_few_are_refused():
    points = Points(generate_uniform(n=2400), "euclidean")
    best = run_fit(points, max_distance=0.19)
    with force_many_points():
        assert len(run_fit(points, max_distance=0.19).exemplars) <= len(best.exemplars) + 1
        with pytest.raises(ClusteringError, match="2 clusters are impossible"):
            run_fit(points, max_distance=0.19, n_clusters=2)


@pytest.mark.parametrize("variant", ["adaptive", "partition_adaptive", "genetic", "gs_ga"])
def test_search_on_a_coreset_finds_the_groups(variant):
    points, classes = generate_separated_blobs(0, N, 12)
    with force_many_points():
        result = run_fit(np.vstack([points, [1e9, 1e9]]), variant=variant)
    assert "pooled_search" in get_codes(result)
    assert canonicalize_labels(result.labels) == canonicalize_labels([*classes, -1])
    distances = oracle.compute_distances(points, points, "sqeuclidean")
    best = sum(distances[np.ix_(classes == c, classes == c)].sum(axis=0).min() for c in range(12))
    assert result.scores["net_similarity"] == pytest.approx(-best)


@pytest.mark.parametrize("options", [{"n_clusters": 5}, {}], ids=str)
def test_the_answer_does_not_depend_on_the_threads(options):
    results, original_size = [], threads.get_thread_count()
    try:
        for size in 1, 2:
            threads.set_thread_count(size)
            with force_many_points(MIN_COMPRESSED_TERMS=0):
                results.append(
                    run_fit(generate_blobs(0, 5000, 400 if options else 3), **options).exemplars
                )
    finally:
        threads.set_thread_count(original_size)
    np.testing.assert_array_equal(*results)


def test_the_lowest_similarity_of_many_points_is_found():
    points = generate_blobs(0, 21_000, 2, 25, 40)
    outermost = points[np.argsort(-(points**2).sum(axis=1))[:4000]]
    result = run_fit(points, preference_quantile=0)
    expected = -oracle.compute_distances(outermost, outermost, "sqeuclidean").max()
    assert result.parameters["preference"] == pytest.approx(expected)


def test_count_near_the_row_count_converges():
    """Most removal candidates come in pairs, and closing one must not end the round."""
    result = run_fit(np.random.default_rng(0).random((24_000, 2)), n_clusters=21_600)
    assert len(result.exemplars) == 21_600
    assert "round_limit" not in dict(result.approximations)
