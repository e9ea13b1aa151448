"""Local search on a graph's shortest paths, in rounds that each try a list of candidates.

A candidate affects only the rows that are nearer to it than to their second-nearest exemplar, and
Dijkstra's algorithm finds those without visiting any others. They become the edges of a sparse
problem. A round's result is accepted if it improves the objective on the true distances.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.dijkstra import (
    BoundedDijkstra,
    CsrGraph,
    NearestSources,
    find_nearest_sources,
    find_second_sources,
)
from exemplar_core.similarity.graph import CompressedEdges, GraphSpace
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.refinement import Comparison, refine_in_rounds
from exemplar_core.solver.shortest_paths.problem import GraphProblem
from exemplar_core.solver.strategy.all_pairs import AllPairsSolver
from exemplar_core.solver.strategy.base import SolverParameters

# Candidates per cluster and round. A small level gets more, to reach this many pairs of a row and a
# candidate from its cluster.
_CANDIDATES_PER_CLUSTER, _MIN_PAIRS = 8, 150_000
# The fraction chosen by distance rank, and the number of ranks with about equal probability.
_NEAR_FRACTION, _NEAR_RANKS = 0.8, 4.0
# Candidates per exemplar still missing from `count`.
_CANDIDATES_PER_MISSING = 3
# Edges extend to this multiple of the second-nearest distance, allowing two moves at once.
_RADIUS_FACTOR = 1.2
# Edge capacity as a multiple of those pairs, and total memory per edge.
_CAPACITY_FACTOR, _BYTES_PER_EDGE = 6, 56
# Stop after this many consecutive rounds that gain less than this fraction of the loss.
_MAX_STALLS, _MIN_GAIN, _MAX_ROUNDS = 2, 3e-4, 20
# With more exemplars missing than this, bisect the cost offset for up to this many steps.
_MAX_MISSING, _MAX_BISECTIONS = 32, 16
# Perturbation effort per round.
_EFFORT = 0.4


def _distribute_quota(scores: Floats, labels: Ints, quota: float) -> Floats:
    """Split each cluster's `quota` in proportion to `scores`, redistributing any excess over 1."""
    probabilities = np.zeros(len(scores))
    for _ in range(3):
        is_full = probabilities >= 1
        remaining = np.maximum(quota - np.bincount(labels, is_full), 0)
        score_sums = np.bincount(labels, scores * ~is_full)
        probabilities = np.where(
            is_full, 1, scores * (remaining / np.maximum(score_sums, 1e-300))[labels]
        )
    return np.minimum(probabilities, 1)


def _compute_probabilities(
    sites: GraphProblem, nearest: NearestSources, count: int, quota: float
) -> Floats:
    """Return inclusion probabilities. Most of a cluster's `quota` is log-uniform in distance rank
    from its exemplar. The rest is proportional to loss, over all rows."""
    ranked = nearest.settled[sites.roles[nearest.settled] != Role.NEVER]
    order, starts = group_rows(nearest.labels[ranked], count)
    rows = ranked[order]
    labels, losses = nearest.labels[rows], sites.compute_losses(nearest)[rows]
    ranks = np.arange(len(rows)) - starts[labels]
    probabilities = np.zeros(sites.network.n)
    probabilities[rows] = _distribute_quota(
        (ranks > 0) / (ranks + _NEAR_RANKS), labels, _NEAR_FRACTION * quota
    )
    # A row that is cheaper than its exemplar would gain the difference too.
    losses = np.maximum(
        losses + np.maximum(sites.costs[rows[starts[labels]]] - sites.costs[rows], 0), 0
    )
    probabilities[rows] += losses * (
        (1 - _NEAR_FRACTION) * quota * count / max(losses.sum(), 1e-300)
    )
    probabilities[(sites.costs < 0) & (sites.roles != Role.NEVER)] = 1
    return probabilities


