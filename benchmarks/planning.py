"""Load and pair constraints: quality and time over HTTP, compared with HiGHS on the full model and
with k-means-constrained. The OR-Library instances need the data sets in ../shared/data.
"""

import csv
import math
import multiprocessing
import subprocess
import sys
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import haversine_distances

from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    run_inline_job,
    time_call,
)
from benchmarks.real_inputs import MissingSourceError, import_optional, places, skip_if_missing
from exemplar_core import Candidates, ClusteringError, Items, Matrix, Options
from exemplar_core.fit import cluster_items
from tests.core.constrained_cases import Case, check_solution, generate_case, solve_optimum
from tests.support.shared import SHARED

# HiGHS's timeout is this multiple of Exemplar's time, with a minimum, to keep the suite short.
_TIMEOUT_FACTOR, _MIN_TIMEOUT_SECONDS = 2, 5
# Seconds allowed for building the largest model and passing it to HiGHS.
_BUILD_SECONDS = 12
_MIXED_JOBS, _EARTH_RADIUS = 60, 6371.0088
_K_MEANS = """
import io, sys, time, numpy
from k_means_constrained import KMeansConstrained
points = numpy.load(io.BytesIO(sys.stdin.buffer.read()))
size, started = len(points) // 20, time.perf_counter()
model = KMeansConstrained(20, size, size, n_init=int(sys.argv[1]), random_state=0).fit(points)
seconds = time.perf_counter() - started
snapped = points[[((points - centre) ** 2).sum(1).argmin() for centre in model.cluster_centers_]]
print(seconds, ((points - snapped[model.labels_]) ** 2).sum())
"""
_K_MEANS_STARTS = 2


def _time_optimum(case, timeout_seconds):
    seconds = []
    return solve_optimum(case, timeout_seconds, seconds), sum(seconds)


def _solve_full_model(case, exemplar_seconds):
    """Return HiGHS's formatted time, and the optimum if it proved one.

    It runs in a subprocess, because it checks its time limit too rarely on a large model.
    """
    timeout_seconds = max(math.ceil(_TIMEOUT_FACTOR * exemplar_seconds), _MIN_TIMEOUT_SECONDS)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            best, seconds = pool.apply_async(_time_optimum, (case, timeout_seconds)).get(
                timeout_seconds + _BUILD_SECONDS
            )
        except TimeoutError, multiprocessing.TimeoutError:
            return f"over {timeout_seconds} s", None
    return format_duration(seconds), best


def _build_case(items, options, distances):
    n, m = distances.shape
    weights = np.ones(n) if items.weights is None else items.weights
    demands = weights if items.demands is None else items.demands
    capacities, zeros = np.full(m, options.max_load or np.inf), np.zeros(m)
    return Case(items, options, distances, weights, demands, zeros, capacities, zeros)


def _benchmark_or_library(client):
    directory, gaps = SHARED / "data/location", []
    if not directory.is_dir():
        raise MissingSourceError("../shared/data/location is missing.")
    print_heading("OR-Library", "Rows", "Optimum", "Exemplar", "Time", "HiGHS on the whole model")
    for instance in csv.DictReader((directory / "optima.csv").read_text().splitlines()):
        if not instance["capacity"]:
            continue
        table = np.loadtxt(directory / f"{instance['name']}.csv", delimiter=",", skiprows=1)
        distances, demands = np.floor(cdist(table[:, :2], table[:, :2])), table[:, 2]
        constraints = {
            "n_clusters": int(instance["n_clusters"]),
            "max_load": float(instance["capacity"]),
        }
        items = {"distance": distances, "demands": demands}
        seconds, result = time_call(partial(run_inline_job, client, items, **constraints))
        case = _build_case(
            Items(Matrix(distances, True), demands=demands), Options(**constraints), distances
        )
        loss, peer = -result["scores"]["net_similarity"], _solve_full_model(case, seconds)[0]
        gaps.append(loss / float(instance["optimum"]) - 1)
        print_row(
            instance["name"],
            len(table),
            instance["optimum"],
            f"{loss:.0f}",
            format_duration(seconds),
            peer,
        )
    print(f"\nOptimal: {np.mean(np.equal(gaps, 0)):.0%}. Mean gap: {np.mean(gaps):.3%}.")


def _run_k_means_constrained(points):
    """Return its self-reported seconds and loss. It pins OR-Tools, so it runs isolated."""
    command = [import_optional("uv").find_uv_bin(), "run", "--quiet", "--no-project", "--isolated"]
    command += ["--python", sys.executable, "--with", "k-means-constrained==0.9.1"]
    command += ["python", "-c", _K_MEANS, str(_K_MEANS_STARTS)]
    completed = subprocess.run(command, input=encode_npy(points), capture_output=True)
    if completed.returncode:
        raise MissingSourceError(
            f"k-means-constrained did not run: {completed.stderr.decode()[-300:]}"
        )
    return map(float, completed.stdout.split()[-2:])


