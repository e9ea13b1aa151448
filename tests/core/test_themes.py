"""The hierarchy over the clusters, and groups that are each clustered on their own."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from exemplar_core import ClusteringError, Groups, Items, Matrix, Options, Points, Strings
from exemplar_core.fit import cluster_items
from exemplar_core.interface.messages import format_message
from exemplar_core.pipeline import hierarchy as core_hierarchy
from exemplar_core.predict import predict_labels
from tests.core.samples import (
    MODES,
    canonicalize_labels,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    matrix_to_edges,
    run_fit,
)


def list_merge_leaves(linkage):
    members = [[leaf] for leaf in range(len(linkage) + 1)]
    for left, right in linkage[:, :2].astype(int):
        members.append(members[left] + members[right])
    return members[len(linkage) + 1 :]


@pytest.mark.parametrize("seed", range(3))
def test_single_points_merge_as_in_scipys_ward(seed):
    points = generate_blobs(seed, 40, 3)
    result = run_fit(points, n_clusters=40, hierarchy=True).hierarchy
    assert result.linkage == pytest.approx(hierarchy.linkage(points, "ward"))


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine"])
def test_each_merge_is_the_cheapest_and_has_the_best_exemplar(metric):
    points, weights = (
        generate_blobs(0, 120, 3),
        np.random.default_rng(0).integers(4, size=120).astype(float),
    )
    result = run_fit(Points(points, metric), weights, n_clusters=10, hierarchy=True)
    distances, (linkage, merge_exemplars) = cdist(points, points, metric), result.hierarchy

    def compute_dispersion(leaves):
        member_weights = weights * np.isin(result.labels, leaves)
        return member_weights @ distances @ member_weights / member_weights.sum()

    nodes = {leaf: [leaf] for leaf in range(10)}
    for node, (left, right, height, _) in enumerate(linkage, 10):
        pairs = [(a, b) for a in nodes.values() for b in nodes.values() if a != b]
        assert height**2 == pytest.approx(
            min(
                compute_dispersion(a + b) - compute_dispersion(a) - compute_dispersion(b)
                for a, b in pairs
            )
        )
        nodes[node] = leaves = nodes.pop(left) + nodes.pop(right)
        losses = (weights * np.isin(result.labels, leaves)) @ distances[:, result.exemplars[leaves]]
        assert merge_exemplars[node - 10] == result.exemplars[leaves][losses.argmin()]


def build_sparse_graph(points):
    similarity = compute_similarities(points)
    return matrix_to_edges(np.where(similarity > -100, similarity, -np.inf))


@pytest.mark.parametrize("max_rows", [6000, 400, 100])
@pytest.mark.parametrize(
    "form", [Points, lambda points: Matrix(compute_similarities(points)), build_sparse_graph]
)
def test_a_cut_gives_the_broad_groups(form, max_rows, monkeypatch):
    monkeypatch.setattr(core_hierarchy, "_MAX_SAMPLE_ROWS", max_rows)
    points, classes = generate_separated_blobs(0, 600, 5)
    result = run_fit(form(points), n_clusters=23, hierarchy=True)
    linkage, merge_exemplars = result.hierarchy
    assert hierarchy.is_valid_linkage(linkage)
    assert hierarchy.is_monotonic(linkage)
    assert (
        canonicalize_labels(hierarchy.fcluster(linkage, 5, "maxclust")[result.labels])
        == classes.tolist()
    )
    for leaves, exemplar, count in zip(
        list_merge_leaves(linkage), merge_exemplars, linkage[:, 3], strict=True
    ):
        assert exemplar in result.exemplars[leaves]
        assert count == len(leaves)
    is_sampled = "sampled_hierarchy" in [notice.code for notice in result.approximations]
    assert is_sampled == (max_rows < 600 and form is not build_sparse_graph)


@pytest.mark.parametrize("data", [Points(np.zeros((3, 2))), build_sparse_graph(np.zeros((1, 2)))])
def test_one_cluster_has_no_merges(data):
    assert run_fit(data, hierarchy=True).hierarchy.linkage.shape == (0, 4)


def fit_groups(data, codes, weights=None, must_link=None, **options):
    groups = Groups(np.asarray(codes), [f"shop {code}" for code in range(max(codes) + 1)])
    return cluster_items(
        Items(data, weights, must_link=must_link, groups=groups), Options(**options)
    )


FORMS = {
    "points": lambda points: Points(points * [1, 100], scale="auto"),
    "matrix": lambda points: Matrix(compute_similarities(points)),
    "edges": build_sparse_graph,
    "texts": lambda points: Strings([f"{x:.0f} and {y:.0f}" for x, y in points], "ngram"),
}


@pytest.mark.parametrize("options", [{}, {"variant": "auto"}, {"variant": "minimax"}])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_group_matches_a_separate_job(form, options):
    rng, points = np.random.default_rng(0), generate_blobs(0, 90)
    codes, weights = rng.integers(3, size=90), rng.uniform(1, 2, 90)
    result = fit_groups(form(points), codes, weights, **options)
    assert (np.diff(result.exemplars) > 0).all()
    assert (codes[result.exemplars[result.labels]] == codes).all()
    assert (result.clusters.size == np.bincount(result.labels)).all()
    for code, summary in enumerate(result.groups):
        rows = np.flatnonzero(codes == code)
        separate = run_fit(form(points[rows]), weights[rows], **options)
        assert (
            result.exemplars[result.labels[rows]] == rows[separate.exemplars[separate.labels]]
        ).all()
        assert summary.scores == pytest.approx(separate.scores)
    total = sum(summary.scores["net_similarity"] for summary in result.groups)
    assert result.scores["net_similarity"] == pytest.approx(total)
    prediction = predict_labels(result.model, form(points), codes)
    is_member = (prediction.labels >= 0) & ~np.isin(np.arange(90), result.exemplars)
    assert np.mean(prediction.labels[is_member] == result.labels[is_member]) > 0.9


@pytest.mark.parametrize(("variant", "textbook"), MODES)
def test_tiny_groups_fail_no_variant(variant, textbook):
    codes = np.repeat([0, 1, 2, 3], [1, 2, 3, 20])
    result = fit_groups(Points(generate_blobs(0, 26)), codes, variant=variant, textbook=textbook)
    assert (codes[result.exemplars[result.labels]] == codes).all()


def test_small_and_weightless_groups_are_named():
    points, codes = np.array([[0.0], [0], [1], [5], [9], [7]]), [0, 0, 1, 1, 1, 2]
    result = fit_groups(Points(points), codes, np.array([1.0, 1, 1, 1, 1, 0]), n_clusters=2)
    assert [summary.n_clusters for summary in result.groups] == [1, 2]
    assert result.labels[-1] == -1
    messages = dict(result.warnings)
    assert "'shop 0'" in format_message(messages["small_group"])
    assert "'shop 2'" in messages["unassigned_groups"]


def test_pairs_hold_within_a_group_and_cannot_join_two():
    data, codes = Points(np.array([[0.0], [0], [1], [1], [9], [9]])), [0, 1] * 3
    labels = fit_groups(data, codes, must_link=np.array([[1, 5]]), n_clusters=2).labels
    assert labels[0] == labels[2] != labels[4]
    assert labels[1] == labels[5] != labels[3]
    with pytest.raises(ClusteringError, match="rows 0 and 5, of the groups 'shop 0' and 'shop 1'"):
        fit_groups(data, codes, must_link=np.array([[0, 5]]))


@pytest.mark.parametrize("row", [[1, np.nan, np.nan], [np.nan] * 3])
@pytest.mark.parametrize(("metric", "missing"), [("gower", "error"), ("euclidean", "drop")])
def test_group_of_missing_values_fails_no_other(row, metric, missing):
    result = fit_groups(
        Points(np.array([row, [0, 0, 0], [0, 0, 0]]), metric, missing=missing), [0, 1, 1]
    )
    assert result.labels.tolist() == [-1, 0, 0]
    assert "'shop 0'" in dict(result.warnings)["unassigned_groups"]
