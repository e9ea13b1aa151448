"""Compiling or loading every kernel, so that no job waits for one."""

import numpy as np

from exemplar_core.fit import cluster_items
from exemplar_core.interface.inputs import Edges, Items, Matrix, Points, Series, Strings
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.pipeline.preparation import prepare_job
from exemplar_core.similarity.geodesic import build_undirected_graph
from exemplar_core.similarity.graph import order_by_community
from exemplar_core.similarity.quantile import MAX_LISTED_ROWS
from exemplar_core.solver.local_search.annealing import run_annealing
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.local_search.incidence import Incidence
from exemplar_core.solver.local_search.sweeps import find_cover_by_sweeps
from exemplar_core.solver.outlier_facility import convert_to_graph_problem
from exemplar_core.solver.shortest_paths.problem import GraphProblem
from exemplar_core.solver.shortest_paths.refinement import refine_on_graph
from exemplar_core.solver.strategy.base import SolverParameters
from exemplar_core.solver.strategy.candidate_rounds import refine_on_candidate_lists
from exemplar_core.variants.solver_selection import create_solver


def compile_slowest_kernel() -> None:
    """Compile the local search, which nearly every job needs, and few other kernels."""
    nodes = np.arange(20)
    job = prepare_job(Items(Edges(nodes, (nodes + 1) % 20, np.ones(20), 20)), Options(), Monitor())
    problem = job.formulation.problem
    find_local_optimum(problem, np.ones(problem.n), nodes[:2])


def warm_up() -> None:
    """Run small jobs that together call every kernel, in every precision."""
    points = np.random.default_rng(0).random((MAX_LISTED_ROWS + 1, 2))
    subset, nodes = points[:20], np.arange(20)
    distances = np.abs(subset[:, :1] - subset[:, 0])
    # The most common jobs come first, as jobs may run while this compiles.
    for data, options in [
        (Points(points), Options()),
        (Points(subset), Options(variant="auto")),
        (Points(points), Options(textbook=True, max_iter=5)),
        (Edges(nodes, (nodes + 1) % 20, subset[:, 0], 20), Options(textbook=True, max_iter=5)),
        (Points(subset), Options(variant="path", certify=True)),
        (Points(subset), Options(max_distance=0.2)),
        (Points(subset, "cosine"), Options(max_distance=1e-6)),
        (Matrix(distances, is_distance=True), Options(variant="minimax")),
        (Points(subset), Options(variant="geodesic")),
        (Points(subset.astype(np.float32)), Options()),
        (Strings(["a", "b", "ccc"]), Options(max_distance=1)),
        (Strings(["ab", "abc", "d"], "ngram"), Options(variant="auto")),
        (Series(subset), Options()),
        (Matrix(distances, is_distance=True), Options()),
        (Matrix(distances.astype(np.float32), is_distance=True), Options()),
        (Edges(nodes, (nodes + 1) % 20, subset[:, 0], 20), Options(variant="path")),
    ]:
        cluster_items(Items(data), options)  # type: ignore[arg-type]
    ring = build_undirected_graph(20, nodes, (nodes + 1) % 20, subset[:, 0])
    sites = GraphProblem.from_graph(ring, np.ones(20), np.zeros(20, np.int64), np.zeros(20))
    refine_on_graph(
        sites, sites.required, 2, True, SolverParameters.from_options(Options()), Monitor()
    )
    cluster_items(Items(Points(points)), Options(variant="landmark", n_landmarks=20, rounds=1))
    job = prepare_job(Items(Points(subset)), Options(), Monitor())
    problem, costs = job.formulation.problem, job.formulation.compute_costs(None)
    refine_on_candidate_lists(create_solver(job, job.formulation), costs, nodes[:2], 2)
    cluster_items(Items(Edges(nodes, (nodes + 1) % 20, subset[:, 0], 20)), Options(variant="auto"))
    cluster_items(Items(Points(subset), roles=np.arange(20) % 2), Options())
    run_annealing(convert_to_graph_problem(problem), costs, nodes[:2], 1.0, [1.0], 0)
    # Only large graphs reach these two.
    loops = Incidence(*(np.arange(2), np.zeros(1, np.int32)) * 2)
    order_by_community(loops.row_starts, loops.columns)
    find_cover_by_sweeps(loops)


if __name__ == "__main__":
    warm_up()
