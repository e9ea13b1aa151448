"""Time and memory scaling of the default mode, and the cost of its approximations.

Jobs run in process. Memory is the peak that NumPy and Python allocated for the job. The loss is
relative to local search on all pairs, at a size just above the limit for that route.
"""

import tracemalloc
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.harness import format_duration, print_heading, print_row, time_call
from benchmarks.inputs import generate_graph
from exemplar_core import Edges, Points
from exemplar_core.variants import solver_selection
from exemplar_core.variants.registry import VARIANTS
from exemplar_core.warmup import warm_up
from tests.core.samples import generate_blobs, run_fit

_SMALL_ROWS, _LARGE_ROWS, _COMPARISON_ROWS = 20_000, 200_000, 21_000


def _generate_outliers(rng, n):
    points = rng.standard_normal((n, 2))
    points[: n // 100] = rng.uniform(-1000, 1000, (n // 100, 2))
    return points


def _generate_town(rng, n):
    """Return coordinates in a square of 20 km."""
    return Points(rng.random((n, 2)) * [0.18, 0.28] + [50, 8], "haversine")


def _build_edges(rng, source, target, n):
    return Edges(source, target, rng.random(len(source)), n)


def _generate_star(rng, n):
    return _build_edges(rng, np.zeros(n - 1, int), np.arange(1, n), n)


def _generate_chain(rng, n):
    return _build_edges(rng, np.arange(n - 1), np.arange(1, n), n)


def _generate_skewed_graph(rng, n):
    """Return a graph in which a few rows have most of the edges."""
    return _build_edges(
        rng, (n * rng.random(3 * n) ** 4).astype(int), rng.integers(n, size=3 * n), n
    )


def _generate_communities(n):
    return Edges(**generate_graph(n, 5 * n), n=n)


def _create_variant_workload(name):
    return lambda _, n: (generate_blobs(0, n, 3, 25, 30), {"variant": name})


_VARIANTS = {f"`{name}`, blobs x 3": _create_variant_workload(name) for name in VARIANTS}
# Each function maps a random generator and a row count to (data, options).
WORKLOADS = {
    "uniform x 2": lambda rng, n: (rng.random((n, 2)), {}),
    "blobs x 8": lambda _, n: (generate_blobs(0, n, 8, 30), {}),
    "blobs x 8, 100 clusters": lambda _, n: (generate_blobs(0, n, 8, 30), {"n_clusters": 100}),
    "a town, 12 clusters within 10 km": lambda rng, n: (
        _generate_town(rng, n), {"n_clusters": 12, "max_distance": 10},
    ),
    "the same within 1,000 km": lambda rng, n: (
        _generate_town(rng, n), {"n_clusters": 12, "max_distance": 1000},
    ),
    "a town, the fewest within 3 km": lambda rng, n: (_generate_town(rng, n), {"max_distance": 3}),
    "`lognormal(0, 2)` weights": lambda rng, n: (
        rng.random((n, 2)), {"weights": rng.lognormal(0, 2, n)},
    ),
    "`lognormal(0, 3)` values": lambda rng, n: (rng.lognormal(0, 3, (n, 2)), {}),
    "Cauchy points": lambda rng, n: (rng.standard_cauchy((n, 2)), {}),
    "the same, 20 clusters": lambda rng, n: (rng.standard_cauchy((n, 2)), {"n_clusters": 20}),
    "one cluster and 1% dust": lambda rng, n: (_generate_outliers(rng, n), {}),
    "the same, 30 clusters": lambda rng, n: (_generate_outliers(rng, n), {"n_clusters": 30}),
    "a star graph, n / 2 clusters": lambda rng, n: (_generate_star(rng, n), {"n_clusters": n // 2}),
    "a chain, n - 10 clusters": lambda rng, n: (_generate_chain(rng, n), {"n_clusters": n - 10}),
    "skewed degrees, the fewest": lambda rng, n: (_generate_skewed_graph(rng, n), {}),
    "communities, the fewest": lambda _, n: (_generate_communities(n), {}),
    "communities, a preference": lambda _, n: (_generate_communities(n), {"preference": -1.0}),
    "communities, n - 10 clusters": lambda _, n: (_generate_communities(n), {"n_clusters": n - 10}),
    "`n_clusters` 90% of the rows": lambda rng, n: (
        rng.random((n, 2)), {"n_clusters": n * 9 // 10},
    ),
    **_VARIANTS,
}  # fmt: skip


def _create_job(workload, n):
    data, options = workload(np.random.default_rng(0), n)
    return partial(run_fit, data, **options)


def _measure_job(job):
    """Return the seconds and peak bytes of `job`."""
    tracemalloc.start()
    with patch("exemplar_core.runtime.memory._buffer_cache", []):
        seconds = time_call(job)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def _format_extra_loss(job):
    approximate = job()
    if "shortlisted_candidates" not in dict(approximate.approximations):
        return ""
    with patch.object(solver_selection, "has_many_points", return_value=False):
        reference = job()
    if approximate.parameters.get("max_distance") and not approximate.parameters.get("n_clusters"):
        return f"{len(approximate.exemplars)} clusters, not {len(reference.exemplars)}"
    return f"{approximate.scores['net_similarity'] / reference.scores['net_similarity'] - 1:+.2%}"


def run_suite(_):
    warm_up()
    print_heading(
        "Work", f"{_SMALL_ROWS:,} rows", f"{_LARGE_ROWS:,} rows", "Time grew", "Memory grew", "Loss"
    )
    for title, workload in WORKLOADS.items():
        (small_seconds, small_bytes), (large_seconds, large_bytes) = (
            _measure_job(_create_job(workload, n)) for n in (_SMALL_ROWS, _LARGE_ROWS)
        )
        cells = (
            f"{format_duration(small_seconds)}, {small_bytes / 1e6:.0f} MB",
            f"{format_duration(large_seconds)}, {large_bytes / 1e6:.0f} MB",
        )
        loss = (
            ""
            if title in _VARIANTS
            else _format_extra_loss(_create_job(workload, _COMPARISON_ROWS))
        )
        print_row(
            title,
            *cells,
            f"{large_seconds / small_seconds:.1f}x",
            f"{large_bytes / small_bytes:.1f}x",
            loss,
        )
