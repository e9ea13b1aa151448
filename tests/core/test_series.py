import numpy as np
import pytest

from exemplar_core import Candidates, ClusteringError, Items, Options, Series
from exemplar_core.fit import cluster_items
from exemplar_core.predict import predict_labels
from tests.core.samples import MODES, build_space, canonicalize_labels, get_count_options, run_fit


def compute_naive_dtw(first, second):
    first, second = first[~np.isnan(first)], second[~np.isnan(second)]
    costs = np.full((len(first) + 1, len(second) + 1), np.inf)
    costs[0, 0] = 0
    for i, x in enumerate(first):
        for j, y in enumerate(second):
            costs[i + 1, j + 1] = (x - y) ** 2 + min(costs[i, j], costs[i, j + 1], costs[i + 1, j])
    return costs[-1, -1] ** 0.5


def generate_shifted_bumps(n):
    """Return peaks and troughs at random times, which only time warping separates."""
    rng, classes = np.random.default_rng(0), np.arange(n) % 2
    bumps = np.exp(-((np.arange(30) - rng.uniform(5, 25, (n, 1))) ** 2) / 4)
    return bumps * (1 - 2 * classes[:, None]) + rng.normal(0, 0.01, bumps.shape), classes


@pytest.mark.parametrize(("seed", "length"), [(0, 1), (1, 5), (2, 11)])
def test_distances_and_edges_match_naive_dtw(seed, length):
    rng, rows = np.random.default_rng(seed), np.arange(21)
    values = rng.normal(size=(len(rows), length))
    values[:, 1:][rng.random((len(rows), length - 1)) < 0.3] = np.nan
    expected = np.array(
        [[compute_naive_dtw(first, second) for second in values] for first in values]
    )
    assert -build_space(Series(values)).compute_similarities(rows, rows) == pytest.approx(expected)
    limit = np.quantile(expected, 0.3)
    linked = np.isfinite(
        build_space(Series(values), max_distance=limit)
        .to_solvable()
        .compute_similarities(rows, rows)
    )
    assert (linked == ((expected <= limit + 1e-12) & (rows[:, None] != rows))).all()


@pytest.mark.parametrize("variant", [name for name, textbook in MODES if not textbook])
def test_every_variant_tells_shifted_shapes_apart(variant):
    values, classes = generate_shifted_bumps(40)
    result = run_fit(Series(values), variant=variant, **get_count_options(variant, 2))
    assert canonicalize_labels(result.labels) == classes.tolist()
    assert (
        predict_labels(result.model, Series(values[:2, 2:])).labels.tolist()
        == result.labels[:2].tolist()
    )


def test_series_may_be_the_candidates():
    values, classes = generate_shifted_bumps(22)
    items = Items(Series(values[2:]), candidates=Candidates(2, values[:2]))
    assert cluster_items(items, Options(n_clusters=2)).labels.tolist() == classes[2:].tolist()


def test_a_blank_row_is_named():
    with pytest.raises(ClusteringError, match="Row 1 is blank"):
        run_fit(Series(np.array([[1.0, 2], [np.nan, np.nan]])))
