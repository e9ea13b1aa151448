"""Scores against scikit-learn's."""

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from scipy.spatial import KDTree
from sklearn import metrics

from exemplar_core import Matrix, Points, Strings
from exemplar_core.interface.monitor import Monitor
from exemplar_core.scores import dispersion, sampling, silhouette
from exemplar_core.scores.agreement import compute_agreement_scores
from tests.core import oracle
from tests.core.samples import (
    build_space,
    compute_similarities,
    generate_blobs,
    matrix_to_edges,
    run_fit,
)


def assert_silhouettes(result, distance):
    row_scores = metrics.silhouette_samples(distance, result.labels, metric="precomputed")
    by_cluster = np.bincount(result.labels, row_scores) / np.bincount(result.labels)
    assert result.scores["silhouette"] == pytest.approx(row_scores.mean(), abs=1e-5)
    assert result.scores["cluster_silhouette"] == pytest.approx(by_cluster.mean(), abs=1e-5)
    np.testing.assert_allclose(result.clusters.silhouette, by_cluster, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"textbook": True}, {"max_distance": 0.5}, {"variant": "minimax"}]
)
@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine"])
def test_scores_of_points_with_repeats(metric, options):
    points = generate_blobs(0, 300, 4)[np.random.default_rng(0).integers(300, size=401)]
    result = run_fit(Points(points, metric), **options)
    distance = oracle.compute_distances(points, points, metric.replace("sq", ""))
    assert_silhouettes(result, np.where(distance < 1e-12, 0, distance))
    for name in "davies_bouldin", "calinski_harabasz":
        expected = getattr(metrics, f"{name}_score")(points, result.labels)
        assert result.scores[name] == pytest.approx(expected, rel=1e-6)


def test_silhouettes_of_squared_distances_matrices_and_strings():
    points = generate_blobs(1, 200)
    squared = -compute_similarities(points)
    assert_silhouettes(run_fit(points, silhouette_metric="sqeuclidean"), squared)
    assert_silhouettes(run_fit(Matrix(squared, is_distance=True), max_distance=3), squared)
    assert_silhouettes(run_fit(Matrix(7 - squared)), squared)
    texts = [str(number**2) for number in np.random.default_rng(0).integers(300, size=200)]
    for limit in None, 2:
        assert_silhouettes(
            run_fit(Strings(texts), max_distance=limit),
            cdist(texts, texts, scorer=Levenshtein.distance) * 1.0,
        )


def test_sampled_silhouette_is_close_and_reported(monkeypatch):
    points = generate_blobs(2, 3000)
    exact = run_fit(points).scores
    monkeypatch.setattr(silhouette, "MAX_EXACT_ROWS", 1000)
    sampled = run_fit(points)
    assert "silhouette_sample_size" not in exact
    assert 0 < sampled.scores["silhouette_sample_size"] <= 3000
    assert "sampled_silhouette" in [notice.code for notice in sampled.approximations]
    assert sampled.scores["silhouette"] == pytest.approx(exact["silhouette"], abs=0.01)


def generate_points(shape, n=20_000):
    rng = np.random.default_rng(0)
    if shape == "dust":
        return rng.standard_normal((n, 2)) * np.where(rng.random((n, 1)) < 0.01, 1e3, 1)
    if shape == "repeats":
        return generate_blobs(0, n)[np.where(rng.random(n) < 0.3, 0, np.arange(n))]
    return rng.standard_cauchy((n, 2)) if shape == "cauchy" else generate_blobs(0, n, 24, 9, 1.0)


def assign_to_random_exemplars(points, count):
    """Random exemplars, and each row's nearest."""
    distinct = np.unique(points, axis=0, return_index=True)[1]
    exemplars = np.random.default_rng(count).choice(distinct, count, replace=False)
    return exemplars, KDTree(points[exemplars]).query(points)[1]


@pytest.mark.parametrize(
    ("shape", "count"),
    [("cauchy", 3), ("cauchy", 13_000), ("dust", 150), ("repeats", 1500), ("wide", 100)],
)
def test_sampled_silhouettes_are_within_a_hundredth(shape, count, monkeypatch):
    points = generate_points(shape)
    space, labels = build_space(Points(points)), assign_to_random_exemplars(points, count)[1]
    labels[(labels == 0) & (np.arange(len(labels)) % 2 == 0) & (np.sum(labels == 0) > 50)] = -1
    scorer = silhouette.SilhouetteScorer(space, None, False)
    actual = scorer.score_labels(labels, count)
    assert actual.sample_size <= 10_500
    assert scorer.score_labels(labels, count).mean == actual.mean
    monkeypatch.setattr(silhouette, "MAX_EXACT_ROWS", len(points))
    exact = silhouette.SilhouetteScorer(space, None, False).score_labels(labels, count)
    assert actual[:2] == pytest.approx(exact[:2], abs=0.01)
    assert (actual.by_cluster[np.bincount(labels[labels >= 0]) == 1] == 0).all()
    if count < 1000:
        assert np.abs(actual.by_cluster - exact.by_cluster).mean() < 0.05


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine", "haversine"])
def test_pruning_distant_clusters_changes_no_silhouette(metric, monkeypatch):
    points = generate_points("cauchy", 11_000) % 80
    scorer = silhouette.SilhouetteScorer(
        build_space(Points(points, metric)), None, metric == "sqeuclidean"
    )
    labels = assign_to_random_exemplars(points, 2000)[1]
    actual = scorer.score_labels(labels, 2000)
    monkeypatch.setattr(sampling, "_MIN_CLUSTERS_TO_PRUNE", 2000)
    np.testing.assert_allclose(
        actual.by_cluster, scorer.score_labels(labels, 2000).by_cluster, atol=1e-7
    )


