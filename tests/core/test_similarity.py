"""Metrics, encodings, thresholds and quantiles, against plain formulas."""

import numpy as np
import pytest
from rapidfuzz.distance import JaroWinkler, Levenshtein
from sklearn import preprocessing

from exemplar_core import ClusteringError, Matrix, Points, Strings
from exemplar_core.compare import compute_pairwise as pairwise
from exemplar_core.predict import predict_labels
from exemplar_core.similarity import metrics
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.quantile import compute_similarity_quantile
from tests.core import oracle
from tests.core.samples import build_space, compute_similarities, generate_blobs, run_fit

METRICS = [name for name, metric in metrics.METRICS.items() if not metric.accepts_mixed_columns]


def generate_points(metric, n):
    if metric == "haversine":
        return np.random.default_rng(0).uniform([-90, -180], [90, 180], (n, 2))
    if metric == "jaccard":
        return (np.random.default_rng(0).random((n, 12)) < 0.2).astype(float)
    return generate_blobs(0, n, dims=5)


def compute_all_distances(data):
    all_rows = np.arange(len(data.values))
    return -pairwise(data, all_rows, all_rows)


@pytest.mark.parametrize("metric", METRICS)
def test_exact_and_tiled_distances_match_the_oracle(metric):
    points = generate_points(metric, 75)
    expected = oracle.compute_distances(points, points, metric)
    np.testing.assert_allclose(
        compute_all_distances(Points(points, metric)), expected, rtol=1e-10, atol=1e-12
    )
    space = build_space(Points(points, metric))
    padded = np.pad(expected, (0, 5), mode="edge").reshape(5, 16, 5, 16)
    np.testing.assert_allclose(
        -space.tile_maxima[:, :5] * space.scale, padded.min(axis=(1, 3)), rtol=1e-4, atol=1e-6
    )


