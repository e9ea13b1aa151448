"""Small seeded jobs that combine all constraints, a check of their results, and their optima.

The integer program here is the textbook one, row by row. It shares nothing with the product's.
"""

import time
from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from exemplar_core import Candidates, Edges, Items, Matrix, Options, Points, Role


class Case(NamedTuple):
    items: Items
    options: Options
    distances: np.ndarray  # rows x candidates; infinite where they may not link
    weights: np.ndarray
    demands: np.ndarray
    # Per candidate:
    costs: np.ndarray
    capacities: np.ndarray
    roles: np.ndarray

    @property
    def minimizes_count(self):
        return not self.options.n_clusters and not self.costs.any()

    @property
    def may_be_outlier(self):
        is_unreachable = np.isinf(self.distances[:, self.roles != Role.NEVER]).all(axis=1)
        is_allowed = self.options.objective == "coverage" or bool(self.options.outlier_distance)
        return is_unreachable | (self.weights == 0) | is_allowed

    def get_pairs(self, name):
        return [] if getattr(self.items, name) is None else getattr(self.items, name).tolist()


def generate_case(seed, sizes=(8, 30)):
    rng = np.random.default_rng(seed)

    def sample_flag(probability):
        return rng.random() < probability

    n, has_candidates = int(rng.integers(*sizes)), sample_flag(0.4)
    count = int(rng.integers(2, 3 + n // 8))
    rows = rng.random((n, 2)) ** rng.choice([1, 2]) * 100
    if sample_flag(0.2):
        rows[: n // 4] = rows[0]
    sites = rng.random((count + int(rng.integers(2, n // 2)), 2)) * 100 if has_candidates else rows
    distances, m = cdist(rows, sites), len(sites)
    weights = rng.integers(0, 9, n).astype(float) if sample_flag(0.4) else np.ones(n)
    explicit_demands = (rng.random(n) * 9).round(rng.choice([0, 2])) if sample_flag(0.4) else None
    demands, roles = weights if explicit_demands is None else explicit_demands, np.zeros(m, int)
    if sample_flag(0.3):
        roles[rng.choice(m, 3, replace=False)] = Role.ALWAYS, Role.NEVER, Role.NEVER
    form = rng.choice(["points", "matrix", "edges"])
    data = Points(rows, "euclidean") if form == "points" else Matrix(distances.copy(), True)
    if form == "edges":
        source, target = np.nonzero(distances < 90)
        data = Edges(source, target, -distances[source, target], n, is_distance=True)
        distances[distances >= 90] = np.inf

    fields, costs, mean = {"certify": True}, np.zeros(m), demands.sum() / count
    goal = rng.choice(["count", "preference", "fewest", "coverage"], p=[0.4, 0.3, 0.15, 0.15])
    if goal in ("fewest", "coverage") or sample_flag(0.2):
        fields["max_distance"] = float(rng.uniform(20, 45) + 25 * (goal != "coverage"))
        distances[distances > fields["max_distance"]] = np.inf
    if goal in ("count", "coverage"):
        fields["n_clusters"] = count
    if goal == "coverage":
        fields["objective"] = "coverage"
    elif goal != "fewest" and sample_flag(0.3):
        fields["outlier_distance"] = float(rng.uniform(20, 60))
    opening_costs = (
        rng.random(m) * 150 if has_candidates and goal != "fewest" and sample_flag(0.5) else None
    )
    if goal == "preference":
        fields["preference"] = -float(rng.uniform(20, 200))
        costs -= fields["preference"]
    costs += 0 if opening_costs is None else opening_costs

    explicit_capacities = (mean * rng.uniform(0.6, 1.8, m)).round() if sample_flag(0.3) else None
    capacities = np.full(m, np.inf) if explicit_capacities is None else explicit_capacities
    if sample_flag(0.6):
        fields["max_load"] = float(np.ceil(mean * rng.uniform(1, 1.4)))
        capacities = np.minimum(capacities, fields["max_load"])
    if sample_flag(0.4):
        fields["min_load"] = float(np.floor(mean * rng.uniform(0.5, 1)))
    must_link, cannot_link = (
        np.array([rng.choice(n, 2, replace=False) for _ in range(rng.integers(1, 2 + n // 6))])
        if sample_flag(0.5)
        else None
        for _ in range(2)
    )
    shared = {"demands": explicit_demands, "must_link": must_link, "cannot_link": cannot_link}
    if has_candidates:
        candidates = Candidates(
            m, sites if form == "points" else None, opening_costs, explicit_capacities, roles
        )
        items = Items(data, weights, candidates=candidates, **shared)
    else:
        items = Items(data, weights, roles, capacities=explicit_capacities, **shared)
    return Case(items, Options(**fields), distances, weights, demands, costs, capacities, roles)


def check_solution(case, result):
    """Assert every constraint. Return (primary objective, negated net similarity)."""
    exemplars, labels, options = result.exemplars, result.labels, case.options
    assert len(set(exemplars)) == len(exemplars) == (options.n_clusters or len(exemplars))
    assert set(np.flatnonzero(case.roles == Role.ALWAYS)) <= set(exemplars)
    assert (case.roles[exemplars] != Role.NEVER).all()
    assert case.may_be_outlier[labels < 0].all()
    cost = case.costs[exemplars].sum()
    for label, exemplar in enumerate(exemplars):
        members = np.flatnonzero(labels == label)
        assert case.items.candidates or exemplar in members
        load = case.demands[members].sum()
        assert (options.min_load or 0) - 1e-7 <= load <= case.capacities[exemplar] + 1e-7
        assert np.isfinite(case.distances[members, exemplar]).all()
        assert np.allclose(result.similarities[members], -case.distances[members, exemplar])
        cost += case.weights[members] @ case.distances[members, exemplar]
    assert all(labels[a] == labels[b] for a, b in case.get_pairs("must_link"))
    assert all(labels[a] != labels[b] or labels[a] < 0 for a, b in case.get_pairs("cannot_link"))
    outlier_weight = case.weights[labels < 0].sum()
    cost += outlier_weight * (options.outlier_distance or 0)
    assert np.isclose(result.scores["net_similarity"], -cost)
    primary = (
        len(exemplars)
        if case.minimizes_count
        else outlier_weight * (options.objective == "coverage")
    )
    return primary, cost


def solve_optimum(case, timeout_seconds=np.inf, seconds=None):
    """Return the optimum in the form of `check_solution`, or None if `case` is infeasible.

    HiGHS has `timeout_seconds` per program, and each solve time is appended to `seconds`.
    """
    (n, m), options = case.distances.shape, case.options
    edge, opened, outlier = (
        np.arange(n * m).reshape(n, m),
        n * m + np.arange(m),
        n * m + m + np.arange(n),
    )
    size, entries, bounds = n * m + m + n, [], []

    def add_constraint(columns, values, low, high):
        values = np.broadcast_to(values, len(columns))
        entries.extend(
            (value, len(bounds), column_index)
            for value, column_index in zip(values, columns, strict=True)
        )
        bounds.append((low, high))

    is_permitted = np.isfinite(case.distances)
    for row in range(n):
        add_constraint([*edge[row], outlier[row]], 1, 1, 1)
    for site in range(m):
        for row in np.flatnonzero(is_permitted[:, site]):
            is_diagonal = row == site and not case.items.candidates
            add_constraint([edge[row, site], opened[site]], [1, -1], 0 if is_diagonal else -1, 0)
        column = [*edge[:, site], opened[site]]
        if case.capacities[site] < np.inf:
            add_constraint(column, [*case.demands, -case.capacities[site]], -np.inf, 0)
        if options.min_load:
            add_constraint(column, [*case.demands, -options.min_load], 0, np.inf)
        for a, b in case.get_pairs("must_link"):
            add_constraint(edge[[a, b], site], [1, -1], 0, 0)
        for a, b in case.get_pairs("cannot_link"):
            add_constraint(edge[[a, b], site], 1, 0, 1)
    add_constraint(opened, 1, options.n_clusters or 1, options.n_clusters or m)
    low, high, cost, primary = np.zeros((4, size))
    low[opened] = case.roles == Role.ALWAYS
    high[edge], high[opened], high[outlier] = (
        is_permitted,
        case.roles != Role.NEVER,
        case.may_be_outlier,
    )
    cost[edge] = case.weights[:, None] * np.where(is_permitted, case.distances, 0)
    cost[opened], cost[outlier] = case.costs, case.weights * (options.outlier_distance or 0)
    primary[opened], primary[outlier] = (
        case.minimizes_count,
        case.weights * (options.objective == "coverage"),
    )

    def minimize(objective):
        values, rows, columns = zip(*entries, strict=True)
        constraints = LinearConstraint(
            coo_array((values, (rows, columns)), (len(bounds), size)), *zip(*bounds, strict=True)
        )
        settings, started = {"mip_rel_gap": 0, "time_limit": timeout_seconds}, time.perf_counter()
        solution = milp(
            objective, constraints=constraints, integrality=1, bounds=(low, high), options=settings
        )
        ([] if seconds is None else seconds).append(time.perf_counter() - started)
        if solution.status == 1:
            raise TimeoutError
        return solution.fun

    best_primary = 0
    if primary.any():
        if (best_primary := minimize(primary)) is None:
            return None
        add_constraint(np.arange(size), primary, 0, best_primary + 1e-6)
    return None if (best := minimize(cost)) is None else (round(best_primary, 5), best)
