"""The variant `auto`, and its test statistics."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from exemplar_core import ClusteringError, Edges, Matrix, Points, Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.model_selection import linkage as sparse_linkage
from exemplar_core.model_selection.communities import communities, modularity
from exemplar_core.model_selection.linkage import Affinities, compute_average_linkage
from exemplar_core.model_selection.valleys import valley_score
from exemplar_core.predict import predict_labels
from tests.core.samples import canonicalize_labels, generate_separated_blobs, run_fit

MOONS = make_moons(500, noise=0.05, random_state=1)
CIRCLES = make_circles(600, noise=0.03, factor=0.45, random_state=1)


def fit_auto(data, **options):
    return run_fit(data, variant="auto", **options)


def build_affinities(matrix):
    rows, columns = np.nonzero(matrix)
    return Affinities(rows, columns, matrix[rows, columns])


def generate_planted_graph(seed, sizes, inside, between):
    rng, classes = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    probabilities = np.where(classes[:, None] == classes, inside, between)
    source, target = np.nonzero(np.triu(rng.random(probabilities.shape) < probabilities, 1))
    return Edges(source, target, rng.uniform(0.5, 1, len(source)), len(classes)), classes


@pytest.mark.parametrize("seed", range(3))
def test_linkage_equals_scipys(seed, monkeypatch):
    monkeypatch.setattr(sparse_linkage, "_NEARLY", 1 - 1e-12)
    weights = squareform(np.random.default_rng(seed).random(40 * 39 // 2) ** 8)
    merges = compute_average_linkage(build_affinities(weights), np.ones(40))
    expected = linkage(1 - squareform(weights), "average")
    np.testing.assert_allclose(np.sort(1 - merges.strengths), expected[:, 2])
    for count in 2, 7:
        labels = merges.labels(np.argsort(merges.strengths)[: count - 1])
        assert canonicalize_labels(labels) == canonicalize_labels(
            fcluster(expected, count, "maxclust")
        )


def test_density_dip_score_is_the_likelihood_ratio():
    positions = np.concatenate([np.linspace(-1.4, -0.6, 30), [0, 0.1], np.linspace(0.6, 1.4, 20)])
    expected = (2 * (2 * np.log(2 / 11) + 20 * np.log(20 / 11))) ** 0.5
    assert valley_score(positions, 1.0, np.array([-0.5])) == pytest.approx(expected)
    assert valley_score(np.linspace(-3, 3, 600), 1.0, np.array([-0.5])) < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_no_merge_of_two_communities_raises_modularity(seed):
    weights = np.triu(np.random.default_rng(seed).random((60, 60)), 1)
    weights = np.where(weights > 0.9, weights, 0)
    weights += weights.T
    gains = (weights - np.outer(weights.sum(0), weights.sum(0)) / weights.sum()) / weights.sum()
    labels = communities(build_affinities(weights), 60, None, Monitor())
    members = np.eye(labels.max() + 1)[labels]
    between = members.T @ gains @ members
    assert modularity(build_affinities(weights), labels) == pytest.approx(np.trace(between))
    assert np.triu(between, 1).max() <= 1e-12 < 0.3 < np.trace(between)


@pytest.mark.parametrize("has_count", [False, True])
@pytest.mark.parametrize("form", ["points", "distances", "squares", "wide"])
@pytest.mark.parametrize("shape", [MOONS, CIRCLES])
def test_curved_groups_are_found_in_any_form(shape, form, has_count):
    points, classes = shape
    data = {
        "points": Points(points * 1e6 + 1e9),
        "distances": Matrix(cdist(points, points), is_distance=True),
        "squares": Matrix(-cdist(points, points, "sqeuclidean")),
        "wide": Points(np.tile(points, 8), "manhattan"),
    }[form]
    result = fit_auto(data, n_clusters=2 if has_count else None)
    assert (canonicalize_labels(result.labels), result.parameters["geometry"]) == (
        canonicalize_labels(classes),
        "curved",
    )
    prediction = predict_labels(result.model, data)
    assert prediction.labels.tolist() == result.labels.tolist()
    np.testing.assert_allclose(prediction.similarities, result.similarities)


def test_a_curved_groups_exemplar_is_its_medoid_among_those_allowed():
    points, classes = MOONS
    rng = np.random.default_rng(0)
    weights, roles = rng.lognormal(size=500), rng.choice([Role.ALLOWED, Role.NEVER], 500)
    result, squares = fit_auto(points, weights=weights, roles=roles), cdist(points, points) ** 2
    costs = np.where(
        roles == Role.NEVER, np.inf, weights @ (squares * (classes[:, None] == classes))
    )
    expected = [np.where(classes == label, costs, np.inf).argmin() for label in (0, 1)]
    assert result.exemplars.tolist() == sorted(expected)
    np.testing.assert_allclose(
        -result.similarities, squares[np.arange(500), result.exemplars[result.labels]]
    )


def test_overlapping_blobs_are_compact():
    rng = np.random.default_rng(0)
    classes = np.arange(1800) % 9
    points = 4.2 * np.stack(divmod(classes, 3), axis=1) + rng.standard_normal((1800, 2))
    result = fit_auto(points)
    assert (result.parameters["geometry"], result.parameters["n_clusters"]) == ("compact", 9)
    assert adjusted_rand_score(classes, result.labels) > 0.85


def test_nested_blobs_are_not_merged_into_two():
    points, classes = generate_separated_blobs(0, 800, 8)
    points[classes < 4] += 2000
    assert canonicalize_labels(fit_auto(points).labels) == canonicalize_labels(classes)


UNSTRUCTURED_INPUTS = {
    "square": lambda rng: rng.random((400, 2)),
    "turned box": lambda rng: rng.random((400, 2)) @ [[2, 2], [-1, 1]],
    "line": lambda rng: rng.random((400, 1)),
    "normal": lambda rng: rng.standard_normal((400, 3)),
    "wide": lambda rng: rng.standard_normal((150, 100)),
    "skewed": lambda rng: rng.exponential(size=(400, 3)),
    "one value": lambda _: np.ones((9, 2)),
    "one row": lambda _: np.ones((1, 2)),
    "random graph": lambda _: generate_planted_graph(0, [300], 0.04, 0)[0],
}


@pytest.mark.parametrize("name", UNSTRUCTURED_INPUTS)
def test_unstructured_data_gets_the_no_groups_warning(name):
    result = fit_auto(UNSTRUCTURED_INPUTS[name](np.random.default_rng(3)))
    assert (len(result.exemplars), result.parameters["geometry"]) == (1, "none")
    assert "no_groups" in dict(result.warnings)


def test_few_rows_in_clear_groups():
    result = fit_auto(np.array([[0.0, 0], [0, 1], [0, 2], [9, 7], [9, 8], [9, 9]]))
    assert (result.labels.tolist(), result.warnings) == ([0, 0, 0, 1, 1, 1], [])


def test_duplicates_share_a_cluster_and_zero_weight_rows_form_none():
    points, classes = MOONS
    points = np.concatenate([points, points[:100], points[:50] + 30])
    result = fit_auto(points, weights=np.repeat([1.0, 0], [600, 50]))
    assert canonicalize_labels(result.labels[:600]) == canonicalize_labels(
        np.append(classes, classes[:100])
    )
    assert len(result.exemplars) == 2


def test_roles_and_thresholds_are_kept():
    points, roles = MOONS[0], np.where(np.arange(500) < 3, Role.ALWAYS, Role.ALLOWED)
    assert {0, 1, 2} <= set(fit_auto(points, roles=roles).exemplars)
    assert fit_auto(points, max_distance=0.1).similarities.min() >= -0.1


@pytest.mark.parametrize("count", [None, 2, 4, 9, 200])
def test_graph_is_split_into_its_communities(count):
    edges, classes = generate_planted_graph(1, [30, 50, 50, 70], 0.3, 0.01)
    result = fit_auto(edges, n_clusters=count)
    assert len(result.exemplars) == (count or 4)
    assert result.labels[result.exemplars].tolist() == list(range(count or 4))
    assert np.isfinite(result.similarities).all()
    if count in (None, 4):
        assert canonicalize_labels(result.labels) == canonicalize_labels(classes)
        new = Edges(np.array([0, 1]), np.array([3, 199]), np.ones(2), 3)
        assert predict_labels(result.model, new).labels.tolist() == [*result.labels[[3, 199]], -1]


def test_graph_needs_a_cluster_per_component():
    with pytest.raises(ClusteringError, match="closest count is 3"):
        fit_auto(generate_planted_graph(1, [20, 20, 20], 0.5, 0)[0], n_clusters=2)


@pytest.mark.long
def test_large_input_is_evaluated_on_a_sample():
    points, classes = make_moons(60_000, noise=0.05, random_state=0)
    result = fit_auto(points)
    assert adjusted_rand_score(classes, result.labels) > 0.999
    assert "sampled_groups" in dict(result.approximations)
    assert predict_labels(result.model, Points(points)).labels.tolist() == result.labels.tolist()
