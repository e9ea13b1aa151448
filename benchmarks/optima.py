"""The default mode against proven optima, and what each part of its search adds.

Jobs run in this process, so the times are the core's alone. The p-median instances are TSPLIB's
(Reinelt) and OR-Library's (Beasley), and are read from `../shared/data/location`.
"""

from contextlib import ExitStack
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from benchmarks.harness import format_duration, print_heading, print_row, time_call
from benchmarks.real_inputs import MissingSourceError, places, skip_if_missing
from exemplar_core import Candidates, Items, Matrix, Options, Points
from exemplar_core.fit import cluster_items
from exemplar_core.solver import tuning
from exemplar_core.solver.local_search import descent
from exemplar_core.solver.strategy.all_pairs import AllPairsSolver
from exemplar_core.solver.strategy.base import SolverResult
from exemplar_core.warmup import warm_up
from tests.core import oracle
from tests.support.shared import SHARED

_INSTANCE_DIRECTORY = SHARED / "data" / "location"
_CITY_COUNT, _SITE_COUNT, _MAX_DISTANCE_KM, _EARTH_RADIUS = 3000, 150, 500, 6371.0088
# South, north, west and east.
_REGIONS = {"Europe": (35, 60, -10, 30), "China": (20, 45, 100, 125)}


def _load_table(name, **options):
    return np.loadtxt(_INSTANCE_DIRECTORY / name, delimiter=",", skiprows=1, **options)


@cache
def _load_distances(name):
    """Return shortest path lengths for OR-Library, or floored Euclidean distances for TSPLIB."""
    if not name.startswith("pmed"):
        points = _load_table(f"{name}.csv")
        return np.floor(cdist(points, points))
    sources, targets, lengths = _load_table(f"{name}.csv.gz", dtype=int).T
    n = max(sources.max(), targets.max()) + 1
    return shortest_path(sparse.csr_array((lengths, (sources, targets)), (n, n)), directed=False)


def _load_libraries():
    """Return each library's uncapacitated instances as (name, cluster count, optimum)."""
    if not (_INSTANCE_DIRECTORY / "optima.csv").exists():
        raise MissingSourceError(
            f"the instances and their optima.csv are not in {_INSTANCE_DIRECTORY}."
        )
    libraries = {"TSPLIB": [], "OR-Library": []}
    for name, count, capacity, optimum in _load_table("optima.csv", dtype=str):
        if not capacity:
            library = "OR-Library" if name.startswith("pmed") else "TSPLIB"
            libraries[library].append((name, int(count), float(optimum)))
    return libraries


def _summarize_instances(instances, **options):
    """Return the mean gap, the fraction solved optimally, and the mean time."""
    gaps, times = [], []
    for name, count, optimum in instances:
        items = Items(Matrix(_load_distances(name), is_distance=True))
        seconds, result = time_call(
            partial(cluster_items, items, Options(n_clusters=count, **options))
        )
        gaps.append(_load_distances(name)[:, result.exemplars].min(axis=1).sum() / optimum - 1)
        times.append(seconds)
    return (
        f"{np.mean(gaps):.3%}",
        f"{np.mean(np.equal(gaps, 0)):.0%}",
        format_duration(np.mean(times)),
    )


def _solve_from_random_rows(solver, _price, count, effort):
    start = np.random.default_rng(0).choice(solver.problem.n, count, replace=False)
    return SolverResult(solver.refine_solution(solver.base_costs, start, count, effort), True, 0)


def _benchmark_p_median():
    libraries = _load_libraries()
    random_start = patch.object(
        AllPairsSolver, "_solve_complete_k_medoids", _solve_from_random_rows
    )
    no_bound = patch.object(descent, "RELAXING_WORK_PER_ROW", np.inf)
    no_perturbations = patch.object(tuning, "PERTURBATIONS", 0)
    figures = "mean gap", "optimal", "time"
    print_heading("Search", *(f"{name}, {figure}" for name in libraries for figure in figures))
    for title, patches, options in [
        ("Random start, one descent", [random_start, no_perturbations], {}),
        ("Messages, one descent", [no_perturbations], {}),
        ("Random start, kicks", [random_start, no_bound], {}),
        ("Messages, kicks", [no_bound], {}),
        ("Random start, kicks and the bound", [random_start], {}),
        ("**The default:** messages, kicks and the bound", [], {}),
        ("`effort: 30`", [], {"effort": 30}),
    ]:
        with ExitStack() as stack:
            for active_patch in patches:
                stack.enter_context(active_patch)
            print_row(
                title,
                *(
                    cell
                    for instances in libraries.values()
                    for cell in _summarize_instances(instances, **options)
                ),
            )