@kernel
def _list_edges(
    exemplars: Ints,
    assignments: tuple[NearestSources, NearestSources],
    sources: Ints,
    reached: CsrGraph,
    out: CompressedEdges,
) -> None:
    """Write each row's edges to its two nearest exemplars and to the `sources` that reach it.
    `out.starts` has shape (n + 2,) and must be zeroed."""
    counts, cursors = out.starts[2:], out.starts[1:]
    for is_filling in False, True:
        for labels, distances, _ in assignments:
            for row, label in enumerate(labels):
                if label < 0 or exemplars[label] == row:
                    continue
                if is_filling:
                    index, cursors[row] = cursors[row], cursors[row] + 1
                    out.indices[index], out.similarities[index] = exemplars[label], -distances[row]
                else:
                    counts[row] += 1
        for item, source in enumerate(sources):
            for edge in range(reached.starts[item] + 1, reached.starts[item + 1]):
                row = reached.indices[edge]
                if is_filling:
                    index, cursors[row] = cursors[row], cursors[row] + 1
                    out.indices[index], out.similarities[index] = source, -reached.lengths[edge]
                else:
                    counts[row] += 1
        for row in range(1, 0 if is_filling else len(counts)):
            counts[row] += counts[row - 1]


def _bisect_to_count(problem: Problem, start: Ints, count: int) -> Ints:
    """Return a local optimum of at most, and nearly, `count` exemplars, by bisecting their cost.

    Greedy filling puts many in the wrong regions, which swaps correct only a few at a time.
    """
    low, high, cost_offset = 0.0, np.inf, problem.n / count
    for _ in range(_MAX_BISECTIONS):
        if count - len(start) <= _MAX_MISSING:
            break
        exemplars = find_local_optimum(problem, np.full(problem.n, cost_offset), start).exemplars
        if len(exemplars) > count:
            low = cost_offset
        else:
            high, start = cost_offset, max(start, exemplars, key=len)
        cost_offset = (
            cost_offset / 8
            if low == 0
            else cost_offset * 8
            if high == np.inf
            else (low * high) ** 0.5
        )
    return start


class _EvaluatedSolution(NamedTuple):
    exemplars: Ints
    nearest: NearestSources
    loss: float


def _evaluate_solution(sites: GraphProblem, exemplars: Ints) -> _EvaluatedSolution:
    nearest = find_nearest_sources(sites.network, exemplars)
    return _EvaluatedSolution(exemplars, nearest, float(sites.compute_losses(nearest).sum()))


