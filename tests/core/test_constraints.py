"""Load and pair constraints: results satisfy them and are optimal, and errors name the cause."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from exemplar_core import ClusteringError, Items, Matrix, Options, Points, Role
from exemplar_core.constraints import tuning
from exemplar_core.fit import cluster_items
from tests.core.constrained_cases import check_solution, generate_case, solve_optimum

LINE = Points(np.arange(12.0)[:, None], "euclidean")


@pytest.fixture
def search_only(monkeypatch):
    """Disable the exact programs, so that small jobs use the heuristic search."""
    monkeypatch.setattr(tuning, "MAX_EXACT_EDGES", 0)
    monkeypatch.setattr(tuning, "MAX_FALLBACK_EDGES", 0)


def generate_uniform(n, seed=0):
    return np.random.default_rng(seed).random((n, 2))


def get_codes(result):
    return {notice.code for notice in result.approximations}


def compute_optimal_fraction(seeds, sizes):
    """Return the fraction of feasible cases solved optimally; assert constraints and bounds."""
    reached = []
    for seed in seeds:
        case = generate_case(seed, sizes)
        if (best := solve_optimum(case)) is None:
            with pytest.raises(ClusteringError, match=r"constraints|impossible|No clustering"):
                cluster_items(case.items, case.options)
            continue
        result = cluster_items(case.items, case.options)
        primary, cost = check_solution(case, result)
        reached.append(np.allclose((primary, cost), best))
        if np.isclose(primary, best[0]):
            assert result.scores["upper_bound"] >= -best[1] - 1e-6, seed
        if case.minimizes_count:
            assert result.scores["min_clusters_bound"] <= best[0], seed
    return np.mean(reached)


def test_small_jobs_with_mixed_constraints_reach_the_optimum():
    assert compute_optimal_fraction(range(12), (8, 14)) >= 0.95


def test_heuristic_search_alone_solves_small_jobs(search_only):
    assert compute_optimal_fraction(range(20, 28), (8, 16)) >= 0.8


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("seeds", "sizes"), [(range(500), (8, 30)), (range(500, 560), (42, 60))])
def test_many_jobs_with_mixed_constraints(seeds, sizes):
    assert compute_optimal_fraction(seeds, sizes) >= 0.95


@pytest.mark.long
def test_capacitated_instances_of_the_or_library(shared):
    directory, gaps = shared / "data/location", []
    for known in csv.DictReader((directory / "optima.csv").read_text().splitlines()):
        if known["capacity"]:
            table = np.loadtxt(directory / f"{known['name']}.csv", delimiter=",", skiprows=1)
            data = Matrix(np.floor(cdist(table[:, :2], table[:, :2])), is_distance=True)
            options = Options(
                n_clusters=int(known["n_clusters"]), max_load=float(known["capacity"])
            )
            result = cluster_items(Items(data, demands=table[:, 2]), options)
            gaps.append(-result.scores["net_similarity"] / float(known["optimum"]) - 1)
    assert min(gaps) >= 0
    assert np.mean(gaps) <= 0.002
    assert np.mean(np.equal(gaps, 0)) >= 0.8


def test_equal_clusters_from_a_coreset_are_assigned_optimally(monkeypatch):
    for name, value in (
        ("MIN_CORESET_SIZE", 100),
        ("CORESET_PER_CLUSTER", 20),
        ("MIN_INITIAL_MOVES", 10),
    ):
        monkeypatch.setattr(tuning, name, value)
    points = generate_uniform(600) ** 3
    result = cluster_items(Items(Points(points)), Options(n_clusters=4, min_load=150, max_load=150))
    assert result.clusters.size.tolist() == [150] * 4
    assert {"pooled_rules", "rules_search"} <= get_codes(result)
    assert result.parameters["preference"] is None
    slot_costs = cdist(points, points[result.exemplars], "sqeuclidean").repeat(150, axis=1)
    assert -result.scores["net_similarity"] == pytest.approx(
        slot_costs[linear_sum_assignment(slot_costs)].sum()
    )


def test_many_clusters_under_a_threshold_keep_their_pairs(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_STORED_LOSSES", 0)
    points = generate_uniform(200).repeat(2, axis=0) + generate_uniform(400, 1) / 1000
    cannot_link = np.arange(60).reshape(-1, 2)
    items = Items(Points(points, "euclidean"), cannot_link=cannot_link, must_link=cannot_link + 100)
    result = cluster_items(items, Options(max_distance=0.002, effort=0.2))
    assert (result.labels >= 0).all()
    assert np.not_equal(*result.labels[cannot_link.T]).all()
    assert len(result.exemplars) == 230


def test_feasible_unconstrained_result_is_kept():
    items = Items(Points(generate_uniform(60)))
    unconstrained, constrained = (
        cluster_items(items, Options(n_clusters=4, max_load=max_load)) for max_load in (None, 59)
    )
    assert np.array_equal(unconstrained.labels, constrained.labels)
    assert "rules_search" not in get_codes(constrained)


def test_the_reported_preference_repeats_the_clustering():
    items, options = Items(Points(generate_uniform(30))), Options(max_load=4)
    first = cluster_items(items, options)
    repeated = cluster_items(items, replace(options, preference=first.parameters["preference"]))
    assert first.clusters.size.max() == 4
    assert np.array_equal(first.labels, repeated.labels)


def test_identical_rows_may_be_split_and_are_scored_by_label():
    points = generate_uniform(3).repeat(6, axis=0)
    result = cluster_items(Items(Points(points)), Options(n_clusters=6, max_load=3))
    assert result.clusters.size.tolist() == [3] * 6
    assert result.scores["net_similarity"] == 0
    assert result.scores["silhouette"] == pytest.approx(silhouette_score(points, result.labels))


def test_zero_weight_row_takes_the_nearest_free_capacity_or_none():
    data, weights = Points(np.array([[0.0], [10], [1], [2], [3]])), np.array([1.0, 1, 0, 0, 0])
    result = cluster_items(
        Items(data, weights, demands=np.ones(5)), Options(n_clusters=2, max_load=2)
    )
    assert result.exemplars.tolist() == [0, 1]
    assert sorted(result.labels[2:]) == [-1, 0, 1]


def test_loads_that_add_up_to_the_limit_fit_despite_rounding():
    items = Items(Points(generate_uniform(6)), demands=np.array([0.1, 0.2] * 3))
    assert np.allclose(cluster_items(items, Options(n_clusters=3, max_load=0.3)).clusters.load, 0.3)


def test_certify_counts_the_clusters_that_the_demand_needs(search_only):
    scores = cluster_items(Items(LINE), Options(max_distance=20, max_load=5, certify=True)).scores
    assert scores["min_clusters_bound"] == 3


def test_upper_bound_accounts_for_capacities(search_only):
    items, options = (
        Items(Points(generate_uniform(60) ** 4)),
        Options(n_clusters=4, certify=True, effort=0.2),
    )
    unconstrained, constrained = (
        cluster_items(items, replace(options, max_load=max_load)).scores for max_load in (None, 15)
    )
    assert (
        constrained["net_similarity"]
        <= constrained["upper_bound"]
        < unconstrained["net_similarity"]
    )


def create_pairs(*rows):
    return np.reshape(rows, (-1, 2))


@pytest.mark.parametrize(
    ("fields", "options", "pattern"),
    [
        (
            {},
            {"n_clusters": 2, "max_load": 5},
            "at least 3 clusters.*`max_load` must be at least 6",
        ),
        ({}, {"n_clusters": 5, "min_load": 3}, "at most 4 clusters.*`min_load` must be at most 2"),
        ({}, {"min_load": 5, "max_load": 5}, "at least 3 clusters.*at most 2 clusters"),
        ({"demands": np.arange(12.0)}, {"max_load": 9}, "row 11 has a demand of 11"),
        ({"capacities": np.arange(12.0) // 11 * 7}, {}, "demand is 12.*capacities`.*capacity of 7"),
        (
            {"must_link": create_pairs(0, 1, 1, 2), "cannot_link": create_pairs(0, 2)},
            {},
            "row 0 from row 2",
        ),
        ({"must_link": create_pairs(0, 11)}, {"max_distance": 3}, "`must_link` and `max_distance`"),
        ({"cannot_link": create_pairs(0, 1, 1, 2, 0, 2)}, {"n_clusters": 2}, "each pair of 3 rows"),
        (
            {"must_link": create_pairs(0, 1), "roles": (np.arange(12) < 2) * Role.ALWAYS},
            {},
            "both have the role `always`",
        ),
        (
            {"cannot_link": create_pairs(0, 1, 1, 2, 2, 3, 3, 4, 4, 0)},
            {"n_clusters": 2, "max_load": 11},
            ": `cannot_link` and `n_clusters` cannot all be satisfied.*`n_clusters=3`",
        ),
        (
            {"demands": np.array([4.0] * 5 + [0] * 6 + [1])},
            {"n_clusters": 2, "max_load": 11},
            "`max_load=12(.0)?` or `n_clusters=3`",
        ),
    ],
)
def test_infeasible_request_names_its_constraint_and_a_feasible_value(fields, options, pattern):
    with pytest.raises(ClusteringError, match=pattern) as caught:
        cluster_items(Items(LINE, **fields), Options(**options))
    assert caught.value.code == "rules_infeasible"


def test_unproved_infeasibility_gives_rules_not_reached(search_only):
    items = Items(LINE, cannot_link=create_pairs(0, 1, 1, 2, 2, 3, 3, 4, 4, 0))
    with pytest.raises(ClusteringError, match="`cannot_link` and `n_clusters`") as caught:
        cluster_items(items, Options(n_clusters=2, effort=0.2))
    assert caught.value.code == "rules_not_reached"


def test_loads_that_overflow_are_refused():
    with pytest.raises(ClusteringError, match="total load is inf"):
        cluster_items(Items(LINE, np.full(12, 1e308)), Options(n_clusters=2, max_load=1e308))


def test_the_search_can_be_cancelled():
    stages = []

    def cancel_search(stage, *_):
        stages.append(stage)
        if stages.count("rules") == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cluster_items(
            Items(Points(generate_uniform(200) ** 3)),
            Options(n_clusters=4, max_load=50),
            cancel_search,
        )


def test_edges_count_against_the_memory_budget():
    items, options = Items(Points(generate_uniform(1200))), Options(n_clusters=40)
    cluster_items(items, options, memory_bytes=2**24)
    with pytest.raises(ClusteringError, match=r"its links.*Give a threshold") as caught:
        cluster_items(items, replace(options, max_load=30), memory_bytes=2**24)
    assert caught.value.code == "memory_budget_exceeded"


@pytest.mark.parametrize("n", [12, 120])
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_rows_with_contradictory_pairs_become_outliers_if_allowed(n, weight):
    weights = np.where(np.arange(n) < 2, weight, 1.0)
    items = Items(
        Points(generate_uniform(n)),
        weights,
        must_link=create_pairs(0, 1),
        cannot_link=create_pairs(0, 1),
    )
    result = cluster_items(items, Options(n_clusters=3, outlier_distance=9.0 if weight else None))
    assert np.flatnonzero(result.labels < 0).tolist() == [0, 1]
