"""Small seeded facility location problems, and their optima by integer programming."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import eye_array, hstack, kron
from scipy.spatial.distance import cdist

from exemplar_core import Candidates, Edges, Items, Matrix, Options, Points, Role


class Case(NamedTuple):
    items: Items
    options: Options
    distances: np.ndarray  # rows x candidates; infinite where they may not link
    weights: np.ndarray
    costs: np.ndarray
    roles: np.ndarray


def generate_case(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    n, has_candidates = int(rng.integers(12, 45)), rng.random() < 0.65
    rows = rng.random((n, 2)) * 100
    sites = rng.random((int(rng.integers(5, 16)), 2)) * 100 if has_candidates else rows
    if has_candidates:
        rows[1] = sites[0] = sites[1] = rows[0]
    distances, m = cdist(rows, sites), len(sites)
    weights = rng.integers(0, 9, n).astype(float) if rng.random() < 0.5 else np.ones(n)
    roles = np.zeros(m, int)
    if rng.random() < 0.4:
        roles[rng.choice(m, 2, replace=False)] = Role.ALWAYS, Role.NEVER
    form = rng.choice(["points", "matrix", "edges"])
    if form == "points":
        data = Points(rows, "euclidean")
    elif form == "matrix":
        data = Matrix(distances.copy(), is_distance=True)
    else:
        source, target = np.nonzero(distances < 70)
        data = Edges(source, target, -distances[source, target], n, is_distance=True)
        distances[distances >= 70] = np.inf

    mode = rng.choice(
        ["none", "outlier", "coverage"] if has_candidates else ["outlier", "coverage"]
    )
    fields, costs = {"certify": True}, np.zeros(m)
    if has_candidates and rng.random() < 0.6:
        costs = rng.random(m) * 200
    opening_costs = costs.copy() if costs.any() else None
    if mode == "coverage" or rng.random() < 0.4:
        fields["max_distance"] = float(rng.uniform(15, 40)) * (1.5 if mode == "none" else 1)
        distances[distances > fields["max_distance"]] = np.inf
    if mode == "coverage":
        fields["objective"] = "coverage"
    if mode == "outlier":
        fields["outlier_distance"] = float(rng.uniform(10, 45))
    if mode == "coverage" or rng.random() < 0.5:
        fields["n_clusters"] = int(rng.integers(3, 5))
    elif opening_costs is None or rng.random() < 0.3:
        fields["preference"] = -float(rng.uniform(20, 150))
        costs = costs - fields["preference"]
    if has_candidates:
        candidates = Candidates(m, sites if form == "points" else None, opening_costs, roles=roles)
        items = Items(data, weights, candidates=candidates)
    else:
        items = Items(data, weights, roles)
    return Case(items, Options(**fields), distances, weights, costs, roles)


def solve_optimum(case: Case) -> tuple[float, float] | None:
    """Return the optimal net similarity and its covered weight fraction, or None if infeasible."""
    (n, m), options, weights = case.distances.shape, case.options, case.weights
    is_permitted = np.isfinite(case.distances) & (case.roles != Role.NEVER)
    is_coverage = options.objective == "coverage"
    allows_outliers = is_coverage or options.outlier_distance is not None
    # The variables are the edges, the candidates and the outlier flags.
    low = np.concatenate([np.zeros(n * m), case.roles == Role.ALWAYS, np.zeros(n)])
    may_be_outlier = allows_outliers | (weights == 0) | ~is_permitted.any(axis=1)
    high = np.concatenate([is_permitted.ravel(), case.roles != Role.NEVER, may_be_outlier])
    assigned_once = hstack([kron(eye_array(n), np.ones((1, m))), np.zeros((n, m)), eye_array(n)])
    opened = hstack([eye_array(n * m), -kron(np.ones((n, 1)), eye_array(m)), np.zeros((n * m, n))])
    count = np.concatenate([np.zeros(n * m), np.ones(m), np.zeros(n)])
    constraints = [
        LinearConstraint(assigned_once, 1, 1),
        LinearConstraint(opened, ub=0),
        LinearConstraint(count, options.n_clusters or 1, options.n_clusters or m),
    ]
    outlier_weights = np.concatenate([np.zeros(n * m + m), weights])
    losses = (weights[:, None] * np.where(is_permitted, case.distances, 0)).ravel()
    objective = np.concatenate([losses, case.costs, weights * (options.outlier_distance or 0)])

    def minimize(values):
        gap = {"mip_rel_gap": 0}
        return milp(values, constraints=constraints, integrality=1, bounds=(low, high), options=gap)

    if is_coverage:
        constraints.append(
            LinearConstraint(outlier_weights, ub=minimize(outlier_weights).fun + 1e-3)
        )
    solution = minimize(objective)
    if not solution.success:
        return None
    return -objective @ solution.x.round(), 1 - outlier_weights @ solution.x.round() / weights.sum()
