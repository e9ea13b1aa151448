"""Naive reference implementations of the core's computations. They import nothing from it."""

import numpy as np
from scipy import optimize, sparse
from scipy.spatial.distance import cdist


def pass_messages(similarity, responsibility, availability, damping):
    """Return the messages after one dense iteration. The preferences are on the diagonal."""
    rows = np.arange(len(similarity))
    summed = similarity + availability
    best_column = summed.argmax(axis=1)
    best = summed[rows, best_column]
    summed[rows, best_column] = -np.inf
    target = similarity - best[:, None]
    target[rows, best_column] = similarity[rows, best_column] - summed.max(axis=1)
    responsibility = damping * responsibility + (1 - damping) * target
    return responsibility, update_availability(responsibility, availability, damping)


def update_availability(responsibility, availability, damping):
    support = np.maximum(responsibility, 0)
    np.fill_diagonal(support, 0)
    target = np.minimum(0, responsibility.diagonal() + support.sum(axis=0) - support)
    np.fill_diagonal(target, support.sum(axis=0))
    return damping * availability + (1 - damping) * target


def compute_distances(left, right, metric):
    if metric == "haversine":
        (lat, lon), (other_lat, other_lon) = np.radians(left).T[:, :, None], np.radians(right).T
        longitude_term = np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
        return (
            2 * 6371.0088 * np.arcsin(np.sqrt(np.sin((lat - other_lat) / 2) ** 2 + longitude_term))
        )
    return cdist(left, right, {"manhattan": "cityblock"}.get(metric, metric))


def compute_gower(values, is_category):
    span = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
    gaps = np.abs(values[:, None] - values)
    return np.nanmean(np.where(is_category, np.sign(gaps), gaps / span), axis=2)


def compute_minimax(distance):
    """Floyd and Warshall's algorithm, with max in place of +."""
    distance = distance.copy()
    for via in range(len(distance)):
        distance = np.minimum(distance, np.maximum(distance[:, via, None], distance[via]))
    return distance


def compute_shortest_paths(lengths):
    lengths = lengths.copy()
    np.fill_diagonal(lengths, 0)
    for via in range(len(lengths)):
        lengths = np.minimum(lengths, lengths[:, via, None] + lengths[via])
    return lengths


def compute_net_similarity(similarity, preference, exemplars, weights=1.0):
    """Return the net similarity, or -inf if a row of positive weight has no permitted exemplar."""
    best = np.where(np.equal(weights, 0), 0, similarity[:, exemplars].max(axis=1))
    best[exemplars] = 0
    if np.isinf(best).any():
        return -np.inf
    return (weights * best).sum() + np.broadcast_to(preference, len(best))[exemplars].sum()


def solve_optimum(similarity, preference, n_clusters=None, weights=1.0, never=(), always=()):
    """Return the optimal net similarity, by integer programming. x[i, k] means that k serves i."""
    n = len(similarity)
    is_forbidden = (
        np.isinf(similarity) & ~np.eye(n, dtype=bool) & (np.reshape(weights, (-1, 1)) > 0)
    )
    values = np.where(np.isinf(similarity), 0, similarity) * np.reshape(weights, (-1, 1))
    np.fill_diagonal(values, preference)
    lower, upper = np.zeros((n, n)), 1.0 - is_forbidden
    upper[:, list(never)] = 0
    lower[list(always), list(always)] = 1
    cells = np.arange(n * n)
    diagonal_cell = sparse.csr_array((np.ones(n * n), (cells, cells % n * (n + 1))), (n * n, n * n))
    constraints = [
        optimize.LinearConstraint(sparse.kron(sparse.eye(n), np.ones((1, n))), 1, 1),
        optimize.LinearConstraint(sparse.eye(n * n) - diagonal_cell, -np.inf, 0),
    ]
    if n_clusters:
        constraints.append(optimize.LinearConstraint(np.eye(n).ravel(), n_clusters, n_clusters))
    solution = optimize.milp(
        -values.ravel(),
        constraints=constraints,
        integrality=np.eye(n).ravel(),
        bounds=optimize.Bounds(lower.ravel(), upper.ravel()),
        options={"mip_rel_gap": 0},
    )
    if not solution.success:
        return -np.inf
    chosen = np.flatnonzero(solution.x.reshape(n, n).diagonal() > 0.5)
    return compute_net_similarity(similarity, preference, chosen, weights)


def find_min_cover_size(is_linked):
    """Return the minimum number of columns that cover every row, or None on a timeout."""
    ones = np.ones(is_linked.shape[1])
    solution = optimize.milp(
        ones,
        constraints=optimize.LinearConstraint(sparse.csr_array(is_linked * 1.0), 1, np.inf),
        integrality=ones,
        bounds=optimize.Bounds(0, 1),
        options={"mip_rel_gap": 0, "time_limit": 3},
    )
    return round(solution.fun) if solution.status == 0 else None


def solve_p_median(distances, weights, count):
    """Return the minimum weighted distance to `count` columns. Infinity forbids a pair."""
    rows, columns = np.nonzero(np.isfinite(distances))
    (n, m), edges, ones = distances.shape, np.arange(len(rows)), np.ones(len(rows))
    row_incidence = sparse.csr_array((ones, (rows, edges)), (n, len(edges) + m))
    column_incidence = sparse.csr_array((ones, (edges, columns)), (len(edges), m))
    is_site = np.append(0 * ones, np.ones(m))
    solution = optimize.milp(
        np.append(weights[rows] * distances[rows, columns] / weights.mean(), np.zeros(m)),
        constraints=[
            optimize.LinearConstraint(row_incidence, 1, 1),
            optimize.LinearConstraint(
                sparse.hstack([sparse.eye(len(edges)), -column_incidence]), ub=0
            ),
            optimize.LinearConstraint(is_site, count, count),
        ],
        integrality=is_site,
        bounds=optimize.Bounds(0, 1),
        options={"mip_rel_gap": 1e-7},
    )
    return solution.fun * weights.mean()
