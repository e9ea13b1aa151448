"""The default mode and its bound, against optima proven by integer programming."""

import itertools

import numpy as np
import pytest

from exemplar_core import ClusteringError, Matrix, Role
from tests.core import oracle
from tests.core.samples import compute_similarities, generate_blobs, matrix_to_edges, run_fit


def generate_small_input(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.integers(15, 61)), int(rng.integers(2, 4))
    return rng.integers(0, 8, shape).astype(float) if seed % 2 else rng.standard_normal(shape)


def test_default_reaches_the_optimum_and_the_bound_is_never_below_it():
    optimal_count = 0
    for seed in range(100):
        points = generate_small_input(seed)
        result = run_fit(points, certify=True)
        best = oracle.solve_optimum(compute_similarities(points), result.parameters["preference"])
        assert result.converged
        assert result.scores["net_similarity"] <= best + 1e-9 <= result.scores["upper_bound"] + 1e-9
        optimal_count += result.scores["net_similarity"] == pytest.approx(best, rel=1e-9)
    assert optimal_count >= 95


def test_n_clusters_reaches_the_optimum_with_a_valid_bound():
    optimal_count = 0
    for seed in range(30):
        points, count = generate_small_input(seed), 1 + seed % 9
        result = run_fit(points, certify=True, n_clusters=count)
        best = oracle.solve_optimum(compute_similarities(points), 0.0, count)
        assert len(result.exemplars) == count
        assert result.scores["net_similarity"] <= best + 1e-9 <= result.scores["upper_bound"] + 1e-9
        optimal_count += result.scores["net_similarity"] == pytest.approx(best, rel=1e-9)
    assert optimal_count >= 29


def generate_irregular_input(seed):
    """Asymmetric and shifted, with forbidden pairs, zero weights, roles and uneven preferences."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(12, 36))
    similarity = 5 + compute_similarities(generate_blobs(seed, n, spread=3)) * rng.uniform(
        0.5, 1.5, (n, n)
    )
    similarity[rng.random((n, n)) < [0, 0.3, 0.7][seed % 3]] = -np.inf
    similarity[:, 0] = np.where(np.isinf(similarity[:, 0]), -90, similarity[:, 0])
    weights = rng.uniform(0, 3, n) * (rng.random(n) > 0.15)
    roles = rng.choice(list(Role), n, p=[0.7, 0.25, 0.05])
    roles[0] = Role.ALLOWED
    return similarity, weights, roles, rng.uniform(-40, 0, n)


@pytest.mark.parametrize("form", [Matrix, matrix_to_edges])
@pytest.mark.parametrize("has_count", [False, True])
def test_weights_roles_and_forbidden_pairs(form, has_count):
    optimal_count = 0
    for seed in range(24):
        similarity, weights, roles, preference = generate_irregular_input(seed)
        never, always = np.flatnonzero(roles == Role.NEVER), np.flatnonzero(roles == Role.ALWAYS)
        count = len(always) + 3 if has_count else None
        options = {"n_clusters": count} if has_count else {"preference": preference}
        result = run_fit(form(similarity), weights, roles, certify=True, **options)
        effective_preference, net = (
            0.0 if has_count else preference,
            result.scores["net_similarity"],
        )
        best = oracle.solve_optimum(similarity, effective_preference, count, weights, never, always)
        assert set(always) <= set(result.exemplars) and not set(never) & set(result.exemplars)  # noqa: PT018
        assert net == pytest.approx(
            oracle.compute_net_similarity(
                similarity, effective_preference, result.exemplars, weights
            )
        )
        assert net <= best + 1e-9 <= result.scores["upper_bound"] + 1e-9
        optimal_count += net == pytest.approx(best, rel=1e-9)
    assert optimal_count >= 23


@pytest.mark.parametrize("count", [None, 6])
def test_no_single_move_improves_the_result(count):
    points = generate_blobs(4, 130, dims=3)
    result, similarity = run_fit(points, n_clusters=count), compute_similarities(points)
    chosen, preference = set(result.exemplars.tolist()), result.parameters["preference"] or 0.0
    others = set(range(130)) - chosen
    moves = [chosen - {old} | {new} for old, new in itertools.product(chosen, others)]
    if count is None:
        moves += [chosen ^ {row} for row in range(130)]
    best = max(oracle.compute_net_similarity(similarity, preference, list(move)) for move in moves)
    assert best < result.scores["net_similarity"]


@pytest.mark.parametrize("seed", range(8))
def test_a_threshold_gives_the_fewest_clusters_then_the_best_similarity(seed):
    points = np.random.default_rng(seed).random((45, 2))
    similarity = np.where(
        compute_similarities(points) >= -0.06, compute_similarities(points), -np.inf
    )
    result = run_fit(points, max_distance=0.06)
    assert oracle.compute_net_similarity(similarity, -1e3, result.exemplars) == pytest.approx(
        oracle.solve_optimum(similarity, -1e3), abs=1e-6
    )


def test_few_clusters_on_many_rows_use_a_coreset_and_near_the_bound():
    result = run_fit(generate_blobs(0, 3000, dims=4, center_count=9), n_clusters=5, certify=True)
    assert "coarsening" in result.seconds
    assert 0 <= result.scores["optimality_gap"] < 0.005


@pytest.mark.parametrize(
    ("options", "roles", "closest"),
    [
        ({"n_clusters": 7}, None, 6),
        ({"n_clusters": 1}, [2, 2, 0, 0, 0, 0], 2),
        ({"n_clusters": 3}, [1, 1, 1, 1, 0, 0], 2),
        ({"n_clusters": 2, "max_distance": 4}, None, 3),
        ({"n_clusters": 2, "max_distance": 4, "textbook": True}, None, 3),
    ],
)
def test_infeasible_count_reports_the_closest_feasible_one(options, roles, closest):
    points = np.array([[0.0], [1], [10], [11], [20], [21]])
    with pytest.raises(ClusteringError, match=f"closest count is {closest}") as raised:
        run_fit(points, roles=roles and np.array(roles), **options)
    assert raised.value.code == "n_clusters_infeasible"


@pytest.mark.parametrize("preference", [None, -0.3])
@pytest.mark.parametrize("seed", range(6))
def test_duplicates_add_weight_under_a_threshold(seed, preference):
    rng = np.random.default_rng(seed)
    points = rng.random((14, 2))[rng.integers(14, size=40)]
    similarity = np.where(
        compute_similarities(points) >= -0.1, compute_similarities(points), -np.inf
    )
    result = run_fit(points, max_distance=0.1, preference=preference)
    actual = oracle.compute_net_similarity(similarity, preference or -1e3, result.exemplars)
    assert actual == pytest.approx(oracle.solve_optimum(similarity, preference or -1e3), abs=1e-6)


@pytest.mark.parametrize("options", [{"preference": -20.0}, {"n_clusters": 30}])
@pytest.mark.parametrize("huge", [1e9, 1e18, 1e30, 1e300])
def test_a_huge_distance_for_unreachable_pairs_is_nearly_as_good_as_null(huge, options):
    distance = np.sqrt(-compute_similarities(generate_blobs(0, 200, center_count=4)))
    is_unreachable = np.triu(np.random.default_rng(0).random((200, 200)) < 0.7, 1)
    losses = [
        run_fit(
            Matrix(np.where(is_unreachable | is_unreachable.T, sentinel, distance), True), **options
        )
        for sentinel in (huge, np.nan)
    ]
    actual, best = (
        result.similarities.sum() + options.get("preference", 0) * len(result.exemplars)
        for result in losses
    )
    assert actual >= 1.03 * best
