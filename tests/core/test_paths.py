"""The matrix-free path variants, against naive methods on all pairs."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from exemplar_core import ClusteringError, Edges, Matrix, Points, Role
from exemplar_core.predict import predict_labels
from exemplar_core.similarity import range_search
from exemplar_core.similarity.dijkstra import (
    BoundedDijkstra,
    find_nearest_sources,
    find_second_sources,
)
from exemplar_core.similarity.geodesic import build_undirected_graph
from exemplar_core.similarity.leaf_order import build_leaf_order
from exemplar_core.solver.shortest_paths import refinement
from exemplar_core.variants import geodesic_levels, solver_selection
from exemplar_core.variants.paths import _compute_two_best_losses
from tests.core import oracle
from tests.core.samples import (
    build_space,
    compute_similarities,
    generate_blobs,
    matrix_to_edges,
    run_fit,
)

SHAPES = "blobs", "grid", "cauchy", "dust", "repeats"


def generate_points(shape, n, seed=0):
    rng = np.random.default_rng(seed)
    if shape == "grid":
        return np.column_stack(np.unravel_index(np.arange(n), (round(n ** (1 / 3)) + 1,) * 3)) * 1.0
    if shape == "cauchy":
        return rng.standard_cauchy((n, 3))
    if shape == "dust":
        return rng.standard_normal((n, 3)) * np.where(rng.random((n, 1)) < 0.01, 1e3, 1)
    if shape == "roll":
        angle = 1.5 * np.pi * (1 + 2 * rng.random(n))
        return np.column_stack([angle * np.cos(angle), 21 * rng.random(n), angle * np.sin(angle)])
    return generate_blobs(seed, n, 3).round(0 if shape == "repeats" else 9)


def get_codes(result):
    return [notice.code for notice in result.approximations]


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine", "haversine"])
@pytest.mark.parametrize("shape", SHAPES)
def test_boruvka_and_prim_give_the_same_paths(shape, metric, monkeypatch):
    points = generate_points(shape, 700)
    data = Points(points[:, :2] % 80 if metric == "haversine" else points, metric)
    actual = build_leaf_order(build_space(data)).compute_path_similarities(np.arange(700), 0.0)
    monkeypatch.setattr(range_search, "_MAX_DIMS", 0)
    expected = build_leaf_order(build_space(data)).compute_path_similarities(np.arange(700), 0.0)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-20)
    assert (actual >= expected - 1e-12 * np.abs(expected) - 1e-20).all()


@pytest.mark.parametrize("seed", range(40))
def test_minimax_finds_the_best_set(seed):
    rng, n = np.random.default_rng(seed), 8
    similarity = 3.0 * (seed % 2) - rng.integers(1, 40, (n, n))
    similarity[rng.random((n, n)) < 0.8 * (seed % 3 == 0)] = -np.inf
    np.fill_diagonal(similarity, 3.0 * (seed % 2))
    weights = rng.integers(0, 4, n) * 1.0
    roles = np.append(Role.ALLOWED, rng.choice(3, n - 1, p=[0.7, 0.2, 0.1]))
    path_similarities = -oracle.compute_minimax(-np.maximum(similarity, similarity.T))
    needs_exemplar = (weights > 0) & (
        path_similarities[:, roles != Role.NEVER].max(axis=1) > -np.inf
    )
    data = Matrix(np.where(similarity > -np.inf, similarity, np.nan))

    def find_best_objective(preferences, sizes):
        values = [-np.inf]
        for chosen in itertools.chain(*(itertools.combinations(range(n), size) for size in sizes)):
            is_open = np.isin(np.arange(n), chosen)
            if (roles != np.where(is_open, Role.NEVER, Role.ALWAYS)).all():
                rows = needs_exemplar & ~is_open
                values.append(
                    weights[rows] @ path_similarities[rows][:, is_open].max(axis=1)
                    + preferences @ is_open
                )
        return max(values)

    preference = -rng.uniform(0, 40, n)
    result = run_fit(data, weights, roles, variant="minimax", preference=preference, certify=True)
    assert result.scores["net_similarity"] == pytest.approx(
        find_best_objective(preference, range(1, n + 1))
    )
    assert result.scores["upper_bound"] == pytest.approx(result.scores["net_similarity"])
    assert (result.converged, result.iterations, result.approximations) == (True, 0, [])
    for count in 1, 3, 6:
        if (expected := find_best_objective(np.zeros(n), [count])) == -np.inf:
            with pytest.raises(ClusteringError, match="impossible"):
                run_fit(data, weights, roles, variant="minimax", n_clusters=count)
        else:
            result = run_fit(data, weights, roles, variant="minimax", n_clusters=count)
            assert result.scores["net_similarity"] == pytest.approx(expected)
            assert len(result.exemplars) == count


@pytest.mark.parametrize("quantile", [0, 0.37, 0.5, 0.999, 1])
def test_the_minimax_preference_is_an_exact_quantile(quantile):
    points = generate_blobs(0, 60)[np.random.default_rng(0).integers(60, size=80)]
    path_similarities = -oracle.compute_minimax(-compute_similarities(points))
    actual = run_fit(points, variant="minimax", preference_quantile=quantile).parameters[
        "preference"
    ]
    assert actual == pytest.approx(np.quantile(path_similarities[path_similarities < 0], quantile))


def test_minimax_warns_if_only_identical_rows_are_together():
    result = run_fit(np.repeat(generate_blobs(0, 9), 2, axis=0), variant="minimax", preference=1.0)
    assert [notice.code for notice in result.warnings] == ["all_singletons"]
    assert len(result.exemplars) == 9


@pytest.mark.parametrize("kind", ["points", "matrix", "edges"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rows_join_the_nearest_of_the_exemplars_with_the_best_path(shape, kind):
    points = generate_points(shape, 200)
    direct, data = compute_similarities(points), Points(points)
    if kind != "points":
        direct[direct < np.quantile(direct, 0.9)] = -np.inf
        data = (
            matrix_to_edges(direct)
            if kind == "edges"
            else Matrix(np.where(direct > -np.inf, direct, np.nan))
        )
    result = run_fit(data, variant="minimax", preference_quantile=0.8)
    path_similarities = -oracle.compute_minimax(-direct)[:, result.exemplars]
    members = np.setdiff1d(np.arange(200), result.exemplars)
    for row in members:
        sort_keys = zip(
            -path_similarities[row], -direct[row, result.exemplars], itertools.count(), strict=False
        )
        assert result.labels[row] == min(sort_keys)[2]
    np.testing.assert_allclose(result.similarities[members], path_similarities.max(axis=1)[members])


@pytest.mark.parametrize("shape", SHAPES)
def test_two_smallest_losses_match_brute_force(shape):
    leaf_order, exemplars = (
        build_leaf_order(build_space(Points(generate_points(shape, 300)))),
        np.arange(3, 300, 29),
    )
    losses = -leaf_order.compute_path_similarities(exemplars, 0.0)[:, leaf_order.order]
    nearest, *actual = _compute_two_best_losses(leaf_order, exemplars, 0.0)
    np.testing.assert_array_equal(actual, np.sort(losses, axis=0)[:2])
    np.testing.assert_array_equal(losses[nearest, np.arange(300)], actual[0])


@pytest.mark.parametrize("variant", ["path", "minimax", "geodesic"])
@pytest.mark.parametrize("shape", SHAPES)
def test_predictions_by_search_equal_those_on_all_pairs(shape, variant, monkeypatch):
    points = generate_points(shape, 500)
    new = Points(np.vstack([points[:50], generate_points(shape, 300, 1) + 0.5, 9 * points[:50]]))
    models = [run_fit(points, variant=variant, n_clusters=count).model for count in (6, 60)]
    actual = [predict_labels(model, new) for model in models]
    monkeypatch.setattr(range_search, "_MAX_DIMS", 0)
    for model, prediction in zip(models, actual, strict=True):
        expected = predict_labels(model, new)
        assert prediction.labels.tolist() == expected.labels.tolist()
        np.testing.assert_allclose(prediction.similarities, expected.similarities)


@pytest.mark.parametrize("seed", range(6))
def test_dijkstra_equals_scipys(seed, use_threads):
    rng, n = np.random.default_rng(seed), 150
    graph = build_undirected_graph(
        n, *rng.integers(n, size=(2, 200)), rng.integers(0, 9, 200) * 1.0
    )
    expected = dijkstra(csr_array((graph.lengths, graph.indices, graph.starts), (n, n)))
    sources, all_rows = rng.choice(n, 7, replace=False), np.arange(n)
    nearest = find_nearest_sources(graph, sources)
    second = find_second_sources(graph, nearest)
    for actual, distances in zip(
        (nearest, second), np.sort(expected[sources], axis=0), strict=False
    ):
        np.testing.assert_array_equal(actual.distances, distances)
        rows = np.flatnonzero(actual.labels >= 0)
        np.testing.assert_array_equal(expected[sources[actual.labels[rows]], rows], distances[rows])
    is_near = (expected < second.distances) | np.eye(n, dtype=bool)
    for count, capacity in itertools.product((1, 2), (n * n, 900)):
        use_threads(count)
        np.testing.assert_array_equal(BoundedDijkstra(graph).compute_distances(all_rows), expected)
        reached = BoundedDijkstra(graph, second.distances).find_reachable(all_rows, capacity)
        assert reached.n == (np.cumsum(is_near.sum(axis=1)) <= capacity).sum()
        assert len(reached.indices) == is_near[: reached.n].sum()
        np.testing.assert_array_equal(reached.lengths, expected[reached.rows, reached.indices])


@pytest.fixture
def force_graph_solver(monkeypatch):
    """Use the shortest-path solver for a few hundred rows."""
    monkeypatch.setattr(solver_selection, "MAX_GEODESIC_MATRIX_ROWS", 0)
    monkeypatch.setattr(geodesic_levels, "_MAX_COARSEST_ROWS", 40)
    monkeypatch.setattr(refinement, "_MIN_PAIRS", 0)


@pytest.mark.usefixtures("force_graph_solver")
@pytest.mark.parametrize("seed", range(16))
def test_geodesic_on_a_network_keeps_roles_counts_and_distances(seed, use_threads):
    rng, n = np.random.default_rng(seed), 300
    points = generate_points(SHAPES[seed % 5], n, seed)
    weights = rng.lognormal(0, 2, n) * (rng.random(n) < 0.8)
    roles = rng.choice(3, n, p=[[0.67, 0.3, 0.03], [0.1, 0.9, 0], [0.1, 0, 0.9]][seed % 3])
    options = {"variant": "geodesic", "radius": [None, 1.1][seed // 8]}
    distinct, inverse = np.unique(points, axis=0, return_inverse=True)
    lengths = oracle.compute_distances(distinct, distinct, "euclidean")
    is_near = lengths <= np.minimum(
        np.sort(lengths)[:, 10, None] * (1 + 1e-12), options["radius"] or np.inf
    )
    expected = dijkstra(np.where(is_near | is_near.T, lengths, 0))[np.ix_(inverse, inverse)]
    min_count = len(run_fit(points, weights, roles, preference=-1e12, **options).exemplars)
    max_count = len(run_fit(points, weights + 1, roles, preference=1.0, **options).exemplars)
    with pytest.raises(ClusteringError, match=f"closest count is {max_count}"):
        run_fit(points, weights, roles, n_clusters=max_count + 1, **options)
    for count in None, min_count, (min_count + max_count) // 2, max_count:
        use_threads(1)
        result = run_fit(points, weights, roles, n_clusters=count, **options)
        assert len(result.exemplars) == (count or len(result.exemplars))
        assert set(np.flatnonzero(roles == Role.ALWAYS)) <= set(result.exemplars)
        assert Role.NEVER not in roles[result.exemplars]
        nearest, is_served = expected[:, result.exemplars].min(axis=1), result.labels >= 0
        assert is_served[
            (weights > 0) & (expected[:, roles != Role.NEVER] < np.inf).any(axis=1)
        ].all()
        np.testing.assert_allclose(np.where(is_served, -result.similarities, np.inf), nearest)
        assigned = expected[is_served, result.exemplars[result.labels[is_served]]]
        np.testing.assert_allclose(assigned, nearest[is_served])
    use_threads(2)
    repeated = run_fit(points, weights, roles, n_clusters=max_count, **options)
    assert repeated.labels.tolist() == result.labels.tolist()


@pytest.mark.usefixtures("force_graph_solver")
@pytest.mark.parametrize("is_even", [False, True])
def test_geodesic_on_a_star_opens_the_hub_and_the_longest_spokes(is_even):
    lengths = np.ones(999) if is_even else np.random.default_rng(0).uniform(1, 2, 999)
    star = Edges(np.zeros(999, int), np.arange(1, 1000), -lengths, 1000, is_distance=True)
    result = run_fit(star, variant="geodesic", n_clusters=200, certify=True)
    best = -np.sort(lengths)[:-199].sum()
    assert result.scores["net_similarity"] == pytest.approx(best, rel=0.003)
    assert result.scores["upper_bound"] >= best - 1e-6


@pytest.mark.parametrize(
    ("shape", "count", "n"),
    [("roll", 30, 2600), ("cauchy", None, 2600)]
    + [
        pytest.param(shape, count, 9000, marks=pytest.mark.long)
        for shape in ("roll", *SHAPES[:4])
        for count in (None, 6, 60, 600, 6000)
    ],
)
def test_geodesic_on_a_network_is_as_good_as_on_all_pairs(shape, count, n, monkeypatch):
    points = generate_points(shape, n)
    result = run_fit(points, variant="geodesic", n_clusters=count)
    assert {"coarse_level", "shortlisted_paths"} <= set(get_codes(result))
    assert ("sampled_preference" in get_codes(result)) == (count is None)
    monkeypatch.setattr(solver_selection, "MAX_GEODESIC_MATRIX_ROWS", n)
    preference = result.parameters["preference"]
    best = run_fit(points, variant="geodesic", n_clusters=count, preference=preference)
    assert result.scores["net_similarity"] >= 1.003 * best.scores["net_similarity"]
    if not count:
        exact = run_fit(points, variant="geodesic").parameters["preference"]
        assert preference == pytest.approx(exact, rel=0.01)


@pytest.mark.long
@pytest.mark.parametrize("variant", ["path", "minimax", "geodesic"])
@pytest.mark.parametrize("shape", ["roll", "grid", "cauchy", "dust"])
def test_memory_is_linear_in_the_row_count(shape, variant):
    peaks = []
    for n in 20_000, 200_000:
        points = generate_points(shape, n)
        tracemalloc.start()
        predict_labels(
            run_fit(points, variant=variant, n_clusters=n // 100).model, Points(points + 0.01)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 15 * peaks[0]
