"""New rows are assigned as the fit assigned its own."""

import numpy as np
import pytest
from sklearn.datasets import make_circles

from exemplar_core import Edges, Matrix, Points, Strings
from exemplar_core.predict import predict_labels
from tests.core.samples import compute_similarities, generate_blobs, matrix_to_edges, run_fit

POINTS = generate_blobs(0, 120, 3)
MIXED = np.column_stack([POINTS, np.arange(120) % 3])
MIXED[::7, 1] = np.nan
IS_CATEGORY = np.arange(4) == 3


@pytest.mark.parametrize("variant", ["ap", "path", "minimax", "geodesic", "landmark", "adaptive"])
@pytest.mark.parametrize(
    "data",
    [
        Points(POINTS + 1.7e9, "manhattan"),
        Points(POINTS, "correlation", "standard"),
        Points(POINTS[:, :2] * 5, "haversine"),
        Points(MIXED, "gower", categorical=IS_CATEGORY),
        Points(MIXED, scale="minmax", missing="mean", categorical=IS_CATEGORY),
        Points(MIXED, missing="drop"),
        Matrix(compute_similarities(POINTS)),
        Strings([f"{x:.1f}{y:.1f}" for x, y, _ in POINTS], "jaro_winkler"),
    ],
    ids=["offset", "scaled", "haversine", "gower", "one-hot", "dropped", "matrix", "strings"],
)
def test_the_fitted_rows_get_their_own_labels_again(data, variant):
    result = run_fit(data, variant=variant)
    prediction = predict_labels(result.model, data)
    assert prediction.exemplars.tolist() == result.exemplars.tolist()
    np.testing.assert_allclose(prediction.similarities, result.similarities, atol=1e-9)
    assert (prediction.labels == result.labels).mean() > 0.97  # equal paths may tie


@pytest.mark.parametrize("variant", ["minimax", "geodesic"])
def test_new_rows_follow_the_curve(variant):
    (points, classes), (new, new_classes) = (
        make_circles(400, noise=0.03, factor=0.5, random_state=seed) for seed in (0, 1)
    )
    result = run_fit(points, variant=variant, n_clusters=2)
    assert (
        classes[result.exemplars[predict_labels(result.model, Points(new)).labels]].tolist()
        == new_classes.tolist()
    )


def test_the_threshold_holds_for_new_rows():
    result = run_fit(Points(np.array([[0.0], [1], [2], [10]]), "euclidean"), max_distance=1)
    prediction = predict_labels(result.model, Points(np.array([[2.0], [2.5], [9.5]])))
    assert prediction.labels.tolist() == [0, -1, 1]
    np.testing.assert_array_equal(prediction.similarities, [-1, np.nan, -0.5])


def test_new_edges_target_the_fitted_rows():
    line = np.array([[0.0], [1], [2], [10], [11], [12]])
    result = run_fit(
        matrix_to_edges(
            np.where(compute_similarities(line) >= -1, 5 + compute_similarities(line), -np.inf)
        )
    )
    new = Edges(np.array([0, 0, 1, 2]), np.array([1, 4, 0, 1]), np.array([2.0, 3, 9, 1]), 4)
    assert result.exemplars.tolist() == [1, 4]
    assert predict_labels(result.model, new).labels.tolist() == [1, -1, 0, -1]


def test_a_new_rows_answer_does_not_depend_on_its_batch():
    points = 1.7e9 + np.random.default_rng(0).random((10, 1)) * 100
    model = run_fit(Points(points, "euclidean"), max_distance=0).model
    assert [predict_labels(model, Points(row[None])).labels[0] for row in points] == list(range(10))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_a_model_of_float32_vectors_gives_the_fits_own_similarities(metric):
    data = Points(np.random.default_rng(0).standard_normal((200, 24), np.float32), metric)
    result = run_fit(data, n_clusters=9)
    prediction = predict_labels(result.model, data)
    assert prediction.labels.tolist() == result.labels.tolist()
    np.testing.assert_allclose(prediction.similarities, result.similarities, rtol=1e-12)
