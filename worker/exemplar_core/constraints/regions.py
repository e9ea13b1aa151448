"""Large neighborhood search: re-solve a few adjacent clusters as an integer program."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.exact import (
    EdgeList,
    build_edges,
    build_facility_program,
    evaluate_targets,
)
from exemplar_core.constraints.problem import (
    UNASSIGNED,
    ConstrainedProblem,
    ConstrainedSolution,
    rank_within_groups,
)
from exemplar_core.constraints.search import ConstrainedSearch, SearchState
from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.similarity.graph import import_scipy_sparse


def _prune_edges(
    problem: ConstrainedProblem, edges: EdgeList, width: float, is_kept: Bools
) -> EdgeList:
    """Keep each component's `width` cheapest edges, its outlier and self edges, and `is_kept`."""
    order = np.lexsort((edges.losses, edges.components))
    is_kept = (
        is_kept
        | (edges.targets == UNASSIGNED)
        | (problem.component_index[edges.targets] == edges.components)
    )
    is_kept[order[rank_within_groups(edges.components) < width]] = True
    return edges.select_edges(np.flatnonzero(is_kept))


def _solve_program(
    search: ConstrainedSearch,
    edges: EdgeList,
    cluster_count: int,
    max_nodes: int = 0,
    start: Floats | None = None,
) -> Floats | None:
    count_range = (cluster_count, cluster_count) if search.problem.cluster_count else (1, np.inf)
    model = build_facility_program(search.problem, edges, count_range)
    values = model.solve(max_nodes, start).values
    search.work += model.program.work
    return values


def _select_promising_edges(
    search: ConstrainedSearch, edges: EdgeList, targets: Ints, cluster_count: int, cost: float
) -> EdgeList:
    """Restrict `edges` to the candidates that the linear relaxation opens, the current exemplars,
    and some that were in a fractional solution cheaper than `cost`.
    """
    problem, is_current = search.problem, edges.targets == targets[edges.components]
    width = tuning.RELAXED_EDGE_FACTOR * len(np.unique(edges.targets)) / max(cluster_count, 1)
    nearest_edges = _prune_edges(problem, edges, max(width, tuning.EDGES_PER_COMPONENT), is_current)
    if (values := _solve_program(search, nearest_edges, cluster_count)) is None:
        return edges.select_edges(np.flatnonzero(is_current))
    used_edges = nearest_edges.select_edges(np.flatnonzero(values > tuning.SPLIT_TOLERANCE))
    cells = [
        edge_list.components * (problem.space.n + 1) + edge_list.targets
        for edge_list in (edges, used_edges)
    ]
    is_kept = is_current | np.isin(cells[0], cells[1])
    opened = np.union1d(edges.targets[is_kept], UNASSIGNED)
    others = np.setdiff1d(edges.targets, opened)
    others = others[
        np.argsort(search.best_costs[others], kind="stable")[
            : tuning.ALTERNATIVES_PER_CLUSTER * cluster_count
        ]
    ]
    opened = np.union1d(opened, others[search.best_costs[others] < cost])
    positions = np.flatnonzero(np.isin(edges.targets, opened))
    width = min(
        tuning.REGION_EDGE_FACTOR * len(opened) / max(cluster_count, 1), tuning.MAX_REGION_EDGES
    )
    return _prune_edges(problem, edges.select_edges(positions), width, is_kept[positions])


def _solve_region(
    search: ConstrainedSearch, solution: ConstrainedSolution, components: Ints
) -> ConstrainedSolution:
    """Re-solve `components`: all those of some clusters, and some unassigned ones."""
    problem, nearby = search.problem, search.nearby
    targets = np.append(solution.exemplars, UNASSIGNED)[solution.labels]
    exemplars = np.setdiff1d(targets[components], UNASSIGNED)
    candidates = np.union1d(nearby.candidates[np.isin(nearby.components, components)], exemplars)
    own_components = problem.component_index[candidates]
    components = np.union1d(
        components,
        own_components[problem.is_idle[own_components] & (targets[own_components] == UNASSIGNED)],
    )
    if not len(candidates := candidates[np.isin(own_components, components)]):
        return solution
    edges = build_edges(problem, components, candidates)
    if len(edges.components) > tuning.MAX_UNFILTERED_EDGES:
        edges = _select_promising_edges(search, edges, targets, len(exemplars), solution.cost)
    if len(np.unique(edges.components)) < len(components) or (edges.targets == UNASSIGNED).all():
        return solution
    start = 1.0 * (edges.targets == targets[edges.components])
    max_nodes = round(search.effort * tuning.REGION_NODES) + 1
    if (values := _solve_program(search, edges, len(exemplars), max_nodes, start)) is None:
        return solution
    targets[components] = edges.targets[values > 0.5]
    new_solution = evaluate_targets(problem, targets)
    return new_solution if new_solution.is_better_than(solution) else solution


