"""The default mode's guarantees beyond the published method."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_iris

from exemplar_core import Edges, Items, Matrix, Options, Points, Role
from exemplar_core.fit import cluster_items
from tests.core.samples import (
    MODES,
    canonicalize_labels,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    run_fit,
)

GRID = np.array(list(itertools.product(range(5), repeat=4)), float)


@pytest.mark.parametrize(("variant", "textbook"), MODES)
@pytest.mark.parametrize("rows", [[[1, 2]], [[0, 0], [3, 4]], [[5, 5]] * 40, [[0], [0], [1]]])
def test_one_row_two_rows_and_identical_rows(rows, variant, textbook):
    points = np.array(rows, float)
    for data in Points(points), Matrix(compute_similarities(points)):
        result = run_fit(data, variant=variant, textbook=textbook, certify=True)
        assert result.labels[result.exemplars].tolist() == list(range(len(result.exemplars)))
        assert result.labels.min() == 0
        assert result.scores["net_similarity"] <= result.scores["upper_bound"]
        if not np.ptp(points, axis=0).any():
            assert (len(result.exemplars), result.converged) == (1, True)


@pytest.mark.parametrize("preference", [None, -0.01, 0.0, 3.0])
@pytest.mark.parametrize("form", [Points, lambda points: Matrix(compute_similarities(points))])
def test_identical_rows_stay_together(form, preference):
    rng = np.random.default_rng(0)
    origin = rng.integers(30, size=400)
    result = run_fit(form(generate_blobs(0, 30)[origin]), preference=preference)
    assert len(set(zip(origin, result.labels, strict=True))) == 30
    assert result.converged


def test_repeating_a_row_is_the_same_as_weighting_it():
    points, copies = generate_blobs(1, 80), np.random.default_rng(1).integers(1, 6, 80)
    repeated = run_fit(np.repeat(points, copies, axis=0), preference=-90.0)
    weighted = run_fit(points, copies.astype(float), preference=-90.0)
    assert repeated.labels.tolist() == np.repeat(weighted.labels, copies).tolist()
    assert repeated.scores["net_similarity"] == pytest.approx(weighted.scores["net_similarity"])


def test_the_unit_of_weight_does_not_matter():
    points, weights = generate_blobs(2, 200), np.random.default_rng(2).lognormal(size=200)
    assert (
        run_fit(points, weights).labels.tolist() == run_fit(points, weights * 1e6).labels.tolist()
    )


@pytest.mark.parametrize("options", [{}, {"n_clusters": 4}])
@pytest.mark.parametrize(
    "points", [generate_blobs(3, 500), generate_blobs(3, 2000, 5), load_iris().data, GRID]
)
def test_shifting_or_scaling_changes_no_label(points, options):
    labels = run_fit(points, **options).labels.tolist()
    for transformed in points + 1.7e9, points * 1e-30, points * 1e30:
        assert run_fit(transformed, **options).labels.tolist() == labels


def test_shifting_or_scaling_a_matrix_changes_no_label():
    similarity = compute_similarities(generate_blobs(3, 400))
    labels = run_fit(Matrix(similarity)).labels.tolist()
    for transformed in similarity + 1.7e9, similarity * 1e-30, similarity * 1e30:
        assert run_fit(Matrix(transformed)).labels.tolist() == labels


@pytest.mark.parametrize("far", [1e7, 1e12])
def test_fine_structure_survives_beside_far_rows(far):
    points, classes = generate_separated_blobs(0, 240, 6)
    two_sites = points + far * (classes[:, None] % 2)
    assert canonicalize_labels(run_fit(two_sites, preference=-200.0).labels) == canonicalize_labels(
        classes
    )
    with_outlier = np.vstack([points, [[far, -far]]])
    assert canonicalize_labels(
        run_fit(with_outlier, preference=-200.0).labels
    ) == canonicalize_labels([*classes, -1])


def test_raised_damping_stops_oscillation():
    options = {"damping": 0.5, "preference": -4000.0}
    assert not run_fit(generate_blobs(0, 300), textbook=True, **options).converged
    result = run_fit(generate_blobs(0, 300), **options)
    assert result.converged
    assert [notice.code for notice in result.approximations] == ["raised_damping"]


def test_data_that_is_all_ties_converges_and_meets_a_count():
    assert run_fit(GRID).converged
    assert len(run_fit(GRID, n_clusters=3).exemplars) == 3


@pytest.mark.parametrize("damping", [0.5, 0.95, 0.99])
def test_a_short_window_does_not_stop_in_the_opening_transient(damping):
    points, classes = generate_separated_blobs(1, 150, 5)
    result = run_fit(points, damping=damping, convergence_iter=1)
    assert result.converged
    assert result.iterations >= 3 / (1 - damping)
    assert canonicalize_labels(result.labels) == canonicalize_labels(classes)


def test_converged_is_false_at_max_iter():
    result = run_fit(generate_blobs(0, 100), max_iter=5)
    assert (result.converged, result.iterations) == (False, 5)


@pytest.mark.parametrize(
    "options", [{}, {"n_clusters": 7}, {"max_distance": 1.0}, {"variant": "genetic"}]
)
def test_result_is_independent_of_the_thread_count(options, use_threads):
    results = []
    for threads in 1, 2:
        use_threads(threads)
        result = run_fit(generate_blobs(6, 1700, 3), certify=True, **options)
        results.append((result.labels.tolist(), result.scores, result.iterations))
    assert results[0] == results[1]


@pytest.mark.parametrize("textbook", [False, True])
def test_awkward_graphs(textbook):
    # An explicit zero, a repeat, a self-loop, a one-way link, a second part, two isolated rows.
    source, target = np.array([0, 1, 1, 2, 3, 4]), np.array([1, 2, 2, 2, 1, 5])
    similarity = np.array([0.0, -9, -1, 50, -2, -3])
    roles = np.array([0] * 7 + [Role.NEVER])
    result = run_fit(Edges(source, target, similarity, 8), roles=roles, textbook=textbook)
    assert result.labels.tolist() == [0, 0, 0, 0, 1, 1, 2, -1]
    assert result.similarities[[0, 2, 3]].tolist() == [0, -1, -2]
    directed = run_fit(Edges(source, target, similarity, 8, directed=True), textbook=textbook)
    assert directed.exemplars[directed.labels[[0, 3, 4]]].tolist() == [1, 1, 5]


@pytest.mark.parametrize("options", [{}, {"textbook": True}, {"n_clusters": 3}])
def test_rows_without_edges(options):
    empty, isolated = np.empty(0, int), np.array([[0.0], [5], [9]])
    for data, limit in (Edges(empty, empty, np.empty(0), 3), None), (isolated, 1):
        result = run_fit(data, max_distance=limit, certify=True, **options)
        assert (result.labels.tolist(), result.converged) == ([0, 1, 2], True)
        assert result.scores["optimality_gap"] == pytest.approx(0, abs=1e-9)


def test_threshold_needs_memory_only_for_its_edges():
    points = np.random.default_rng(0).random((60_000, 2))
    result = cluster_items(Items(Points(points)), Options(max_distance=1e-5), memory_bytes=2**25)
    assert result.similarities.min() >= -1e-5
    assert len(result.exemplars) < 45_000


@pytest.mark.parametrize(
    ("data", "options", "code"),
    [
        (Matrix(-compute_similarities(generate_blobs(0, 30))), {}, "looks_like_distance"),
        (
            Matrix(np.exp(compute_similarities(generate_blobs(0, 30))), is_distance=True),
            {},
            "looks_like_similarity",
        ),
        (Points(generate_blobs(0, 30, 3) * [1, 1, 1000]), {}, "unscaled_columns"),
        (Points(generate_blobs(0, 30)), {"preference": 2.0}, "all_singletons"),
        (
            Points(np.vstack([generate_blobs(0, 30), [np.nan, 1]]), missing="drop"),
            {},
            "unassigned_rows",
        ),
        (Points(generate_blobs(0, 30)), {}, None),
    ],
)
def test_warnings(data, options, code):
    assert [notice.code for notice in run_fit(data, **options).warnings] == [code] * bool(code)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_parallel_vectors_are_identical(metric):
    points = np.array([[2.0, 1, 2], [3, 2, 2], [0.6, 0.3, 0.6], [14, 7, 14]])
    result = run_fit(Points(points, metric), preference=0.0)
    assert result.labels.tolist() == [0, 1, 0, 0]
    assert run_fit(Points(points, metric)).converged
