"""Fractional knapsacks: the savings that candidates can achieve within their load limits."""

from typing import NamedTuple

import numpy as np

from exemplar_core.constraints.problem import (
    ConstrainedProblem,
    argsort_within_groups,
    rank_within_groups,
)
from exemplar_core.interface.arrays import Floats, Ints


class Gains(NamedTuple):
    """Edges from must-link components to the candidates being evaluated; shape (edges,) each."""

    components: Ints  # component indices
    candidate_indices: Ints  # indices into the evaluated candidates
    values: Floats


class KnapsackSolution(NamedTuple):
    savings: Floats  # per candidate
    capacity_duals: Floats  # per candidate: the last item's gain per demand, if a load limit binds
    fractions: Floats  # per edge: the fraction of the component that is taken


def solve_knapsacks(
    problem: ConstrainedProblem, candidates: Ints, gains: Gains, min_load: float
) -> KnapsackSolution:
    """Solve one fractional knapsack for each of `candidates`, with the items in `gains`.

    Each takes components in order of decreasing gain per unit of demand, up to its capacity. It
    takes components of negative gain only to reach `min_load`.
    """
    edges = np.flatnonzero((gains.values > 0) | bool(min_load))
    values, demands = gains.values[edges], problem.demands[gains.components[edges]]
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = values / demands
    order = argsort_within_groups(gains.candidate_indices[edges], -rates)
    edges, values, demands, rates = edges[order], values[order], demands[order], rates[order]
    edge_candidates, preceding_demand = gains.candidate_indices[edges], demands.cumsum() - demands
    preceding_demand -= preceding_demand[
        np.arange(len(edges)) - rank_within_groups(edge_candidates)
    ]
    unconstrained_loads = np.bincount(edge_candidates, demands * (values > 0), len(candidates))
    loads = unconstrained_loads.clip(min_load, problem.capacities_with_tolerance[candidates])
    taken_demand = (loads[edge_candidates] - preceding_demand).clip(0, demands)
    fractions, capacity_duals = np.zeros(len(gains.values)), np.zeros(len(candidates))
    fractions[edges] = np.divide(taken_demand, demands, out=1.0 * (values > 0), where=demands > 0)
    is_limited = (taken_demand > 0) & (loads != unconstrained_loads)[edge_candidates]
    capacity_duals[edge_candidates[is_limited]] = rates[is_limited]
    savings = np.bincount(edge_candidates, values * fractions[edges], len(candidates)).astype(float)
    return KnapsackSolution(savings, capacity_duals, fractions)
