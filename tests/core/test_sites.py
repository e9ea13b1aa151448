"""Separate candidates, opening costs, outliers and coverage."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

from exemplar_core import (
    Candidates,
    ClusteringError,
    Edges,
    Items,
    Matrix,
    Options,
    Points,
    Role,
    Strings,
)
from exemplar_core.fit import cluster_items
from exemplar_core.interface.messages import format_message
from exemplar_core.predict import predict_labels
from tests.core.facility_cases import Case, generate_case, solve_optimum

ROWS, SITES = np.array([[0.0], [1], [2], [10], [11], [50]]), np.array([[1.0], [10], [30], [90]])


def create_line_items(weights=None, **fields) -> Items:
    return Items(Points(ROWS, "euclidean"), weights, candidates=Candidates(4, SITES, **fields))


def get_codes(notices) -> set[str]:
    return {notice.code for notice in notices}


def check_solution(case: Case, result) -> None:
    """Assert that every constraint holds, and that the scores match the labels."""
    options, exemplars, is_assigned = case.options, result.exemplars, result.labels >= 0
    assert len(exemplars) == (options.n_clusters or len(exemplars))
    assert (case.roles[exemplars] != Role.NEVER).all()
    assert np.isin(np.flatnonzero(case.roles == Role.ALWAYS), exemplars).all()
    nearest = case.distances[:, exemplars].min(axis=1)
    np.testing.assert_array_equal(is_assigned, nearest < (options.outlier_distance or np.inf))
    assigned = case.distances[is_assigned, exemplars[result.labels[is_assigned]]]
    np.testing.assert_allclose(assigned, nearest[is_assigned])
    uncovered_weight = case.weights[~is_assigned].sum()
    loss = case.weights[is_assigned] @ assigned + uncovered_weight * (options.outlier_distance or 0)
    assert result.scores["net_similarity"] == pytest.approx(-loss - case.costs[exemplars].sum())
    assert result.scores["covered_weight"] == pytest.approx(
        1 - uncovered_weight / case.weights.sum()
    )


def is_solved_optimally(seed: int) -> bool:
    case = generate_case(seed)
    if (best := solve_optimum(case)) is None:
        with pytest.raises(ClusteringError, match="closest count"):
            cluster_items(case.items, case.options)
        return True
    result = cluster_items(case.items, case.options)
    check_solution(case, result)
    assert result.scores["upper_bound"] >= best[0] - 1e-9 * abs(best[0])
    np.testing.assert_array_equal(
        predict_labels(result.model, case.items.data).labels, result.labels
    )
    actual = result.scores["net_similarity"], result.scores["covered_weight"]
    return actual == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 560), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_small_problems_are_feasible_and_reach_the_integer_optimum(seeds):
    assert np.mean([is_solved_optimally(seed) for seed in seeds]) >= 0.95


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("offset", [-5, 0, 1000])
def test_coverage_of_similarities_puts_weight_before_similarity(seed, offset):
    rng = np.random.default_rng(seed)
    values, weights = rng.random((12, 12)) + offset, rng.integers(1, 4, 12) * 1.0
    allowed = np.where(values >= offset + 0.7, values, -np.inf)

    def score_exemplars(chosen):
        best = np.delete(allowed[:, chosen].max(axis=1), chosen)
        members, is_assigned = np.delete(weights, chosen), best > -np.inf
        return 1 - members[~is_assigned].sum() / weights.sum(), members[is_assigned] @ best[
            is_assigned
        ]

    options = Options(n_clusters=2, min_similarity=offset + 0.7, objective="coverage", certify=True)
    scores = cluster_items(Items(Matrix(values), weights), options).scores
    best = max(score_exemplars(list(pair)) for pair in combinations(range(12), 2))
    assert (scores["covered_weight"], scores["net_similarity"]) == pytest.approx(best)
    assert scores["upper_bound"] >= best[1]


def test_a_row_of_no_weight_opens_no_candidate():
    result = cluster_items(
        create_line_items(np.array([1.0, 1, 1, 1, 1, 0])), Options(max_distance=20)
    )
    assert result.exemplars.tolist() == [0]
    assert result.labels.tolist() == [0, 0, 0, 0, 0, -1]
    assert result.scores["covered_weight"] == 1


def test_a_row_that_no_candidate_reaches_is_reported():
    result = cluster_items(create_line_items(), Options(max_distance=5, certify=True))
    assert result.labels.tolist() == [0, 0, 0, 1, 1, -1]
    assert result.scores["min_clusters_bound"] == 2
    (warning,) = result.warnings
    assert warning.code == "unassigned_rows"
    assert "`max_distance=20.0` " in format_message(warning.message)


def test_a_candidate_that_must_open_may_have_no_rows():
    result = cluster_items(
        create_line_items(roles=np.array([0, 0, 0, Role.ALWAYS])), Options(n_clusters=4)
    )
    assert result.clusters.size.tolist() == [3, 2, 1, 0]
    assert np.isnan(result.clusters.mean_similarity).tolist() == [False, False, False, True]
    assert np.isnan(result.clusters.silhouette).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("roles", "options", "message"),
    [
        ([0, 0, 1, 1], Options(n_clusters=3), "only 2 of the candidates.* count is 2"),
        ([2, 2, 0, 0], Options(n_clusters=1), "role `always`.* count is 2"),
        ([0, 0, 0, 0], Options(n_clusters=1, max_distance=20), "count is 2.*`max_distance`"),
        ([1, 1, 1, 1], Options(), "role `never`"),
    ],
)
def test_infeasible_request_names_its_constraint(roles, options, message):
    with pytest.raises(ClusteringError, match=message) as raised:
        cluster_items(create_line_items(roles=np.array(roles)), options)
    assert raised.value.code != "n_clusters_not_reached"


@pytest.mark.parametrize("costs", [None, np.array([5.0, 50, 8, 1])])
@pytest.mark.parametrize(
    "options",
    [Options(), Options(n_clusters=2), Options(outlier_distance=9), Options(max_distance=25)],
)
def test_reported_preference_reproduces_the_solution(costs, options):
    items = create_line_items(opening_costs=costs)
    result = cluster_items(items, options)
    preference = result.parameters["preference"]
    has_count = options.n_clusters or (options.max_distance and costs is None)
    assert (preference is None) == bool(has_count)
    repeated = cluster_items(items, replace(options, preference=preference))
    assert repeated.exemplars.tolist() == result.exemplars.tolist()
    assert repeated.scores["net_similarity"] == pytest.approx(result.scores["net_similarity"])


def test_input_without_permitted_pairs_requires_outliers():
    items = Items(Matrix(np.full((3, 2), 5.0), is_distance=True), candidates=Candidates(2))
    with pytest.raises(ClusteringError, match=r"`max_distance=5\.0` "):
        cluster_items(items, Options(max_distance=1))
    result = cluster_items(items, Options(outlier_distance=1, certify=True))
    assert result.labels.tolist() == [-1, -1, -1]
    assert result.scores["covered_weight"] == 0
    assert result.scores["upper_bound"] >= result.scores["net_similarity"]


@pytest.mark.parametrize(("cost", "warnings"), [(6, set()), (500, {"not_worth_opening"})])
def test_one_candidate_opens_even_if_none_is_profitable(cost, warnings):
    result = cluster_items(
        create_line_items(opening_costs=np.full(4, cost)), Options(outlier_distance=3)
    )
    assert result.exemplars.tolist() == [0]
    assert get_codes(result.warnings) == warnings


def test_dropped_rows_do_not_shift_the_candidates():
    rows = np.insert(ROWS, 1, np.nan, axis=0)
    items = replace(create_line_items(), data=Points(rows, "euclidean", missing="drop"))
    result = cluster_items(items, Options(n_clusters=3))
    assert result.exemplars.tolist() == [0, 1, 2]
    assert result.labels.tolist() == [0, -1, 0, 0, 1, 1, 2]


@pytest.mark.parametrize("has_candidates", [False, True])
def test_outlier_distance_is_inclusive_in_fit_and_predict(has_candidates):
    tenth = np.full(3, -0.1, np.float32)
    edges = Edges(np.arange(1, 4), np.zeros(3, int), tenth, 4, directed=True, is_distance=True)
    items = Items(edges, candidates=Candidates(1) if has_candidates else None)
    result = cluster_items(items, Options(outlier_distance=0.1, preference=-1e-3, n_clusters=1))
    assert (
        result.labels[1:].tolist()
        == predict_labels(result.model, edges).labels[1:].tolist()
        == [0] * 3
    )


def test_strings_may_be_outliers():
    words = ["cart", "card", "care", "xylophone", "moon", "noon", "moan"]
    result = cluster_items(Items(Strings(words)), Options(n_clusters=2, outlier_distance=3))
    assert result.labels.tolist() == [0, 0, 0, -1, 1, 1, 1]
    assert result.scores["net_similarity"] == -7
    assert not result.warnings


def test_predict_names_the_constraints_that_it_does_not_apply():
    plain = cluster_items(create_line_items(), Options(n_clusters=2))
    assert not predict_labels(plain.model, Points(ROWS)).warnings
    items = replace(create_line_items(capacities=np.full(4, 6.0)), must_link=np.array([[0, 1]]))
    (warning,) = predict_labels(
        cluster_items(items, Options(n_clusters=2)).model, Points(ROWS)
    ).warnings
    assert warning.code == "rules_not_applied"
    assert "`candidates.capacities` and `must_link`" in format_message(warning.message)


def generate_towns(n: int, site_count: int):
    rng = np.random.default_rng(n)
    centers = rng.random((40, 2)) * 1000
    rows = centers[rng.integers(40, size=n)] + rng.normal(size=(n, 2)) * 40
    sites = rows[:site_count] + rng.normal(size=(site_count, 2)) * 10
    return rows, sites, rng.lognormal(size=n), rng.uniform(0.5, 1.5, site_count) * n


@pytest.mark.parametrize("form", [pytest.param("points", marks=pytest.mark.long), "matrix"])
@pytest.mark.parametrize(
    "options",
    [
        Options(n_clusters=40),
        pytest.param(Options(), marks=pytest.mark.long),
        pytest.param(Options(n_clusters=15, max_distance=900), marks=pytest.mark.long),
        pytest.param(Options(outlier_distance=800), marks=pytest.mark.long),
    ],
)
def test_candidate_lists_give_a_small_optimality_gap(form, options):
    rows, sites, weights, costs = generate_towns(7000, 500)
    distances, is_matrix = cdist(rows, sites), form == "matrix"
    data = Matrix(distances.copy(), is_distance=True) if is_matrix else Points(rows, "euclidean")
    items = Items(data, weights, candidates=Candidates(500, None if is_matrix else sites, costs))
    result = cluster_items(items, replace(options, certify=True))
    assert {"sampled_rows", "shortlisted_candidates"} & get_codes(result.approximations)
    distances[distances > (options.max_distance or np.inf)] = np.inf
    check_solution(Case(items, options, distances, weights, costs, np.zeros(500)), result)
    assert 0 <= result.scores["optimality_gap"] < 0.01


@pytest.mark.long
def test_minimum_cover_of_many_rows_matches_integer_programming():
    rows, sites, _, _ = generate_towns(24_000, 300)
    is_near = cdist(rows, sites) <= 450
    patterns = LinearConstraint(np.unique(is_near, axis=0), lb=1)
    min_count = round(milp(np.ones(300), constraints=patterns, integrality=1, bounds=(0, 1)).fun)
    items = Items(Points(rows, "euclidean"), candidates=Candidates(300, sites))
    for count in None, min_count:
        result = cluster_items(
            items, Options(max_distance=450, n_clusters=count, certify=not count)
        )
        assert "sampled_rows" in get_codes(result.approximations)
        assert len(result.exemplars) == min_count >= result.scores.get("min_clusters_bound", 0)
        assert is_near[np.arange(len(rows)), result.exemplars[result.labels]].all()
    with pytest.raises(ClusteringError, match=f"impossible.* is {min_count}.*`max_distance`"):
        cluster_items(items, Options(max_distance=450, n_clusters=1))


@pytest.mark.long
@pytest.mark.parametrize("form", ["points", "matrix"])
def test_many_rows_against_few_sites_fit_a_small_budget(form):
    rows, sites, weights, _ = generate_towns(200_000, 500)
    items = Items(Points(rows, "euclidean"), weights, candidates=Candidates(500, sites))
    if form == "matrix":
        parts = [cdist(part, sites).astype(np.float32) for part in np.array_split(rows, 20)]
        items = Items(Matrix(np.concatenate(parts), True), weights, candidates=Candidates(500))
    result = cluster_items(items, Options(n_clusters=20), memory_bytes=1 << 30)
    nearest = cdist(rows, sites[result.exemplars]).min(axis=1)
    np.testing.assert_allclose(-result.similarities, nearest, rtol=1e-6)


@pytest.mark.parametrize(
    "objective_options", [{"outlier_distance": 8.0}, {"max_distance": 8.0, "objective": "coverage"}]
)
def test_many_points_label_noise_as_outliers(objective_options):
    rng = np.random.default_rng(0)
    centers = 100.0 * np.indices((2, 3)).reshape(2, -1).T
    blobs = centers.repeat(2000, axis=0) + rng.normal(size=(12_000, 2))
    points = np.concatenate([blobs, rng.uniform(1e3, 1e5, (600, 2))])
    result = cluster_items(
        Items(Points(points, "euclidean")), Options(n_clusters=6, **objective_options)
    )
    assert "shortlisted_candidates" in get_codes(result.approximations)
    np.testing.assert_array_equal(result.labels, np.append(np.arange(6).repeat(2000), [-1] * 600))
    assert cdist(centers, points[result.exemplars]).min(axis=1).max() < 0.2
