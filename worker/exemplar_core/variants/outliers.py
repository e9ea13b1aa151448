"""Affinity Propagation with unassigned rows: at a penalty, or for maximum coverage."""

from dataclasses import replace

from exemplar_core.jobs.formulation import Preference
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.variants.solver_selection import create_solver

# Beyond this ratio of weights, the penalty for coverage hides similarities from float32 kernels.
_MAX_WEIGHT_RATIO = 1e6


def _solve_at_penalty(job: Job, preference: Preference | None) -> Solution:
    formulation, count = job.create_formulation(job.reachable), job.options.n_clusters
    if job.outlier_similarity and not formulation.problem.max_loss:
        # Each row's edges are all equal, so only the penalty can set a scale.
        formulation = formulation.with_unit(abs(job.outlier_similarity) * formulation.mean_weight)
    if preference is not None:
        formulation = formulation.rescale_for(preference)
    solver = create_solver(job, formulation)
    run = solver.solve(formulation.compute_costs(preference), count)
    job.monitor.report_progress("assignment", run.iterations, len(run.exemplars))
    exemplars, assignment = formulation.assign_rows(run.exemplars)
    return Solution(exemplars, assignment, preference, run, formulation, preference)


def solve_with_outliers(job: Job, preference: Preference | None) -> Solution:
    """Solve `job`, whose rows may stay unassigned at the similarity `job.outlier_similarity`.

    For coverage with a wide range of weights, a second solve at a lower penalty breaks ties in
    covered weight by similarity.
    """
    solution, weights = _solve_at_penalty(job, preference), job.weights[job.weights > 0]
    if job.options.objective != "coverage" or not len(weights):
        return solution
    if (fraction := _MAX_WEIGHT_RATIO * float(weights.min() / weights.max())) >= 1:
        return solution
    assert job.outlier_similarity is not None
    threshold = min(job.options.similarity_threshold or 0.0, 0.0)
    similarity = threshold + fraction * (job.outlier_similarity - threshold)
    alternative = _solve_at_penalty(replace(job, outlier_similarity=similarity), preference)
    return min(
        solution,
        alternative,
        key=lambda result: (
            result.compute_unassigned_weight(job),
            -result.compute_net_similarity(job),
        ),
    )