def test_zero_vector_is_orthogonal_to_all_others():
    actual = compute_all_distances(Points(np.array([[0.0, 0], [1, 2], [0, 0]]), "cosine"))
    np.testing.assert_allclose(actual, [[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def test_jaccard_requires_binary_values():
    with pytest.raises(ClusteringError, match="rows of 0 and 1, but one holds 2"):
        run_fit(Points(np.array([[0.0, 1], [2, 0]]), "jaccard"))


@pytest.mark.parametrize("options", [{"preference": 0.0}, {"max_distance": 0}])
def test_strings_that_differ_only_in_unicode_form_are_identical(options):
    result = run_fit(Strings(["Z\u00fcrich", "Zu\u0308rich", "Zurich"]), **options)
    assert (result.labels.tolist(), result.similarities.tolist()) == ([0, 0, 1], [0, 0, 0])
    assert predict_labels(result.model, Strings(["Zu\u0308rich"])).similarities.tolist() == [0]


def test_gower_with_categories_and_blanks():
    rng = np.random.default_rng(0)
    values = np.column_stack([generate_blobs(0, 40, 3), rng.integers(4, size=(40, 2))])
    values[:, 1:][rng.random((40, 4)) < 0.2] = np.nan
    is_category = np.arange(5) >= 3
    data = Points(values, "gower", categorical=is_category)
    np.testing.assert_allclose(
        compute_all_distances(data), oracle.compute_gower(values, is_category), atol=1e-12
    )
    assert (np.isnan(values[run_fit(data, preference=0.0).exemplars]).mean(axis=1) <= 0.5).all()


@pytest.mark.parametrize("scale", ["standard", "minmax", "maxabs"])
def test_scaling_after_filling_blanks_with_a_constant_and_a_category_column(scale):
    values = np.column_stack(
        [generate_blobs(0, 50, 2) * [1, 300], np.full(50, 0.1), np.arange(50) % 3]
    )
    values[7, 0] = np.nan
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    scaler = getattr(preprocessing, "scale" if scale == "standard" else f"{scale}_scale")
    expected = np.column_stack([scaler(filled[:, :2]), np.eye(3)[np.arange(50) % 3]])
    data = Points(values, scale=scale, missing="mean", categorical=np.arange(4) == 3)
    np.testing.assert_allclose(
        compute_all_distances(data), -compute_similarities(expected), atol=1e-10
    )


def test_dropped_rows_get_no_label_and_change_nothing_else():
    points = generate_blobs(0, 60)
    with_missing = np.insert(points, [0, 30], [np.nan, 500], axis=0)
    result, clean = (
        run_fit(Points(with_missing, scale="standard", missing="drop")),
        run_fit(Points(points, scale="standard")),
    )
    assert result.labels.tolist() == np.insert(clean.labels, [0, 30], -1).tolist()
    assert with_missing[result.exemplars].tolist() == points[clean.exemplars].tolist()
    with pytest.raises(ClusteringError, match="Row 0, column 0 is missing"):
        run_fit(with_missing)


def test_values_too_large_to_square_are_refused():
    with pytest.raises(ClusteringError, match="Rescale"):
        run_fit(np.array([[1e308], [-1e308], [0]]))


@pytest.mark.parametrize("quantile", [0.02, 0.6])
@pytest.mark.parametrize("metric", METRICS)
def test_no_member_is_beyond_the_threshold(metric, quantile):
    points = generate_points(metric, 700)
    expected = oracle.compute_distances(points, points, metric)
    limit = float(np.quantile(expected, quantile))
    space = build_space(Points(points, metric), max_distance=limit).to_solvable()
    assert isinstance(space, GraphSpace) == (quantile < 0.1)
    if quantile < 0.1:
        assert len(space.values) == (expected <= limit).sum() - 700
    result = run_fit(Points(points, metric), max_distance=limit)
    assert expected[np.arange(700), result.exemplars[result.labels]].max() <= limit * (1 + 1e-9)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (Points(np.array([[0.1], [0.4], [0.7]]), "euclidean"), {"max_distance": 0.3}),
        (
            Points(np.array([[1.0, 2, 3], [3, 6, 9], [0.1, 0.2, 0.3]]), "cosine"),
            {"max_distance": 0},
        ),
        (Matrix(np.float32([[1, 0.9, 0], [0.9, 1, 0.9], [0, 0.9, 1]])), {"min_similarity": 0.9}),
        (Strings(["cat", "cart", "carts"]), {"max_distance": 1}),
    ],
)
def test_the_threshold_is_inclusive(data, options):
    assert run_fit(data, **options).labels.tolist() == [0, 0, 0]


@pytest.mark.parametrize("limit", [None, 0.2, 2])
@pytest.mark.parametrize(
    ("metric", "scorer"), [("levenshtein", Levenshtein), ("jaro_winkler", JaroWinkler)]
)
def test_strings_cluster_as_their_distance_matrix_does(metric, scorer, limit):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcé"), rng.integers(0, 7))) for _ in range(150)]
    matrix = np.array([[scorer.distance(text, other) for other in texts] for text in texts], float)
    result = run_fit(Strings(texts, metric), max_distance=limit)
    expected = run_fit(Matrix(matrix, is_distance=True), max_distance=limit)
    np.testing.assert_allclose(
        -result.similarities, matrix[np.arange(150), result.exemplars[result.labels]]
    )
    assert len(result.exemplars) == pytest.approx(len(expected.exemplars), abs=1)
    assert result.scores["silhouette"] == pytest.approx(expected.scores["silhouette"], abs=0.05)


@pytest.mark.parametrize("quantile", [0, 0.1, 0.5, 0.97, 1])
@pytest.mark.parametrize("kind", ["points", "ties", "matrix"])
@pytest.mark.parametrize("n", [40, 901])
def test_quantiles(n, kind, quantile, use_threads):
    use_threads(2)
    points = generate_blobs(n, n).round(0 if kind == "ties" else 9) + 0.0
    space, similarity = PointSpace(points, "sqeuclidean"), compute_similarities(points)
    if kind == "matrix":
        similarity = 3 + similarity * np.random.default_rng(0).uniform(1, 2, (n, n))
        similarity[np.random.default_rng(1).random((n, n)) < 0.3] = -np.inf
        space = MatrixSpace(similarity)
    pairs = similarity[np.isfinite(similarity) & ~np.eye(n, dtype=bool)]
    assert compute_similarity_quantile(space, quantile) == pytest.approx(
        np.quantile(pairs, quantile), rel=1e-5, abs=1e-5
    )


@pytest.mark.parametrize("n", [60, 700])
def test_the_default_preference_leaves_out_identical_rows(n):
    points = generate_blobs(0, n)
    points[: n * 3 // 4] = points[0]
    similarity = compute_similarities(points)
    expected = np.median(similarity[similarity < 0])
    for data in Points(points), Matrix(-similarity, is_distance=True):
        for textbook in False, True:
            actual = run_fit(data, textbook=textbook).parameters["preference"]
            assert actual == pytest.approx(expected, rel=1e-5)


def test_gower_resolves_fine_structure_beside_an_outlier():
    values = np.array([[-1e9], [0], [1], [2.5], [20], [21], [23], [40], [41.5], [42]])
    labels = run_fit(Points(values, "gower"), n_clusters=4).labels
    assert labels.tolist() == [0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