def test_many_copies_of_few_rows_are_scored_exactly():
    points = generate_blobs(0, 150)
    labels, copies = assign_to_random_exemplars(points, 6)[1], np.arange(12_000) % 150
    scorer = silhouette.SilhouetteScorer(build_space(Points(points[copies])), None, False)
    distance = oracle.compute_distances(points, points, "euclidean")
    means = np.stack([distance[:, labels == label].mean(axis=1) for label in range(6)], axis=1)
    sizes, own_cluster = 80 * np.bincount(labels)[labels], (np.arange(150), labels)
    a, means[own_cluster] = means[own_cluster] * sizes / (sizes - 1), np.inf
    expected = np.mean((means.min(axis=1) - a) / np.maximum(means.min(axis=1), a))
    actual = scorer.score_labels(labels[copies], 6)
    assert (actual.mean, actual.sample_size) == (pytest.approx(expected, abs=1e-5), None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dispersion_of_many_clusters_at_any_thread_count(dtype, use_threads, monkeypatch):
    points = generate_blobs(0, 3000, 19).astype(dtype)
    (exemplars, labels), actual = assign_to_random_exemplars(points, 1100), []
    for count in 1, 2:
        use_threads(count)
        actual.append(dispersion.compute_dispersion_scores(points, labels, exemplars, Monitor()))
    assert actual[0] == actual[1]
    for name, value in actual[0].items():
        expected = getattr(metrics, f"{name}_score")(points.astype(float), labels)
        assert value == pytest.approx(expected, rel=1e-6)
    monkeypatch.setattr(dispersion, "MAX_EXACT_ROWS", 1000)
    monkeypatch.setattr(dispersion, "_WORK_BUDGET", 0)
    sampled = dispersion.compute_dispersion_scores(points, labels, exemplars, monitor := Monitor())
    assert [notice.code for notice in monitor.approximations] == ["sampled_davies_bouldin"]
    assert sampled["calinski_harabasz"] == pytest.approx(actual[0]["calinski_harabasz"])
    assert sampled["davies_bouldin"] == pytest.approx(actual[0]["davies_bouldin"], rel=0.05)


def test_undefined_scores_are_null():
    points = generate_blobs(0, 30)
    graph = matrix_to_edges(
        np.where(compute_similarities(points) > -9, compute_similarities(points), -np.inf)
    )
    for result in run_fit(points, n_clusters=1), run_fit(points, n_clusters=30), run_fit(graph):
        assert [name for name, value in result.scores.items() if value is not None] == [
            "net_similarity",
            "covered_weight",
        ]


def test_cluster_summaries():
    points, weights = generate_blobs(3, 120), np.random.default_rng(3).random(120)
    result = run_fit(points, weights)
    for label, (exemplar, size, weight, load, mean, minimum, _) in enumerate(
        zip(*result.clusters, strict=True)
    ):
        served = compute_similarities(points)[result.labels == label, exemplar]
        assert (size, weight) == pytest.approx((len(served), weights[result.labels == label].sum()))
        assert load == weight
        assert (mean, minimum) == pytest.approx((served.mean(), served.min()))


@pytest.mark.parametrize(
    ("n", "clusters", "classes"), [(200, 7, 4), (50, 1, 1), (50, 1, 3), (9, 9, 2), (1, 1, 1)]
)
def test_agreement_with_true_labels(n, clusters, classes):
    labels, truth = np.arange(n) % clusters, np.random.default_rng(n).integers(classes, size=n)
    actual = compute_agreement_scores(np.append(labels, -1), np.append(truth, 0))
    for name in "fowlkes_mallows", "adjusted_rand", "normalized_mutual_info":
        assert actual[name] == pytest.approx(
            getattr(metrics, f"{name}_score")(truth, labels), abs=1e-9
        )
    best_f = [
        (truth == true_class).mean()
        * max(metrics.f1_score(truth == true_class, labels == label) for label in set(labels))
        for true_class in set(truth)
    ]
    assert actual["f_measure"] == pytest.approx(sum(best_f))
