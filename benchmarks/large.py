"""Large jobs, from the upload to the decoded result, each on a fresh service."""

import io
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    time_call,
    track_peak_memory,
)
from benchmarks.inputs import generate_embeddings, generate_graph, load_named_input
from tests.core.samples import generate_blobs
from tests.support.service import serve


def _measure_job(title, file, items=None, **parameters):
    with serve() as service, track_peak_memory(service) as peak:
        seconds, result = time_call(
            partial(run_file_job, service.client, file, items, **parameters)
        )
    summary = f"{result['n_clusters']:,} clusters" + ", unconverged" * (not result["converged"])
    if (adjusted_rand := result["scores"]["adjusted_rand"]) is not None:
        summary += f", adjusted Rand {adjusted_rand:.3f}"
    scoring_fraction = f"{result['seconds']['scores'] / seconds:.0%}"
    print_row(title, format_duration(seconds), f"{peak[0]:.1f} GB", scoring_fraction, summary)


def run_suite(_):
    print_heading("Work", "Time", "Peak memory", "Scores' share", "Answer")
    title, points, classes = load_named_input("birch1")
    _measure_job(title, encode_npy(points))
    _measure_job(
        "the same, 100 clusters", encode_npy(points), {"true_labels": classes}, n_clusters=100
    )
    points = generate_blobs(0, 10**7, 8, 100).astype(np.float32)
    _measure_job("10,000,000 x 8, 100 clusters", encode_npy(points), n_clusters=100)
    cosine = {"metric": "cosine"}
    _measure_job(
        "50,000 x 384, cosine, 500 topics",
        encode_npy(generate_embeddings(50_000, 500, 0.6)),
        cosine,
    )
    _measure_job(
        "the same, no structure at all", encode_npy(generate_embeddings(50_000, 1, 100)), cosine
    )
    title = "1,000,000 x 384, cosine, 100 topics, 100 clusters"
    _measure_job(title, encode_npy(generate_embeddings(10**6, 100, 0.6)), cosine, n_clusters=100)
    file = io.BytesIO()
    pd.DataFrame(generate_graph(10**6, 10**7)).to_parquet(file)
    _measure_job("graph, 1,000,000 rows, 10,000,000 edges", file.getvalue(), {"read_as": "edges"})
