"""The variants that use minimax (bottleneck) path similarity, which can follow curved clusters."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.formulation import expand_preferences, find_representatives
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.jobs.medoids import find_medoid
from exemplar_core.similarity.leaf_order import LeafOrder, build_leaf_order
from exemplar_core.similarity.matrix import MatrixSpace, allocate_square_matrix
from exemplar_core.similarity.path_assignment import assign_by_path
from exemplar_core.similarity.space import iterate_chunks
from exemplar_core.solver.dendrogram import Dendrogram
from exemplar_core.solver.strategy.base import SolverResult
from exemplar_core.variants.plain import solve_ap, solve_formulation
from exemplar_core.variants.solver_selection import SolverKind, select_solver

_UNREACHABLE_LOSS = 1e290
# Each relocation takes a pass over the rows. The limit is this many relocations, or this many row
# visits in total if that allows more.
_MOVE_LIMIT, _ROW_VISIT_LIMIT = 32, 5_000_000


def _build_job_leaf_order(job: Job) -> LeafOrder:
    job.monitor.report_progress("spanning_tree")
    return build_leaf_order(job.space)


def _set_prediction_rule(solution: Solution, leaf_order: LeafOrder, rule: str) -> Solution:
    solution.rule, solution.arrays = (
        rule,
        {"chain_order": leaf_order.order, "chain_steps": leaf_order.adjacent_similarities},
    )
    return solution


def _compute_two_best_losses(
    leaf_order: LeafOrder, exemplars: Ints, self_similarity: float
) -> tuple[Ints, Floats, Floats]:
    """Return, in leaf order, each row's best exemplar, its loss with it, and its loss without
    it."""
    positions, best = (
        leaf_order.positions[exemplars],
        leaf_order.compute_best_path_similarities(exemplars, self_similarity)[leaf_order.order],
    )
    ranked = np.argsort(positions)
    first = leaf_order.find_intervals(np.arange(len(best)), best)[0]
    nearest = np.minimum(np.searchsorted(positions[ranked], first), len(exemplars) - 1)
    # A row's path to any other exemplar is no better than that of its own exemplar.
    gaps = np.minimum.reduceat(
        leaf_order.adjacent_similarities[: positions.max() + 1], positions[ranked[:-1]] + 1
    )
    to_next = np.maximum(np.append(gaps, -np.inf), np.append(-np.inf, gaps))
    losses = np.minimum(
        self_similarity - np.array([best, np.minimum(best, to_next[nearest])]), _UNREACHABLE_LOSS
    )
    return ranked[nearest], losses[0], losses[1]


def _relocate_exemplars(job: Job, leaf_order: LeafOrder, exemplars: Ints) -> Ints:
    """Move a redundant exemplar to a large segment of the leaf order that a gap separates from all
    exemplars, if that recovers most of the segment's loss.

    Direct similarity can put two exemplars in one arm of a spiral and none in another, which no
    assignment can correct.
    """
    self_similarity, order = job.space.self_similarity, leaf_order.order
    weights, is_candidate = job.weights[order], job.roles[order] != Role.NEVER
    for _ in range(max(_MOVE_LIMIT, _ROW_VISIT_LIMIT // len(order)) if len(exemplars) > 1 else 0):
        job.monitor.report_progress("assignment")
        nearest, losses, second_losses = _compute_two_best_losses(
            leaf_order, exemplars, self_similarity
        )
        segment = np.cumsum(np.diff(losses, prepend=-1) != 0)
        is_large = np.bincount(segment, weights) >= weights.sum() / (4 * len(exemplars))
        segment_losses = np.bincount(segment, weights * losses) * is_large
        rows = order[(segment == segment_losses.argmax()) & is_candidate]
        if not len(rows) or not segment_losses.any():
            break
        added = find_medoid(job, rows)
        added_losses = (
            self_similarity
            - leaf_order.compute_path_similarities(np.array([added]), self_similarity)[0, order]
        )
        with_old, without_old = (
            np.minimum(losses, added_losses),
            np.minimum(second_losses, added_losses),
        )
        removal_losses = np.bincount(nearest, weights * (without_old - with_old), len(exemplars))
        removal_losses = np.where(job.roles[exemplars] == Role.ALWAYS, np.inf, removal_losses)
        if (
            not (weights * (losses - with_old)).sum() - removal_losses.min()
            > 0.75 * segment_losses.max()
        ):
            break
        exemplars = np.sort(np.append(np.delete(exemplars, removal_losses.argmin()), added))
    return exemplars


def solve_path(job: Job) -> Solution:
    """APC-PS: plain exemplars, and each row joins the one with the best path to it."""
    solution, leaf_order = solve_ap(job), _build_job_leaf_order(job)
    if job.options.n_clusters and not job.options.textbook:
        solution.exemplars = _relocate_exemplars(job, leaf_order, solution.exemplars)
    job.monitor.report_progress("assignment")
    labels, _ = solution.assignment = assign_by_path(
        job.space, leaf_order, solution.exemplars, True
    )
    if solution.formulation:
        # Of two identical exemplars, a third copy joins the one that it was merged with.
        duplicates = np.flatnonzero(solution.formulation.row_index >= 0)
        labels[duplicates] = labels[
            solution.formulation.rows[solution.formulation.row_index[duplicates]]
        ]
        solution.assignment.assign_exemplars(solution.exemplars, job.space.self_similarity)
    return _set_prediction_rule(solution, leaf_order, "path")


def _solve_by_messages(job: Job, leaf_order: LeafOrder) -> Solution:
    rows, inverse = job.space.find_unique_rows()
    self_similarity = job.space.self_similarity
    matrix, unit = allocate_square_matrix(
        len(rows),
        "its path similarities",
        np.append(leaf_order.adjacent_similarities, self_similarity),
    )
    scaled = leaf_order._replace(adjacent_similarities=leaf_order.adjacent_similarities / unit)
    for chunk in iterate_chunks(len(rows), job.space.n):
        matrix[chunk] = scaled.compute_path_similarities(rows[chunk], self_similarity / unit)[
            :, rows
        ]
    solution = solve_formulation(
        job, job.create_formulation(MatrixSpace(matrix, unit=unit).take_with_repeats(inverse))
    )
    job.monitor.report_progress("assignment")
    solution.assignment = assign_by_path(job.space, leaf_order, solution.exemplars, False)
    return solution


def merge_duplicate_roles(job: Job, first_identical: Ints, self_similarity: float) -> Ints:
    """Return the job's roles, with `never` for all but the representative of identical rows."""
    preference = 0.0 if job.options.preference is None else job.options.preference
    scores = preference - job.weights * self_similarity
    representative = find_representatives(first_identical, job.roles, scores)
    return np.where(representative == np.arange(job.space.n), job.roles, Role.NEVER)