def _benchmark_set_cover():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 60, 3000)
    helix = np.column_stack([np.cos(angle), np.sin(angle), angle / 5])
    print_heading("Fewest clusters", "Exemplar", "Time", "`milp`", "Time")
    for title, points, max_distance in [
        ("A line", rng.random((3000, 1)), 0.002),
        ("A long strip", rng.random((3000, 2)) * [300, 1], 0.8),
        ("A noisy helix", helix + rng.normal(0, 0.05, helix.shape), 0.2),
        ("Uniform", rng.random((500, 2)), 0.08),
        ("Uniform", rng.random((1000, 2)), 0.05),
        ("Uniform", rng.random((3000, 2)), 0.02),
    ]:
        items, options = Items(Points(points, "euclidean")), Options(max_distance=max_distance)
        exemplar_seconds, result = time_call(partial(cluster_items, items, options))
        milp_seconds, min_count = time_call(
            partial(oracle.find_min_cover_size, cdist(points, points) <= max_distance)
        )
        counts = (
            len(result.exemplars),
            format_duration(exemplar_seconds),
            min_count or "not proved",
            format_duration(milp_seconds),
        )
        print_row(f"{title}, {len(points):,} rows", *counts)


def _benchmark_sites():
    """Choose among random sites for a region's largest cities, dropping cities with no site in
    range. The closer the count is to the minimum cover, the harder the problem.
    """
    all_cities = places()
    all_cities = all_cities[np.argsort(-all_cities[:, 2], kind="stable")]
    title = f"{_SITE_COUNT} sites, {_CITY_COUNT:,} cities, within {_MAX_DISTANCE_KM} km"
    print_heading(title, "Fewest possible", "Above `milp`", "Time", "`milp`'s time")
    for name, (south, north, west, east) in _REGIONS.items():
        is_inside = (all_cities[:, :2] > (south, west)) & (all_cities[:, :2] < (north, east))
        cities = all_cities[is_inside.all(axis=1)][:_CITY_COUNT]
        sites = np.random.default_rng(0).choice(cities[:, :2], _SITE_COUNT, replace=False)
        distances = _EARTH_RADIUS * haversine_distances(*map(np.radians, (cities[:, :2], sites)))
        distances[distances > _MAX_DISTANCE_KM] = np.inf
        is_served = np.isfinite(distances).any(axis=1)
        cities, distances = cities[is_served], distances[is_served]
        points, weights = Points(cities[:, :2], "haversine"), cities[:, 2]
        items = Items(points, weights, candidates=Candidates(_SITE_COUNT, sites))
        min_count = oracle.find_min_cover_size(np.unique(np.isfinite(distances), axis=0))
        for count in max(min_count, 20), min_count + 1:
            options = Options(n_clusters=count, max_distance=_MAX_DISTANCE_KM)
            exemplar_seconds, result = time_call(partial(cluster_items, items, options))
            milp_seconds, optimum = time_call(
                partial(oracle.solve_p_median, distances, weights, count)
            )
            excess = weights @ distances[:, result.exemplars].min(axis=1) / optimum - 1
            print_row(
                f"{count} in {name}",
                min_count,
                f"{excess:z.3%}",
                format_duration(exemplar_seconds),
                format_duration(milp_seconds),
            )


def run_suite(_):
    warm_up()
    with skip_if_missing("the p-median libraries"):
        _benchmark_p_median()
    _benchmark_set_cover()
    with skip_if_missing("sites for cities"):
        _benchmark_sites()
