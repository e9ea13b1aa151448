"""Textbook mode against scikit-learn."""

import numpy as np
import pytest
from sklearn.cluster import AffinityPropagation
from sklearn.datasets import make_blobs

from exemplar_core import Edges, Matrix, Role
from tests.core.samples import compute_similarities, generate_blobs, matrix_to_edges, run_fit


def fit_scikit_learn(similarity, **parameters):
    parameters = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100} | parameters
    model = AffinityPropagation(affinity="precomputed", random_state=0, **parameters)
    return model.fit(similarity.copy())


def assert_same_exemplars(actual, expected):
    """Ignore clusters of two: their rows tie as exemplar, and rounding decides scikit-learn's."""
    expected_exemplars = expected.cluster_centers_indices_[expected.labels_]
    is_tie_free = np.bincount(expected.labels_)[expected.labels_] != 2
    assert is_tie_free.mean() > 0.9
    assert (actual.exemplars[actual.labels] == expected_exemplars)[is_tie_free].all()
    assert len(actual.exemplars) == len(expected.cluster_centers_indices_)


@pytest.mark.parametrize("dims", [2, 3, 8, 17, 64, 200])
def test_exemplars_and_iterations_equal_scikit_learns(dims):
    points = generate_blobs(dims, 350 + dims, dims, center_count=7, spread=8 / dims**0.25)
    actual = run_fit(points, textbook=True)
    expected = fit_scikit_learn(
        compute_similarities(points), preference=actual.parameters["preference"]
    )
    assert_same_exemplars(actual, expected)
    assert (actual.converged, actual.iterations) == (True, expected.n_iter_)


@pytest.mark.parametrize("form", [Matrix, matrix_to_edges])
@pytest.mark.parametrize("seed", range(3))
def test_asymmetric_similarities_with_a_preference_per_row(seed, form):
    rng = np.random.default_rng(seed)
    similarity = 50 + compute_similarities(generate_blobs(seed, 150)) * rng.uniform(
        0.8, 1.2, (150, 150)
    )
    parameters = {"preference": rng.uniform(-60, 0, 150), "damping": 0.7, "convergence_iter": 30}
    assert_same_exemplars(
        run_fit(form(similarity), textbook=True, **parameters),
        fit_scikit_learn(similarity, **parameters),
    )


def test_truncated_run_warns_and_labels_every_row():
    result = run_fit(generate_blobs(0, 100), textbook=True, max_iter=2)
    assert (result.converged, result.iterations) == (False, 2)
    assert [notice.code for notice in result.warnings] == ["not_converged"]
    assert result.labels.min() == 0


@pytest.mark.parametrize("count", [1, 2, 5, 12, 90])
def test_n_clusters_is_reached_through_the_preference(count):
    points = generate_blobs(2, 90)
    result = run_fit(points, textbook=True, n_clusters=count)
    repeated = run_fit(points, textbook=True, preference=result.parameters["preference"])
    assert len(result.exemplars) == count
    assert result.exemplars.tolist() == repeated.exemplars.tolist()


def test_truncated_run_serves_rows_that_may_not_be_exemplars():
    edges = Edges(np.array([0, 2]), np.array([1, 3]), np.array([-1.0, -1]), 4, directed=True)
    roles = np.array([Role.NEVER, Role.ALLOWED] * 2)
    result = run_fit(edges, roles=roles, textbook=True, preference=-1e25, max_iter=1)
    assert result.labels.tolist() == [0, 0, 1, 1]


def make_demo_points(seed, row_count=300):
    """The data of scikit-learn's Affinity Propagation example."""
    centers = [[1, 1], [-1, -1], [1, -1]]
    return make_blobs(row_count, centers=centers, cluster_std=0.5, random_state=seed)[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("data_seed", "preference", "form"),
    [(0, -50, "points"), (0, -50, "matrix"), (0, -50, "edges"), (0, -20, "points"),
     (1, -20, "matrix"), (3, -20, "points"), (4, -20, "points")],
)  # fmt: skip
def test_exemplars_equal_scikit_learns_where_rounding_errors_are_amplified(
    data_seed, preference, form
):
    points = make_demo_points(data_seed)
    similarity = compute_similarities(points)
    parameters = {"damping": 0.5, "max_iter": 200, "convergence_iter": 15, "preference": preference}
    expected = fit_scikit_learn(similarity, **parameters).cluster_centers_indices_.tolist()
    data = {"points": points, "matrix": Matrix(similarity), "edges": matrix_to_edges(similarity)}[
        form
    ]
    for seed in range(20):
        assert run_fit(data, textbook=True, seed=seed, **parameters).exemplars.tolist() == expected
