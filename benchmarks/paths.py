"""Every input kind, metric and route, at a usual size and at ten times that."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from benchmarks.harness import (
    encode_npy,
    format_duration,
    measure_median_time,
    post_json,
    print_heading,
    print_row,
    run_file_job,
    run_inline_job,
    track_peak_memory,
)
from benchmarks.inputs import generate_graph, generate_words
from tests.core.samples import generate_blobs
from tests.support.service import EXEMPLAR, serve

SIZES = 2000, 20_000


def _generate_job_actions(client, n):
    points = generate_blobs(1, n, 8, 20)
    places = np.random.default_rng(0).normal([48, 10], [4, 9], (n, 2))
    job = partial(run_inline_job, client)
    for metric in "sqeuclidean", "euclidean", "manhattan", "cosine", "correlation", "gower":
        yield f"points x 8, `{metric}`", partial(job, {"points": points, "metric": metric})
    geographic = {"points": places, "metric": "haversine"}
    yield "`haversine`", partial(job, geographic)
    yield "`haversine`, within 50 km", partial(job, geographic, max_distance=50)
    yield (
        "`haversine`, weighted, 12 clusters",
        partial(job, geographic | {"weights": 1 + np.arange(n) % 9}, n_clusters=12),
    )
    yield "points x 8, with `hierarchy`", partial(job, {"points": points}, hierarchy=True)
    yield (
        "points x 8, in groups of 100",
        partial(job, {"points": points, "groups": np.arange(n) // 100}),
    )
    series = {
        "points": np.random.default_rng(0).normal(size=(n // 4, 60)).cumsum(axis=1),
        "metric": "dtw",
    }
    yield "a quarter as many series of 60, `dtw`", partial(job, series)
    yield "strings, `auto`", partial(job, {"strings": generate_words(n)}, "auto")
    for metric in "levenshtein", "jaro_winkler", "ngram":
        yield f"strings, `{metric}`", partial(job, {"strings": generate_words(n), "metric": metric})
    yield "strings, within 2 edits", partial(job, {"strings": generate_words(n)}, max_distance=2)
    yield "edges, 10 per row", partial(job, {"edges": generate_graph(n, 10 * n)})
    half_points = points[: n // 2]
    matrix = encode_npy(cdist(half_points, half_points).astype(np.float32))
    yield (
        "distance matrix of half as many rows, with its upload",
        partial(run_file_job, client, matrix, {"read_as": "distance"}),
    )


def _generate_route_actions(service, n, directory):
    client, points, file = service.client, generate_blobs(1, n, 8, 20), directory / f"{n}.csv"
    pd.DataFrame(points).add_prefix("x").to_csv(file, index=False)
    job = f"/v1/jobs/{run_inline_job(client, {'points': points})['id']}"
    yield (
        "`predict`",
        partial(post_json, client, f"{job}/predict?wait=60", {"input": {"points": points}}),
    )
    grow_request = {"input": {"points": points}, "parameters": {"max_distance": 6, "grow": True}}
    yield (
        "`predict` with `grow`",
        partial(post_json, client, f"{job}/predict?wait=60", grow_request),
    )
    plots = (f"plot.png?kind={kind}" for kind in ("clusters", "profiles", "heatmap"))
    for output in "result.csv", "result.parquet", "clusters.csv", "model", *plots:
        yield f"`{output}`", lambda output=output: client.get(f"{job}/{output}").raise_for_status()
    command = [*EXEMPLAR, "cluster", file, "-o", directory / "out.csv"]
    for title, options in ("with `--url`", ["--url", service.url]), ("with its own service", []):
        yield (
            f"`exemplar cluster`, {title}",
            partial(subprocess.run, command + options, check=True, capture_output=True),
        )


def run_suite(_):
    cells = {}
    for n in SIZES:
        with serve() as service, tempfile.TemporaryDirectory() as directory:
            for title, action in (
                *_generate_route_actions(service, n, Path(directory)),
                *_generate_job_actions(service.client, n),
            ):
                with track_peak_memory(service) as peak:
                    seconds, _ = measure_median_time(action)
                cells.setdefault(title, []).append(f"{format_duration(seconds)}, {peak[0]:.1f} GB")
    print_heading("Work", *(f"{n:,} rows" for n in SIZES))
    for title, measured in cells.items():
        print_row(title, *measured)
