"""Facility location on a graph: minimize weighted path lengths plus opening costs."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.similarity.dijkstra import CsrGraph, NearestSources
from exemplar_core.similarity.spanning_tree import find_component_roots


class GraphProblem(NamedTuple):
    """The graph is undirected. A row that no candidate can reach has weight 0."""

    network: CsrGraph
    weights: Floats
    roles: Ints
    costs: Floats
    required: Ints  # a smallest set of exemplars that satisfies the roles and covers every row

    @classmethod
    def from_graph(
        cls, network: CsrGraph, weights: Floats, roles: Ints, costs: Floats
    ) -> GraphProblem:
        n, component = network.n, find_component_roots(network.n, network.rows, network.indices)
        candidates, forced = (
            np.flatnonzero(roles != Role.NEVER),
            np.flatnonzero(roles == Role.ALWAYS),
        )
        chosen = np.full(n, -1)
        np.maximum.at(chosen, component[candidates], candidates)
        weights = np.where(chosen[component] >= 0, weights, 0.0)
        is_needed = np.bincount(component, weights, n) > 0
        is_needed[component[forced]] = False
        required = np.union1d(forced, chosen[is_needed])
        return cls(network, weights, roles, costs, required if len(required) else candidates[:1])

    def compute_losses(self, nearest: NearestSources) -> Floats:
        return np.asarray(self.weights * np.where(self.weights > 0, nearest.distances, 0))
