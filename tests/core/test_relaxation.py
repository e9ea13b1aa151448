"""The relaxation that guides local search, and the annealing of tight counts, by brute force."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from exemplar_core import Items, Matrix, Options, Points, Role
from exemplar_core.fit import cluster_items
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.solver.local_search import descent
from exemplar_core.solver.local_search.annealing import run_annealing
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.outlier_facility import convert_to_graph_problem
from tests.core import oracle
from tests.core.samples import build_space, generate_separated_blobs, matrix_to_edges, run_fit

N = 10
SETS = [list(rows) for size in range(1, N + 1) for rows in combinations(range(N), size)]


class SmallProblem:
    """A problem with random weights, costs, roles and forbidden pairs, and each set's objective."""

    def __init__(self, seed, forbidden_fraction, form=Matrix):
        rng = np.random.default_rng(seed)
        similarity = -rng.random((N, N))  # with no geometry, there are more local optima
        similarity[rng.random((N, N)) < forbidden_fraction] = -np.inf
        np.fill_diagonal(similarity, 0)
        similarity[2, 0] = -1
        roles = np.full(N, Role.ALLOWED)
        roles[1:3] = rng.choice([Role.ALLOWED, Role.ALWAYS]), rng.choice(list(Role))
        weights, preference = rng.uniform(0.1, 3, N), -rng.uniform(0.1, 0.6, N)
        formulation = Formulation(build_space(form(similarity)), weights, roles)
        self.problem, self.costs = formulation.problem, formulation.compute_costs(preference)
        never, always = (set(np.flatnonzero(roles == role)) for role in (Role.NEVER, Role.ALWAYS))
        self.objectives = {
            frozenset(formulation.row_index[rows]): objective
            for rows in SETS
            if always <= set(rows) and not never & set(rows)
            if (objective := oracle.compute_net_similarity(similarity, preference, rows, weights))
            > -np.inf
        }

    def rank_feasible_sets(self, count):
        """The sets that serve every row, worst first."""
        sets = [subset for subset in self.objectives if count in (None, len(subset))]
        return [np.array(sorted(subset)) for subset in sorted(sets, key=self.objectives.get)]

    def is_best(self, exemplars, count):
        best = self.objectives[frozenset(self.rank_feasible_sets(count)[-1])]
        return self.objectives[frozenset(exemplars)] > best - 1e-5


@pytest.mark.parametrize("form", [Matrix, matrix_to_edges])
def test_optimality_proofs_are_sound_and_frequent(form):
    optimal_count = proved_count = 0
    for seed in range(10):
        instance = SmallProblem(seed, 0.3 * (seed % 2), form)
        for count in None, 3, 4, 6:
            for start in instance.rank_feasible_sets(count)[:40:8]:
                solution = find_local_optimum(
                    instance.problem, instance.costs, start, count, max_perturbations=1
                )
                is_best = instance.is_best(solution.exemplars, count)
                assert is_best or not solution.is_optimal
                optimal_count, proved_count = (
                    optimal_count + is_best,
                    proved_count + solution.is_optimal,
                )
    assert proved_count >= 0.5 * optimal_count >= 80


@pytest.mark.parametrize("count", [None, 25])
def test_truncated_search_proves_no_suboptimal_set(count):
    proved_count = suboptimal_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        space = build_space(Points(rng.random((200, 2)), "euclidean"))
        formulation = Formulation(space, rng.uniform(0.5, 2, 200), np.full(200, Role.ALLOWED))
        problem, costs = formulation.problem, formulation.compute_costs(-rng.uniform(0.3, 0.4, 200))
        runs = [
            find_local_optimum(problem, costs, np.array([perturbations]), count, perturbations)
            for perturbations in range(1, 20)
        ]
        minimum = min(run.excess_cost for run in runs)
        worse = [run for run in runs if run.excess_cost > minimum * (1 + 1e-6)]
        assert not any(run.is_optimal for run in worse)
        proved_count, suboptimal_count = (
            proved_count + sum(run.is_optimal for run in runs),
            suboptimal_count + len(worse),
        )
    assert proved_count >= 20
    assert suboptimal_count >= 2


def test_relaxation_beats_random_perturbation_at_equal_work(monkeypatch):
    points = Points(np.random.default_rng(0).random((1200, 2)), "euclidean")
    guided = run_fit(points, n_clusters=150, certify=True).scores
    monkeypatch.setattr(descent, "RELAXING_WORK_PER_ROW", np.inf)
    assert guided["net_similarity"] > run_fit(points, n_clusters=150).scores["net_similarity"]
    assert guided["optimality_gap"] < 5e-4


def test_a_proof_ends_the_search_whatever_the_effort():
    stages, items = [], Items(Points(generate_separated_blobs(0, 200, 5)[0]))
    cluster_items(items, Options(n_clusters=5, effort=100), lambda stage, *_: stages.append(stage))
    assert stages.count("local_search") == 1


def test_annealing_reaches_the_best_set_that_serves_every_row_from_the_worst():
    nontrivial_count = 0
    for seed in range(15):
        instance = SmallProblem(seed, 0.55, matrix_to_edges)
        min_size = min(map(len, instance.objectives))
        for count in min_size, min_size + 1:
            worst, *others = instance.rank_feasible_sets(count)
            excess_cost = find_local_optimum(
                instance.problem, instance.costs, worst, count
            ).excess_cost
            solution = run_annealing(
                convert_to_graph_problem(instance.problem),
                instance.costs,
                worst,
                excess_cost,
                [1e5] * 4,
                seed,
            )
            assert instance.is_best(solution, count)
            nontrivial_count += bool(others)
    assert nontrivial_count >= 20


@pytest.mark.parametrize("seed", range(4))
def test_minimum_cover_count_gets_optimal_sites(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.random((330, 2)), rng.pareto(1.2, 330) + 0.1
    distances = cdist(points, points[:30])
    is_near = distances <= 0.3
    weights[~is_near.any(axis=1)] = weights[:30] = 0
    count = oracle.find_min_cover_size(is_near[weights > 0])
    roles = np.where(np.arange(330) < 30, Role.ALLOWED, Role.NEVER)
    result = run_fit(
        Points(points, "euclidean"), weights, roles, n_clusters=count, max_distance=0.3
    )
    edge_distances = np.where(is_near, distances, np.inf)[weights > 0]
    minimum = oracle.solve_p_median(edge_distances, weights[weights > 0], count)
    assert -result.scores["net_similarity"] == pytest.approx(minimum, rel=1e-6)
