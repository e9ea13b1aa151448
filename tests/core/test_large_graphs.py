"""The default mode on graphs with many edges, hubs or isolated rows."""

import numpy as np
import pytest

from exemplar_core import Edges
from exemplar_core.interface.inputs import Role
from exemplar_core.similarity import graph
from exemplar_core.solver import tuning
from tests.core.samples import run_fit


def generate_communities(n, seed=0):
    """Return shuffled groups of 20 rows, with a mean degree of about 8."""
    rng = np.random.default_rng(seed)
    source, names = rng.integers(n, size=4 * n), rng.permutation(n)
    target = source // 20 * 20 + rng.integers(20, size=4 * n)
    return Edges(names[source], names[target], rng.integers(1, 5, 4 * n) / 4, n)


def assert_nearest_assignment(edges, result):
    """Assert that each member has its most similar exemplar, and the first one on a tie."""
    matrix = np.full((edges.n, edges.n), -np.inf, np.float32)
    np.maximum.at(matrix, (edges.source, edges.target), edges.similarity)
    to_exemplars = np.maximum(matrix[:, result.exemplars], matrix[result.exemplars].T)
    to_exemplars[result.exemplars, np.arange(len(result.exemplars))] = np.inf
    expected = np.where(to_exemplars.max(axis=1) > -np.inf, to_exemplars.argmax(axis=1), -1)
    np.testing.assert_array_equal(result.labels, expected)


@pytest.mark.parametrize("seed", range(2))
def test_sweeps_cover_about_as_well_as_messages(seed, monkeypatch):
    edges = generate_communities(2000, seed)
    by_messages = run_fit(edges)
    monkeypatch.setattr(tuning, "MIN_SWEEP_EDGES", 0)
    monkeypatch.setattr(graph, "_MIN_ROWS_TO_ORDER", 0)
    swept = run_fit(edges)
    assert [notice.code for notice in swept.approximations] == ["swept_cover"]
    assert len(swept.exemplars) <= 1.01 * len(by_messages.exemplars)
    assert swept.labels.min() == 0
    assert_nearest_assignment(edges, swept)


@pytest.mark.parametrize("min_edges", [0, np.inf])
def test_isolated_rows_keep_their_roles_and_weights(min_edges, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_SWEEP_EDGES", min_edges)
    linked, rng = generate_communities(200), np.random.default_rng(0)
    edges = Edges(3 * linked.source, 3 * linked.target, linked.similarity, 600)
    roles = rng.choice([Role.ALLOWED, Role.ALWAYS, Role.NEVER], 600, p=[0.8, 0.05, 0.15])
    weights = rng.integers(0, 3, 600).astype(float)
    result = run_fit(edges, weights, roles)
    is_exemplar, is_isolated = np.isin(np.arange(600), result.exemplars), np.arange(600) % 3 > 0
    is_needed = (roles == Role.ALWAYS) | ((roles == Role.ALLOWED) & (weights > 0))
    np.testing.assert_array_equal(is_exemplar[is_isolated], is_needed[is_isolated])
    assert is_exemplar[roles == Role.ALWAYS].all()
    assert not is_exemplar[roles == Role.NEVER].any()
    assert result.labels[is_needed].min() >= 0
    assert_nearest_assignment(edges, result)


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("count", [10, 3000, 5990])
def test_a_star_keeps_its_hub_and_opens_its_farthest_leaves(count, is_flat):
    leaves = np.arange(1, 6000)
    similarity = -np.ones(5999) if is_flat else -1 - np.random.default_rng(0).random(5999)
    result = run_fit(Edges(0 * leaves, leaves, similarity, 6000), n_clusters=count)
    assert len(result.exemplars) == count
    assert result.scores["net_similarity"] == pytest.approx(np.sort(similarity)[count - 1 :].sum())