def _solve_on_dendrogram(job: Job, leaf_order: LeafOrder) -> Solution:
    options, space, first = job.options, job.space, job.space.find_first_identical()
    tree, preference = (
        Dendrogram(leaf_order, job.weights, space.self_similarity),
        options.preference,
    )
    if preference is None and not options.n_clusters:
        job.monitor.report_progress("preference")
        duplicate_counts, quantile = np.bincount(first), options.preference_quantile
        identical = int((duplicate_counts * (duplicate_counts - 1)).sum())
        similarity = tree.compute_quantile(0.5 if quantile is None else quantile, identical)
        preference = (float(job.weights.mean()) or 1.0) * similarity
    preferences = expand_preferences(preference, job.weights, job.roles)

    def solve_with_roles(roles: Ints) -> Solution:
        job.monitor.report_progress("assignment")
        exemplars = tree.select_exemplars(roles, preferences, options.n_clusters)
        assignment = assign_by_path(space, leaf_order, exemplars, False)
        return Solution(
            exemplars, assignment, preference, SolverResult(exemplars, True, 0), None, preference
        )

    solution = solve_with_roles(merge_duplicate_roles(job, first, space.self_similarity))
    if options.certify:  # The bound also holds for sets that separate identical rows.
        solution.optimum = max(
            result.compute_net_similarity(job) for result in (solution, solve_with_roles(job.roles))
        )
    return solution


def solve_minimax(job: Job) -> Solution:
    """pAPC (Walter et al.): messages pass on path similarities. The default mode needs none, as
    the spanning tree gives the optimal exemplars directly."""
    leaf_order = _build_job_leaf_order(job)
    is_exact = select_solver(job, "minimax") is SolverKind.DENDROGRAM
    solution = (_solve_on_dendrogram if is_exact else _solve_by_messages)(job, leaf_order)
    return _set_prediction_rule(solution, leaf_order, "minimax")
