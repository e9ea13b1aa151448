"""Each variant by its name in the contract."""

from collections.abc import Callable
from functools import partial

from exemplar_core.constraints.enforcement import solve_with_constraints
from exemplar_core.interface.options import Variant
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.variants import geodesic, landmark, paths, plain
from exemplar_core.variants.auto import solve_auto
from exemplar_core.variants.searches.adaptive import solve_adaptive
from exemplar_core.variants.searches.base import Search
from exemplar_core.variants.searches.coreset import search_on_coreset
from exemplar_core.variants.searches.default import DefaultSearch
from exemplar_core.variants.searches.genetic import solve_genetic, solve_gs_ga
from exemplar_core.variants.searches.textbook import TextbookSearch
from exemplar_core.variants.solver_selection import SolverKind, select_solver


def _create_search_variant(method: Callable[[Search], Solution]) -> Callable[[Job], Solution]:
    def solve_variant(job: Job) -> Solution:
        match select_solver(job, "search"):
            case SolverKind.TEXTBOOK:
                return method(TextbookSearch(job))
            case SolverKind.CORESET_SEARCH:
                return search_on_coreset(job, method)
            case _:
                return method(DefaultSearch(job))

    return solve_variant


def _solve_constrained_ap(job: Job) -> Solution:
    if select_solver(job, "constrained_ap") is SolverKind.CONSTRAINTS:
        return solve_with_constraints(plain.solve_ap, job)
    return plain.solve_ap(job)


VARIANTS: dict[Variant, Callable[[Job], Solution]] = {
    "ap": _solve_constrained_ap,
    "auto": partial(solve_auto, search=_create_search_variant(solve_adaptive)),
    "path": paths.solve_path,
    "minimax": paths.solve_minimax,
    "geodesic": geodesic.solve_geodesic,
    "adaptive": _create_search_variant(solve_adaptive),
    "partition": plain.solve_partition,
    "partition_adaptive": _create_search_variant(partial(solve_adaptive, is_partitioned=True)),
    "golden_section": plain.solve_golden_section,
    "genetic": _create_search_variant(solve_genetic),
    "gs_ga": _create_search_variant(solve_gs_ga),
    "landmark": landmark.solve_landmark,
}
