"""The solver table, the coreset and the refinement loop."""

import numpy as np
import pytest

from exemplar_core import Edges, Items, Matrix, Options, Points, Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.pipeline.preparation import prepare_job
from exemplar_core.solver.coreset import build_coreset, sample_coreset_rows
from exemplar_core.solver.refinement import Comparison, refine_in_rounds
from exemplar_core.variants.solver_selection import SolverKind, select_solver
from tests.core.samples import compute_similarities


def create_points(row_count, column_count=2):
    return Points(np.random.default_rng(0).random((row_count, column_count)))


def create_job(data, weights=None, roles=None, **options):
    return prepare_job(Items(data, weights, roles), Options(**options), Monitor())


@pytest.mark.parametrize(
    ("shape", "task", "options", "expected"),
    [
        ((50, 2), "constrained_ap", {"max_load": 10}, SolverKind.CONSTRAINTS),
        ((50, 2), "ap", {"max_load": 10}, SolverKind.ALL_PAIRS),
        ((50, 2), "ap", {"outlier_distance": 1.0}, SolverKind.OUTLIERS),
        ((50, 2), "subproblem", {"outlier_distance": 1.0}, SolverKind.ALL_PAIRS),
        ((50, 2), "minimax", {}, SolverKind.DENDROGRAM),
        ((50, 2), "minimax", {"textbook": True}, SolverKind.TEXTBOOK),
        ((2500, 2), "geodesic", {}, SolverKind.ALL_PAIRS),
        ((2501, 2), "geodesic", {}, SolverKind.SHORTEST_PATHS),
        ((20_001, 2), "ap", {}, SolverKind.MANY_POINTS),
        ((20_001, 2), "ap", {"textbook": True}, SolverKind.TEXTBOOK),
        ((20_001, 2), "search", {}, SolverKind.CORESET_SEARCH),
        ((7000, 2), "ap", {}, SolverKind.ALL_PAIRS),
        ((7000, 2), "ap", {"max_distance": 0.5}, SolverKind.MANY_POINTS),
        ((7000, 2), "ap", {"n_clusters": 100}, SolverKind.ALL_PAIRS),
        ((7000, 2), "ap", {"n_clusters": 10}, SolverKind.MANY_POINTS),
        ((7000, 64), "ap", {}, SolverKind.MANY_POINTS),
        ((5200, 384), "ap", {"n_clusters": 5}, SolverKind.COMPRESSED_COLUMNS),
    ],
    ids=str,
)
def test_select_solver_returns_the_expected_kind(shape, task, options, expected):
    assert select_solver(create_job(create_points(*shape), **options), task) is expected


@pytest.mark.parametrize(
    ("is_directed", "expected"), [(False, SolverKind.SHORTEST_PATHS), (True, SolverKind.ALL_PAIRS)]
)
def test_only_an_undirected_graph_gets_the_shortest_path_solver(is_directed, expected):
    rows = np.arange(3000)
    ring = Edges(rows, np.roll(rows, 1), -1.0 - rows % 7, len(rows), directed=is_directed)
    assert select_solver(create_job(ring), "geodesic") is expected


@pytest.mark.parametrize(("is_matrix", "is_exact"), [(False, False), (False, True), (True, True)])
def test_a_coreset_keeps_the_weights_and_the_forced_exemplars(is_matrix, is_exact):
    points, weights = create_points(600), np.random.default_rng(1).lognormal(size=600)
    roles = np.where(np.arange(600) < 5, Role.ALWAYS, Role.ALLOWED)
    data = Matrix(5 + compute_similarities(points.values)) if is_matrix else points
    problem = create_job(data, weights, roles).formulation.problem
    sampled_rows = sample_coreset_rows(problem, np.zeros(600), 100)
    rows, labels, reduced = build_coreset(problem, sampled_rows, is_exact=is_exact)
    assert 90 <= len(rows) <= 110
    assert reduced.is_forced.sum() == 5
    np.testing.assert_array_equal(labels[rows], np.arange(len(rows)))
    np.testing.assert_allclose(reduced.weights, np.bincount(labels, problem.weights))
    if is_exact:
        other_rows = np.setdiff1d(np.arange(600), rows)
        expected = problem.space.compute_similarities(other_rows, rows).argmax(axis=1)
        np.testing.assert_array_equal(labels[other_rows], expected)


class ScriptedGenerator:
    """Yields the given losses in turn. A lower loss is accepted, and any other is a stall."""

    def __init__(self, losses, resets_stalls):
        self.losses, self.resets_stalls = losses, resets_stalls

    def generate_candidate(self, best, round_index):
        return self.losses[round_index]

    def compare_candidate(self, candidate, best):
        is_better = candidate < best
        return Comparison(is_better, 0 if is_better else 1, is_better and self.resets_stalls)


@pytest.mark.parametrize(
    ("resets_stalls", "expected_loss", "expected_codes"),
    [(False, 8, []), (True, 7, ["round_limit"])],
)
def test_refinement_stops_at_the_stall_or_round_limit(resets_stalls, expected_loss, expected_codes):
    monitor, generator = Monitor(), ScriptedGenerator([11, 8, 9, 7, 12], resets_stalls)
    assert refine_in_rounds(generator, 10, 5, 2, monitor) == expected_loss
    assert [notice.code for notice in monitor.approximations] == expected_codes