def _benchmark_equal_clusters(client):
    peer = f"k-means-constrained, {_K_MEANS_STARTS} of its usual 10 starts"
    print_heading("20 equal clusters", "Time", "Loss", peer, "Its centres snapped to rows", "Speed")
    for name, points in [
        ("20,000 in a square", np.random.default_rng(0).random((20_000, 2))),
        ("20,000 in 13 blobs", make_blobs(20_000, centers=13, random_state=0)[0]),
        ("200,000 in 13 blobs", make_blobs(200_000, centers=13, random_state=0)[0]),
    ]:
        size = len(points) // 20
        constraints = {"n_clusters": 20, "min_load": size, "max_load": size}
        seconds, result = time_call(
            partial(run_file_job, client, encode_npy(points), **constraints)
        )
        assert {entry["size"] for entry in result["clusters"]} == {size}
        cells = ["not run", "", ""]
        if len(points) <= 20_000:
            peer_seconds, loss = _run_k_means_constrained(points)
            cells = [
                format_duration(peer_seconds),
                f"{loss:,.6g}",
                f"{peer_seconds / seconds:.1f}x",
            ]
        print_row(
            name, format_duration(seconds), f"{-result['scores']['net_similarity']:,.6g}", *cells
        )


def load_cities_and_sites():
    """Return the 3,000 largest European cities, their populations, and 150 of them as sites."""
    latitude, longitude, _ = (table := places()).T
    table = table[(latitude > 35) & (latitude < 62) & (longitude > -11) & (longitude < 32)]
    cities = table[np.argsort(-table[:, 2], kind="stable")[:3000]]
    return cities[:, :2], cities[:, 2], np.random.default_rng(0).choice(cities[:, :2], 150, False)


def _benchmark_depots(client):
    cities, populations, sites = load_cities_and_sites()
    distances = _EARTH_RADIUS * haversine_distances(np.radians(cities), np.radians(sites))
    items = {"points": cities, "metric": "haversine", "weights": populations}
    items["candidates"] = {"points": sites}
    mean_load, coverage = populations.sum() / 20, {"objective": "coverage", "max_distance": 300}
    print_heading(
        "20 of 150 sites for 3,000 cities",
        "Time",
        "Covered",
        "Mean km",
        "Proved gap",
        "HiGHS",
        "Its optimum",
    )
    for name, constraints in [
        ("Capacity 1.2 times an even share", {"max_load": 1.2 * mean_load}),
        ("Most people within 300 km", coverage),
        ("The same, with that capacity", coverage | {"max_load": 1.2 * mean_load}),
    ]:
        seconds, result = time_call(
            partial(run_inline_job, client, items, n_clusters=20, **constraints)
        )
        scores = run_inline_job(client, items, n_clusters=20, certify=True, **constraints)["scores"]
        permitted_distances = np.where(
            distances <= constraints.get("max_distance", np.inf), distances, np.inf
        )
        matrix_items = Items(
            Matrix(permitted_distances, True), populations, candidates=Candidates(len(sites))
        )
        case = _build_case(matrix_items, Options(n_clusters=20, **constraints), permitted_distances)
        peer, best = _solve_full_model(case, seconds)
        covered = result["scores"]["covered_weight"]
        mean = -result["scores"]["net_similarity"] / (covered * populations.sum())
        served = best and populations.sum() - best[0]
        optimum_cell = (
            f"{served / populations.sum():.2%}, {best[1] / served:.2f} km" if best else ""
        )
        cells = f"{covered:.2%}", f"{mean:.2f}", f"{scores['optimality_gap']:.2%}"
        print_row(name, format_duration(seconds), *cells, peer, optimum_cell)


def _benchmark_mixed_constraints():
    """Runs in process, since a round trip would take longer than most of these jobs."""
    exemplar_seconds, peer_seconds, optimal_flags, solved_count = 0.0, [], [], 0
    for case in map(generate_case, range(_MIXED_JOBS)):
        if best := solve_optimum(case, seconds=peer_seconds):
            try:
                seconds, result = time_call(partial(cluster_items, case.items, case.options))
            except ClusteringError:
                optimal_flags.append(False)
                continue
            exemplar_seconds, solved_count = exemplar_seconds + seconds, solved_count + 1
            optimal_flags.append(np.allclose(check_solution(case, result), best))
    print_heading("Small jobs that mix the rules", "Feasible", "Solved", "Optimal", "Time", "HiGHS")
    print_row(
        _MIXED_JOBS,
        len(optimal_flags),
        solved_count,
        sum(optimal_flags),
        format_duration(exemplar_seconds),
        format_duration(sum(peer_seconds)),
    )


def run_suite(service):
    for title, run_benchmark in [
        ("the OR-Library", _benchmark_or_library),
        ("equal clusters", _benchmark_equal_clusters),
        ("depots", _benchmark_depots),
    ]:
        with skip_if_missing(title):
            run_benchmark(service.client)
    _benchmark_mixed_constraints()