def _generate_regions(search: ConstrainedSearch, state: SearchState) -> Iterator[Ints]:
    """Yield the components of disjoint sets of adjacent clusters, in descending order of the cost
    that the constraints add. An unassigned component counts as a cluster.
    """
    problem, nearby, solution = search.problem, search.nearby, state.solution
    cluster_count, is_unassigned, (indices, losses) = (
        len(solution.exemplars),
        solution.labels == UNASSIGNED,
        state.assignment_solver.table,
    )
    nodes = np.where(is_unassigned, cluster_count + is_unassigned.cumsum() - 1, solution.labels)
    members = group_rows(nodes, node_count := cluster_count + int(is_unassigned.sum()))
    sizes = np.bincount(nodes, ~problem.is_idle, node_count)

    if sizes.sum() <= tuning.REGION_COMPONENTS:
        yield np.arange(problem.n)
        return

    nearest_edges = problem.find_nearest_candidates(solution.exemplars, 3)
    positions, ranks = np.nonzero(nearest_edges.losses < np.inf)
    own_components = problem.component_index[nearby.candidates]
    endpoints = (
        np.append(nodes[positions], nodes[nearby.components]),
        np.append(nearest_edges.indices[positions, ranks], nodes[own_components]),
    )
    adjacency = import_scipy_sparse().csr_array(
        (np.ones(len(endpoints[0])), endpoints), (node_count, node_count)
    )
    adjacency = adjacency + adjacency.T

    current_losses = np.where(indices == solution.labels[:, None], losses, np.inf).min(axis=1)
    excess_costs = np.bincount(
        nodes, np.nan_to_num(current_losses - losses.min(axis=1)), node_count
    ).astype(float)
    loads = problem.compute_loads(solution.assignment, cluster_count)
    is_violated = np.zeros(node_count, bool)
    is_violated[:cluster_count] = (
        loads > problem.capacities_with_tolerance[solution.exemplars]
    ) | (loads < problem.min_load_with_tolerance)
    is_violated[nodes[is_unassigned & problem.is_required]] = True
    is_violated[nodes[problem.find_violated_pairs(solution.labels)]] = True

    # On large clusters the program is slow, and the gap to the relaxation is small.
    excess_costs[sizes > tuning.SMALL_CLUSTER] = 0
    is_visited = np.zeros(node_count, bool)
    for seed in np.lexsort((-excess_costs, ~is_violated))[
        : np.count_nonzero(is_violated | (excess_costs > 0))
    ]:
        queue, region, size = deque([seed]), [], 0
        while queue and size < tuning.REGION_COMPONENTS:
            node = queue.popleft()
            if is_visited[node] or size + sizes[node] > tuning.REGION_COMPONENTS:
                continue
            is_visited[node], size = True, size + sizes[node]
            region.append(members.rows[members.starts[node] : members.starts[node + 1]])
            span = slice(*adjacency.indptr[node : node + 2])
            queue.extend(adjacency.indices[span][np.argsort(-adjacency.data[span], kind="stable")])
        if len(region) > 1:
            yield np.sort(np.concatenate(region))


def optimize_regions(search: ConstrainedSearch, state: SearchState) -> ConstrainedSolution:
    """Re-solve each region in turn. Work that reduces the violation is exempt from the budget."""
    solution, remaining_work = (
        state.solution,
        search.compute_work_budget(state.solution) * tuning.REGION_WORK_FRACTION,
    )
    for components in _generate_regions(search, state):
        search.monitor.report_progress("rules", None, len(solution.exemplars))
        work_before, new_solution = search.work, _solve_region(search, solution, components)
        remaining_work -= (search.work - work_before) * (
            new_solution.violation >= solution.violation
        )
        solution = new_solution
        if remaining_work <= 0:
            break
    return solution
