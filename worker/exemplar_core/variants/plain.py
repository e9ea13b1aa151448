"""Plain Affinity Propagation, and the variants that differ from it in one stage."""

from collections.abc import Iterator
from contextlib import contextmanager

from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.formulation import Formulation, Preference
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.solver.messages.partition_start import Partitions, count_partitions
from exemplar_core.variants.compressed import compress_job, refine_on_all_columns
from exemplar_core.variants.outliers import solve_with_outliers
from exemplar_core.variants.rescaling import refine_rescaled
from exemplar_core.variants.sampled import solve_on_samples
from exemplar_core.variants.solver_selection import SolverKind, create_solver, select_solver

GOLDEN_RATIO = (5**0.5 - 1) / 2


def _is_set_cover(job: Job, formulation: Formulation) -> bool:
    """Return whether the count is minimized: under a threshold, or if most pairs are forbidden."""
    options, space = job.options, formulation.problem.space
    if options.n_clusters or options.has_preference:
        return False
    if options.similarity_threshold is not None:
        return True
    is_given = formulation.space is job.space
    return is_given and isinstance(space, GraphSpace | MatrixSpace) and space.density < 0.5


def resolve_preference(job: Job, formulation: Formulation) -> Preference:
    """Return `preference`, or else the similarity at `preference_quantile` (default 0.5)."""
    if job.options.preference is not None:
        return job.options.preference
    quantile = job.options.preference_quantile
    return formulation.compute_quantile(0.5 if quantile is None else quantile)


@contextmanager
def _add_threshold_hint(job: Job) -> Iterator[None]:
    """Add the threshold's field name to solver errors, as the solver sees only permitted pairs."""
    options = job.options
    try:
        yield
    except ClusteringError as error:
        is_too_few = (options.n_clusters or 0) < (job.roles == Role.ALWAYS).sum()
        if options.textbook or options.similarity_threshold is None or is_too_few:
            raise
        name = "min_similarity" if options.max_distance is None else "max_distance"
        message = (
            t"{error.message} Alternatively, loosen {name:field}, or allow unassigned rows with "
            t"{'objective', 'coverage':field}."
        )
        raise ClusteringError(error.code, message) from None


def solve_formulation(
    job: Job, formulation: Formulation, preference: Preference | None = None, parts: int = 0
) -> Solution:
    """Solve at `preference`, or as the options specify. `parts` > 0 gives a partitioned start."""
    count = job.options.n_clusters
    is_set_cover = preference is None and _is_set_cover(job, formulation)
    if preference is None and not count and not is_set_cover:
        job.monitor.report_progress("preference")
        preference = resolve_preference(job, formulation)
    elif preference is None:
        preference = job.options.preference  # with a count, the candidates' opening costs
    if preference is not None:
        job.monitor.report_progress("message_passing", 0)
        formulation = formulation.rescale_for(preference)
    solver = create_solver(job, formulation)
    if parts:
        solver.partitions = Partitions(formulation.rows, parts, job.solver_parameters.damping)
    if count:
        solver.check_count(count)
        with _add_threshold_hint(job):
            result = solver.solve_k_medoids(count)
    else:
        result = (
            solver.solve_set_cover()
            if is_set_cover
            else solver.solve_facility_location(formulation.compute_costs(preference))
        )
    solution = refine_rescaled(job, Solution.from_result(job, formulation, result, preference))
    solution.is_set_cover = is_set_cover
    return solution


def solve_ap(job: Job) -> Solution:
    """Frey and Dueck (2007)."""
    match select_solver(job, "ap"):
        case SolverKind.SAMPLED_ROWS:
            with _add_threshold_hint(job):
                return solve_on_samples(job, solve_ap)
        case SolverKind.OUTLIERS:
            preference = job.options.preference
            if preference is None and not job.options.n_clusters:
                preference = resolve_preference(job, job.formulation)
            return solve_with_outliers(job, preference)
        case SolverKind.COMPRESSED_COLUMNS:
            return refine_on_all_columns(job, solve_ap(compress_job(job)))
        case _:
            return solve_formulation(job, job.formulation)


def solve_partition(job: Job) -> Solution:
    """PAP (Xia et al. 2008): availabilities start from one update within each diagonal block."""
    parts = count_partitions(job.formulation.problem.n, job.options.n_partitions)
    solution = solve_formulation(job, job.formulation, parts=parts)
    solution.parameters["n_partitions"] = parts
    return solution


def compute_golden_preference(formulation: Formulation) -> float:
    highest = formulation.mean_weight * formulation.space.self_similarity
    return highest + GOLDEN_RATIO * (formulation.compute_quantile(0, with_diagonal=True) - highest)


def solve_golden_section(job: Job) -> Solution:
    """GS-AP: the preference cuts the range of the similarities in the golden ratio."""
    if job.options.n_clusters:
        return solve_ap(job)
    job.monitor.report_progress("preference")
    return solve_formulation(job, job.formulation, compute_golden_preference(job.formulation))
