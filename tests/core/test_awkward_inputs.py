"""Outliers, sentinels, mixed magnitudes and uneven weights give correct results."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from exemplar_core import ClusteringError, Items, Matrix, Options, Points, Role
from exemplar_core.fit import cluster_items
from tests.core import awkward, oracle
from tests.core.samples import (
    canonicalize_labels,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    matrix_to_edges,
    run_fit,
)


def create_size_param(is_long, small, medium, large=0):
    """Return a parameter that cycles through each size class for the given number of jobs."""
    counts = zip(
        (awkward.SMALL, awkward.MEDIUM, awkward.LARGE), (small, medium, large), strict=True
    )
    row_counts = [
        n for kind, count in counts for n in itertools.islice(itertools.cycle(kind), count)
    ]
    return pytest.param(
        row_counts, 10**6 * is_long, marks=[pytest.mark.long] * is_long, id=str(len(row_counts))
    )


@pytest.mark.parametrize(
    ("row_counts", "seed"),
    [create_size_param(False, 56, 3), create_size_param(True, 2100, 180, 24)],
)
def test_the_default_is_never_much_worse_than_textbook_mode(row_counts, seed):
    shortfall, job = max(
        awkward.compare_with_textbook(seed + index, n) for index, n in enumerate(row_counts)
    )
    print(f"At worst {shortfall:.4%} short: {job}")
    assert shortfall <= 0.003, job


@pytest.mark.parametrize(
    ("row_counts", "seed"), [create_size_param(False, 56, 3), create_size_param(True, 2100, 180)]
)
def test_a_count_is_never_much_worse_than_fasterpam(row_counts, seed):
    shortfall, job = max(
        awkward.compare_with_fasterpam(seed + index, n) for index, n in enumerate(row_counts)
    )
    print(f"At worst {shortfall:.4%} short: {job}")
    assert shortfall <= 0.005, job


@pytest.mark.parametrize(
    ("row_counts", "seed"), [create_size_param(False, 35, 0), create_size_param(True, 1050, 0)]
)
def test_minimum_feasible_count_is_reached(row_counts, seed):
    outcomes = [awkward.check_min_cover(seed + index, n) for index, n in enumerate(row_counts)]
    missed = [job for reached, job in outcomes if reached is False]
    proved = sum(reached is not None for reached, _ in outcomes)
    print(f"Missed {len(missed)} of {proved}")
    assert proved > 0.9 * len(row_counts)
    assert len(missed) <= 0.01 * proved, missed


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_clusters": 21},
        {"variant": "adaptive"},
        {"variant": "genetic"},
        {"variant": "landmark"},
        {"variant": "landmark", "n_clusters": 21, "n_landmarks": 300, "rounds": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("far", [999_999_999, pytest.param(1e38, marks=pytest.mark.long)])
def test_one_far_row_is_one_more_cluster(far, options):
    points, classes = generate_separated_blobs(0, 6000, 20)
    result = run_fit(np.vstack([points, [far, far]]), **options)
    assert canonicalize_labels(result.labels) == canonicalize_labels([*classes, -1])


@pytest.mark.parametrize("variant", ["ap", "adaptive", "landmark"])
def test_many_sentinel_rows_at_the_top_are_one_more_cluster(variant):
    points, classes = generate_separated_blobs(0, 6000, 20)
    clean = run_fit(points, variant=variant)
    result = run_fit(np.vstack([np.full((300, 2), -1e30), points]), variant=variant)
    assert canonicalize_labels(result.labels) == canonicalize_labels([-1] * 300 + classes.tolist())
    assert result.scores["davies_bouldin"] == pytest.approx(
        clean.scores["davies_bouldin"] * 20 / 21
    )
    assert result.scores["calinski_harabasz"] > 1e50


@pytest.mark.parametrize(
    ("seed", "n", "tails"), [(10**6 + 2153, 4001, "cauchy"), (20478, 2049, "lognormal")]
)
def test_a_count_under_heavy_tails_is_as_good_as_fasterpam(seed, n, tails):
    shortfall, job = awkward.compare_with_fasterpam(seed, n)
    assert tails in job
    assert shortfall <= 0.005


@pytest.mark.parametrize("options", [{"preference": -300.0}, {"n_clusters": 6}])
def test_a_far_row_that_may_not_be_an_exemplar_disturbs_no_other(options):
    points, classes = generate_separated_blobs(1, 600, 6)
    for far in 1e9, 1e30:
        roles = np.append(np.zeros(600, int), Role.NEVER)
        result = run_fit(
            np.vstack([points, [far, 0]]), np.append(np.ones(600), 1 / far), roles, **options
        )
        assert canonicalize_labels(result.labels[:600]) == canonicalize_labels(classes)


@pytest.mark.parametrize("count", [None, 2, 4, 9])
@pytest.mark.parametrize("far_count", [1, 3, 7])
@pytest.mark.parametrize("seed", range(5))
def test_isolated_rows_at_a_huge_distance_keep_the_optimum(seed, far_count, count):
    distance = np.sqrt(-compute_similarities(generate_blobs(seed, 12)))
    distance[:far_count] = distance[:, :far_count] = 3.4e38
    np.fill_diagonal(distance, 0)
    result = run_fit(Matrix(distance, True), n_clusters=count, certify=True)
    preference = result.parameters["preference"] or 0.0
    best = max(
        oracle.compute_net_similarity(-distance, preference, list(chosen))
        for size in ([count] if count else range(1, 13))
        for chosen in itertools.combinations(range(12), size)
    )
    assert result.scores["net_similarity"] == pytest.approx(best, rel=1e-9)
    assert 0 <= result.scores["optimality_gap"] < 0.05


@pytest.mark.parametrize("huge", [1e30, 1e300, np.finfo(float).max])
@pytest.mark.parametrize("form", [Matrix, matrix_to_edges])
def test_row_without_a_close_candidate_is_its_own_exemplar(form, huge):
    for seed in range(10):
        similarity = compute_similarities(generate_blobs(seed, 6))
        similarity[5], similarity[0, 1:5] = -huge, -huge
        result = run_fit(form(similarity), preference=-1e4)
        assert 5 in result.exemplars
        assert result.scores["net_similarity"] > -4e4


@pytest.mark.parametrize("form", [Matrix, matrix_to_edges])
def test_edge_at_the_float_minimum_is_still_permitted(form):
    similarity = np.full((3, 3), -np.inf)
    similarity[2, 1] = np.finfo(float).min
    result = run_fit(form(similarity), roles=np.array([0, 0, Role.NEVER]), n_clusters=2)
    assert result.labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize("offset", [1.7e9, 1e13])
def test_a_few_groups_far_from_the_rest_stay_apart(offset, textbook):
    rng, groups = np.random.default_rng(0), np.arange(60) // 20
    far = rng.standard_normal((60, 2)) + np.column_stack([offset + 30 * groups, 0 * groups])
    points = np.vstack([rng.standard_normal((2000, 2)), far])
    result = run_fit(points, preference=-500.0, textbook=textbook)
    assert canonicalize_labels(result.labels[2000:]) == groups.tolist()
    distance = oracle.compute_distances(points, points, "euclidean")
    expected = silhouette_score(distance, result.labels, metric="precomputed")
    assert result.scores["silhouette"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_silhouettes_are_right_on_awkward_input(seed):
    job = awkward.generate_job(np.random.default_rng(seed), 17)
    result, distance = job.fit(variant="golden_section"), job.distances(np.arange(17))
    if getattr(job.data, "metric", None) == "sqeuclidean":
        distance = np.sqrt(distance)
    is_defined = 1 < len(result.exemplars) < 17
    expected = (
        silhouette_score(distance, result.labels, metric="precomputed") if is_defined else None
    )
    assert result.scores["silhouette"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("preference", [-1e12, -1e300])
def test_a_huge_preference_still_leaves_the_best_exemplar(preference):
    points = generate_blobs(0, 300)
    assert (
        run_fit(points, preference=preference).exemplars
        == compute_similarities(points).sum(axis=0).argmax()
    )


@pytest.mark.parametrize("quantile", [0, 0.5, 0.9])
def test_quantiles_are_right_across_huge_gaps(quantile):
    points = generate_blobs(0, 400)
    points[:170, 0] = np.tile([1e38, -1e30], 85)
    expected = np.quantile(compute_similarities(points)[~np.eye(400, dtype=bool)], quantile)
    actual = run_fit(points, preference_quantile=quantile).parameters["preference"]
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("variant", ["minimax", "geodesic"])
def test_scale_does_not_matter_to_a_derived_matrix(variant):
    points = generate_blobs(0, 2100, center_count=9)
    labels = run_fit(points, variant=variant).labels.tolist()
    for factor in 1e20, 1e-25, 1e45:
        assert run_fit(points * factor, variant=variant).labels.tolist() == labels


@pytest.mark.parametrize("variant", ["minimax", "geodesic"])
def test_cluster_count_is_stable_at_equal_component_sizes(variant):
    points, counts = np.random.default_rng(0).standard_normal((400, 2)), []
    for size in 190, 200:
        moved = points + 100 * (np.arange(400) < size)[:, None]
        near = np.where(compute_similarities(moved) > -4, compute_similarities(moved), -np.inf)
        data = moved if variant == "geodesic" else matrix_to_edges(near)
        counts.append(len(run_fit(data, variant=variant).exemplars))
    assert counts[0] == pytest.approx(counts[1], rel=0.3)


@pytest.mark.parametrize("options", [{}, {"n_clusters": 3}, {"preference": -9.0}], ids=str)
@pytest.mark.parametrize("textbook", [False, True])
def test_remote_zero_weight_sites_stay_closed(options, textbook):
    points, _ = generate_separated_blobs(0, 90, 3)
    sites = np.array([[0.0, 3], [500, 0], [0, 900]])
    weights = np.append(np.ones(90), np.zeros(3))
    result = run_fit(
        np.vstack([points, sites]), weights, max_distance=50, textbook=textbook, **options
    )
    assert result.labels.min(initial=0, where=weights > 0) == 0
    assert result.labels[90] >= 0
    assert result.labels[91:].tolist() == [-1, -1]


def test_a_positive_preference_opens_no_row_of_weight_0():
    similarity = np.exp(compute_similarities(generate_blobs(0, 60)) / 20)
    weights = 1.0 * (np.arange(60) % 2)
    result = run_fit(Matrix(similarity), weights, certify=True)
    assert result.parameters["preference"] > 0
    assert result.clusters.weight.min() > 0
    assert result.scores["optimality_gap"] >= 0


@pytest.mark.parametrize("options", [{"variant": "golden_section"}, {"n_clusters": 700}], ids=str)
def test_the_memory_that_a_job_needs_is_the_same_at_any_thread_count(options, use_threads):
    points = Points(1.0 * (np.random.default_rng(0).random((1400, 60)) < 0.03), "cosine")

    def fit_labels(threads, memory_bytes):
        use_threads(threads)
        try:
            result = cluster_items(
                Items(points), Options(**options), memory_bytes=int(memory_bytes)
            )
        except ClusteringError:
            return None
        return result.labels.tolist()

    min_bytes = next(size for size in 2**20 * 1.3 ** np.arange(30) if fit_labels(1, size))
    assert fit_labels(16, min_bytes) == fit_labels(1, min_bytes)
