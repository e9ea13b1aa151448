"""A prediction's own threshold, and new clusters for the rows beyond it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from exemplar_core import ClusteringError, Groups, Items, Matrix, Options, Points, Series, Strings
from exemplar_core.fit import cluster_items
from exemplar_core.growth import grow_model
from exemplar_core.predict import predict_labels
from tests.core.samples import (
    MODES,
    canonicalize_labels,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    get_count_options,
    matrix_to_edges,
    run_fit,
)


@pytest.mark.parametrize("form", [Points, Matrix, matrix_to_edges])
@pytest.mark.parametrize("limit", [0.5, 30])
def test_prediction_threshold_overrides_the_stored_one(form, limit):
    old, new = generate_blobs(0, 60), generate_blobs(1, 60)
    distances = cdist(new, old, "sqeuclidean")
    np.fill_diagonal(distances, 1e9)
    result = run_fit(form(old if form is Points else compute_similarities(old)), min_similarity=-4)
    nearest = (cdist(new, old, "sqeuclidean") if form is Points else distances)[:, result.exemplars]
    labels = predict_labels(
        result.model, form(new if form is Points else -distances), min_similarity=-limit
    ).labels
    assert (labels == np.where(nearest.min(axis=1) <= limit, nearest.argmin(axis=1), -1)).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("metric", "limit"), [("euclidean", 2), ("cosine", 0.02)])
def test_repeated_growth_keeps_existing_labels(seed, dtype, metric, limit):
    rows = generate_blobs(seed, 80, 3).astype(dtype)
    before = run_fit(Points(rows, metric), n_clusters=4)
    for week in range(1, 4):
        new = generate_blobs(seed + 10 * week, 80, 3).astype(dtype)
        after = grow_model(before.model, Points(new), min_similarity=-limit if week == 1 else None)
        count, rows = len(before.exemplars), np.vstack([rows, new])
        to_old = cdist(new, rows[before.exemplars], metric)
        is_in_range = to_old.min(axis=1) <= limit
        assert (after.exemplars[:count] == before.exemplars).all()
        assert (after.labels[is_in_range] == to_old.argmin(axis=1)[is_in_range]).all()
        assert set(after.labels[~is_in_range]) == set(range(count, len(after.exemplars)))
        to_all = cdist(new, rows[after.exemplars], metric)
        assert -after.similarities == pytest.approx(to_all[np.arange(80), after.labels], abs=1e-6)
        assert after.similarities.min() >= -limit
        assert (predict_labels(after.model, Points(new)).labels == to_all.argmin(axis=1)).all()
        before = after
    assert len(after.model.settings["parts"]) == 1


@pytest.mark.parametrize("variant", [name for name, textbook in MODES if not textbook])
def test_every_variant_grows(variant):
    points, classes = generate_separated_blobs(0, 120, 4)
    result = run_fit(points[classes < 2], variant=variant, **get_count_options(variant, 2))
    threshold = -8 if variant == "geodesic" else -64
    assert (
        predict_labels(result.model, Points(points), min_similarity=threshold).labels >= 0
    ).tolist() == list(classes < 2)
    grown = grow_model(result.model, Points(points), min_similarity=threshold)
    assert canonicalize_labels(grown.labels) == classes.tolist()
    assert (grown.labels[classes < 2] == result.labels).all()
    assert (predict_labels(grown.model, Points(points + 0.01)).labels == grown.labels).all()


@pytest.mark.parametrize(
    ("old", "new", "limit"),
    [
        (Strings(["colour"]), Strings(["color", "centre", "center"]), 2),
        (Strings(["Acme Ltd"], "ngram"), Strings(["ACME", "Zenith Works", "Zenith Work"]), 0.5),
        (Series(np.array([[0.0, 1]])), Series(np.array([[0.0, 0, 1], [5, 9, 9], [5, 5, 9]])), 1),
    ],
)
def test_texts_and_series_grow(old, new, limit):
    grown = grow_model(run_fit(old, max_distance=limit).model, new)
    assert grown.labels.tolist() == predict_labels(grown.model, new).labels.tolist() == [0, 1, 1]


def test_groups_grow_independently_and_new_groups_are_added():
    items = Items(Points(np.array([[0.0], [9]])), groups=Groups(np.arange(2), ["a", "b"]))
    model = cluster_items(items, Options(max_distance=1)).model
    new, codes = Points(np.array([[9.0], [9], [9], [9.5]])), np.array([0, 1, 2, 2])
    plain = predict_labels(model, new, codes)
    assert plain.labels.tolist() == [-1, 1, -1, -1]
    assert [warning.code for warning in plain.warnings] == ["unknown_groups"]
    grown = grow_model(model, new, codes)
    assert (
        grown.labels.tolist()
        == predict_labels(grown.model, new, codes).labels.tolist()
        == [2, 1, 3, 3]
    )
    assert not grown.warnings


def test_growth_needs_a_threshold():
    with pytest.raises(ClusteringError, match="has no threshold"):
        grow_model(run_fit(generate_blobs(0, 9)).model, Points(generate_blobs(1, 3)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "gower"])
def test_new_categories_differ_from_each_other(metric):
    def create_points(*codes):
        values = np.array([[code, 1.0, code % 2] for code in codes])
        return Points(values, metric, categorical=np.array([True, False, True]))

    grown = grow_model(
        run_fit(create_points(0, 1), max_distance=0.1).model, create_points(2, 4, 2, 1)
    )
    assert grown.labels.tolist() == [2, 3, 2, 1]
    assert predict_labels(grown.model, create_points(4, 0, 6)).labels.tolist() == [3, 0, -1]


def test_a_new_group_is_scaled_on_its_own():
    old, new = generate_blobs(0, 40), Points(1000 * generate_blobs(1, 40), scale="standard")
    items = Items(Points(old, scale="standard"), groups=Groups(np.zeros(40, int), ["a"]))
    grown = grow_model(cluster_items(items, Options(max_distance=0.5)).model, new, np.ones(40, int))
    assert canonicalize_labels(grown.labels) == canonicalize_labels(
        run_fit(new, max_distance=0.5).labels
    )
    assert (predict_labels(grown.model, new, np.ones(40, int)).labels == grown.labels).all()