class _PathCandidateGenerator:
    def __init__(
        self,
        sites: GraphProblem,
        count: int | None,
        tries_all: bool,
        parameters: SolverParameters,
        monitor: Monitor,
    ) -> None:
        self.sites, self.count, self.tries_all = sites, count, tries_all
        self.parameters, self.monitor = parameters, monitor
        self.quota = max(_CANDIDATES_PER_CLUSTER, _MIN_PAIRS / sites.network.n)
        self.rng = create_generator()
        # A row is tried each time that its inclusion probabilities have added up to 1.
        self.credit = self.rng.random(sites.network.n)

    def _list_candidates(self, best: _EvaluatedSolution, min_size: int) -> Ints:
        """Return a round's candidates, in descending order of `credit`."""
        self.credit += np.minimum(
            _compute_probabilities(self.sites, best.nearest, len(best.exemplars), self.quota), 1
        )
        is_free = self.sites.roles != Role.NEVER
        is_free[best.exemplars] = False
        rows = np.flatnonzero(is_free & ((self.credit >= 1) | (min_size > 0)))
        size = max(np.count_nonzero(self.credit[rows] >= 1), min_size)
        return rows[np.argsort(-self.credit[rows], kind="stable")[:size]]

    def _build_problem(self, best: _EvaluatedSolution, candidates: Ints, scale: float) -> Problem:
        """Build the sparse problem of the exemplars and as many `candidates` as fit."""
        (network, weights, roles, _, _), n = self.sites, self.sites.network.n
        second, capacity = (
            find_second_sources(network, best.nearest),
            int(_CAPACITY_FACTOR * self.quota * n),
        )
        reached = BoundedDijkstra(network, second.distances * _RADIUS_FACTOR).find_reachable(
            candidates, capacity
        )
        sources, size = candidates[: reached.n], len(reached.indices) + 2 * n
        self.credit[sources] %= 1
        require_bytes(size * _BYTES_PER_EDGE, "its shortest paths")
        edges = CompressedEdges(np.zeros(n + 2, np.int64), np.empty(size, np.int32), np.empty(size))
        _list_edges(best.exemplars, (best.nearest, second), sources, reached, edges)
        size = edges.starts[n]
        space = GraphSpace(edges.starts[:-1], edges.indices[:size], edges.similarities[:size], n)
        space.shift, space.scale, space.max_similarity = np.zeros(n), scale, 0.0
        is_listed = np.zeros(n, bool)
        is_listed[sources] = is_listed[best.exemplars] = True
        return Problem(
            space, weights / (weights.mean() or 1.0), np.where(is_listed, roles, Role.NEVER)
        )

    def _search_candidates(self, best: _EvaluatedSolution, candidates: Ints) -> Ints:
        """Run local search on the scale of the current loss, and return its exemplars."""
        weights, count = self.sites.weights, self.count
        scale = float(best.loss / weights.sum()) if best.loss else 1.0
        problem = self._build_problem(best, candidates, scale)
        costs = (self.sites.costs / (scale * (weights.mean() or 1.0))).clip(
            -1e200, float(MAX_SCALED_DISTANCE) / 2
        )
        parameters = self.parameters._replace(seed=int(self.rng.integers(2**31)))
        solver = AllPairsSolver(problem, costs, parameters, self.monitor)
        listed_count = int(problem.is_candidate.sum())
        start = (
            _bisect_to_count(problem, best.exemplars, min(count, listed_count))
            if count
            else best.exemplars
        )
        optimum = solver.search_locally(costs, start, count and min(count, listed_count), _EFFORT)
        unlisted = candidates[~problem.is_candidate[candidates]]
        return np.union1d(optimum.exemplars, unlisted[: max((count or 0) - listed_count, 0)])

    def generate_candidate(self, best: _EvaluatedSolution, round_index: int) -> _EvaluatedSolution:
        missing_count = self.count - len(best.exemplars) if self.count else 0
        min_size = (
            self.sites.network.n if self.tries_all else _CANDIDATES_PER_MISSING * missing_count
        )
        exemplars = self._search_candidates(best, self._list_candidates(best, min_size))
        is_unchanged = np.array_equal(exemplars, best.exemplars)
        return best if is_unchanged else _evaluate_solution(self.sites, exemplars)

    def compare_candidate(
        self, candidate: _EvaluatedSolution, best: _EvaluatedSolution
    ) -> Comparison:
        if len(best.exemplars) < (self.count or 0):
            return Comparison(True, 0, resets_stalls=True)
        opened_cost = self.sites.costs[np.setdiff1d(candidate.exemplars, best.exemplars)].sum()
        closed_cost = self.sites.costs[np.setdiff1d(best.exemplars, candidate.exemplars)].sum()
        gain = (best.loss - candidate.loss) + (closed_cost - opened_cost)
        return Comparison(gain > 0, 1, resets_stalls=gain > _MIN_GAIN * candidate.loss)


def refine_on_graph(
    sites: GraphProblem,
    exemplars: Ints,
    count: int | None,
    tries_all: bool,
    parameters: SolverParameters,
    monitor: Monitor,
) -> Ints:
    """Improve `exemplars`, which must cover every row and number at most `count`."""
    generator = _PathCandidateGenerator(sites, count, tries_all, parameters, monitor)
    start = _evaluate_solution(sites, exemplars)
    return refine_in_rounds(generator, start, _MAX_ROUNDS, _MAX_STALLS, monitor).exemplars
