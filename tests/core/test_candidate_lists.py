"""The candidate lists' kernels and samples, against naive formulas."""

import numpy as np
import pytest

from exemplar_core import Points
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.similarity.compression import reduce_dimensions
from exemplar_core.solver.candidate_lists.candidates import (
    CANDIDATES_PER_CLUSTER,
    CENTRAL_COUNT,
    RowArrays,
    build_candidate_list,
)
from exemplar_core.solver.candidate_lists.edges import build_candidate_graph, compute_cluster_losses
from exemplar_core.solver.sampling import compute_inclusion_probabilities, sample_systematically
from tests.core import oracle
from tests.core.samples import build_space, generate_blobs


def build_candidate_lists(metric, dims, count):
    points, rng = generate_blobs(dims, 500, dims), np.random.default_rng(count)
    space, weights = build_space(Points(points, metric)), rng.lognormal(0, 1, 500)
    exemplars, costs = np.arange(count), np.where(np.arange(500) % 7 == 6, np.inf, 0)
    costs[exemplars] = 0
    labels, similarities = space.assign_rows(exemplars)
    groups, rows = group_rows(labels, count), RowArrays(space.values, weights, -similarities, costs)
    shortlist = build_candidate_list(rows, groups, exemplars, rng)
    return space, rows, labels, groups, shortlist, oracle.compute_distances(points, points, metric)


@pytest.mark.parametrize(("dims", "count"), [(2, 1), (19, 4), (3, 40)])
def test_candidate_list_has_the_exemplar_and_the_rows_nearest_the_mean(dims, count):
    _, rows, labels, _, shortlist, _ = build_candidate_lists("sqeuclidean", dims, count)
    for cluster, listed in enumerate(np.split(shortlist.rows, shortlist.starts[1:-1])):
        is_member = labels == cluster
        candidates = np.flatnonzero(is_member & (rows.costs == 0))
        mean = np.average(rows.values[is_member], axis=0, weights=rows.weights[is_member])
        central = candidates[((rows.values[candidates] - mean) ** 2).sum(axis=1).argsort()]
        assert listed[0] == cluster
        assert len(set(listed)) == len(listed) <= CANDIDATES_PER_CLUSTER
        assert set(central[:CENTRAL_COUNT]) <= set(listed) <= set(candidates)
        assert len(candidates) >= CANDIDATES_PER_CLUSTER or len(listed) == len(candidates)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(("dims", "count"), [(2, 2), (19, 2), (3, 70)])
def test_losses_and_edges_match_brute_force(metric, dims, count):
    space, rows, labels, groups, shortlist, distances = build_candidate_lists(metric, dims, count)
    is_member = labels[:, None] == labels[shortlist.rows]
    np.testing.assert_allclose(
        compute_cluster_losses(shortlist, space, rows.weights, groups, np.inf) * space.scale,
        rows.weights @ (distances[:, shortlist.rows] * is_member),
        atol=1e-12,
    )
    near, radii = space.find_k_nearest(np.arange(count), 2), np.sort(distances)[:, 30] * (1 + 1e-7)
    graph = build_candidate_graph(shortlist, space, np.arange(500), near, radii)
    actual = np.full((500, 500), np.nan)
    actual[graph.rows, graph.columns] = -graph.values * space.scale
    is_edge = ~np.isnan(actual)
    assert is_edge.sum() == len(graph.values)
    np.testing.assert_allclose(actual[is_edge], distances[is_edge], rtol=1e-5, atol=1e-12)
    is_exemplar = (near.labels[:, :, None] == np.arange(500)).any(axis=1)
    is_within = np.isin(np.arange(500), shortlist.rows) & (distances <= radii[:, None])
    is_near = (near.labels[:, :, None] == labels).any(axis=1)
    is_other = ~np.eye(500, dtype=bool)
    assert (is_edge >= (is_exemplar | (is_within & is_near)) & is_other).all()
    assert (is_edge <= (is_exemplar | is_within) & is_other).all()


def test_each_row_is_sampled_with_its_inclusion_probability():
    probabilities = compute_inclusion_probabilities(
        np.random.default_rng(0).lognormal(0, 4, 300), 60
    )
    assert 57 <= probabilities.sum() <= 60
    sampled = np.concatenate(
        [sample_systematically(probabilities, start) for start in np.arange(1000) / 1000]
    )
    np.testing.assert_allclose(np.bincount(sampled, minlength=300) / 1000, probabilities, atol=2e-3)


def test_compression_keeps_distances():
    rng = np.random.default_rng(0)
    flat = rng.standard_normal((200, 6)) @ rng.standard_normal((6, 90))
    noisy = flat + 0.1 * rng.standard_normal(flat.shape)
    for points, tolerance in (flat, 1e-6), (noisy, 0.05):
        actual, expected = (
            oracle.compute_distances(values, values, "sqeuclidean")
            for values in (reduce_dimensions(points, 8, 16), points)
        )
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-6)
