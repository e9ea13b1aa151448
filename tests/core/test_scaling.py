import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons

from exemplar_core import Points
from exemplar_core.predict import predict_labels
from exemplar_core.preprocessing.encoding import learn_encoding
from tests.core.samples import (
    build_space,
    canonicalize_labels,
    generate_blobs,
    generate_separated_blobs,
    run_fit,
)


def append_category(values, codes, metric="gower"):
    is_category = np.arange(values.shape[1] + 1) == values.shape[1]
    return Points(np.column_stack([values, codes]), metric, "auto", categorical=is_category)


def generate_comparable_columns():
    rng = np.random.default_rng(0)
    pixels = (rng.normal(8, 8, (300, 30)) - np.linspace(0, 22, 30)).clip(0, 16).round()
    far_cluster = np.abs(rng.normal(size=(300, 2))) + 1 + 40 * (np.arange(300) < 30)[:, None]
    sentinel = np.vstack([generate_blobs(0, 200), [[999_999_999, 0]]])
    return [generate_blobs(1, 200, 3) * [1, 2, 4], pixels, far_cluster, sentinel, np.ones((5, 2))]


@pytest.mark.parametrize("values", generate_comparable_columns())
def test_columns_of_similar_spread_are_not_scaled(values):
    count = min(4, len(np.unique(values, axis=0)))
    result = run_fit(Points(values, scale="auto"), n_clusters=count)
    assert result.parameters["scale"] == "none"
    assert (result.similarities == run_fit(values, n_clusters=count).similarities).all()


@pytest.mark.parametrize("units", [[1, 1e3], [1e-120, 1], [1e120, 1e100]])
def test_units_and_a_sentinel_change_nothing(units):
    values, classes = generate_separated_blobs(0, 400, 8)
    values = np.vstack([values, [[999_999_999, 0]]]) * units
    result = run_fit(Points(values, scale="auto"), n_clusters=9)
    assert result.parameters["scaled_columns"] == {"0": "standard", "1": "standard"}
    assert canonicalize_labels(result.labels) == [*classes, 8]
    assert (predict_labels(result.model, Points(values)).labels == result.labels).all()


@pytest.mark.parametrize("seed", range(3))
def test_skewed_amounts_give_no_clusters_of_one_row(seed):
    rng = np.random.default_rng(seed)
    spending = rng.lognormal(7, 1.5, (400, 5)) * (rng.random((400, 5)) > 0.1)
    assert run_fit(spending, n_clusters=6).clusters.size.min() < 4
    result = run_fit(Points(spending, scale="auto"), n_clusters=6)
    assert set(result.parameters["scaled_columns"].values()) == {"log"}
    assert result.clusters.size.min() > 20
    assert predict_labels(result.model, Points(spending)).similarities == pytest.approx(
        result.similarities
    )


@pytest.mark.parametrize("metric", ["gower", "sqeuclidean"])
@pytest.mark.parametrize("variant", ["adaptive", "auto"])
def test_independent_category_does_not_affect_the_clusters(variant, metric):
    rng, classes = np.random.default_rng(0), np.arange(450) % 3
    values = (np.array([[0, 0], [9, 1], [3, 9]])[classes] + rng.normal(size=(450, 2))) * [1, 500]
    data = append_category(values, rng.integers(3, size=450), metric)
    assert run_fit(data, true_labels=classes, variant=variant).scores["adjusted_rand"] > 0.98


def test_auto_finds_shapes_or_nothing_beside_a_category():
    rng, (moons, classes) = np.random.default_rng(0), make_moons(600, noise=0.05, random_state=0)
    codes = rng.integers(3, size=600)
    assert canonicalize_labels(
        run_fit(append_category(moons, codes), variant="auto").labels
    ) == canonicalize_labels(classes)
    result = run_fit(append_category(rng.normal(size=(600, 3)), codes), variant="auto")
    assert [warning.code for warning in result.warnings] == ["no_groups"]


def test_correlated_categories_form_groups_beside_a_noise_column():
    rng, classes = np.random.default_rng(0), np.arange(300) % 2
    answers = classes[:, None] ^ (rng.random((300, 8)) < 0.1)
    values = np.column_stack([rng.normal(size=300), answers])
    data = Points(values, "gower", "auto", categorical=np.arange(9) > 0)
    assert run_fit(data, true_labels=classes, variant="auto").scores["adjusted_rand"] > 0.85


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "manhattan", "cosine", "gower"])
def test_column_weights_multiply_the_terms_of_a_distance(metric):
    values, weights, rows = generate_blobs(0, 40, 3), np.array([0.2, 1, 7]), np.arange(40)
    if metric == "gower":
        scaled = values / np.ptp(values, axis=0)
        expected = cdist(scaled, scaled, "cityblock", w=weights) / weights.sum()
    else:
        expected = cdist(values, values, metric.replace("manhattan", "cityblock"), w=weights)
    space = build_space(Points(values, metric, column_weights=weights))
    assert -space.compute_similarities(rows, rows) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("other_cells", [0, np.nan])
def test_a_column_that_varies_in_three_rows_is_scaled_in_every_row_order(other_cells):
    rng = np.random.default_rng(0)
    classes = np.arange(30_000) % 4
    values = 5 * rng.normal(size=(4, 200))[classes] + rng.normal(size=(30_000, 200))
    values[:, 0] *= 1000
    values[:, -1] = other_cells
    values[:3, -1] = 1e6, 3e6, 7e6
    divisors = []
    for _ in range(4):
        order = rng.permutation(len(values))
        points = Points(values[order], scale="auto", missing="mean")
        divisors.append(learn_encoding(points).divisor.tolist())
    assert divisors == [divisors[0]] * 4
    assert divisors[0][-1] >= 1e6  # the smallest step between its values
    assert canonicalize_labels(run_fit(points, n_clusters=4).labels) == canonicalize_labels(
        classes[order]
    )
