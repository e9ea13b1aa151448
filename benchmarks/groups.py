"""Quality of `auto` on Gagolewski's benchmark battery, compared with HDBSCAN and Genie.

Exemplar gets each file as an upload, with no options. The peers get the unscaled numbers. Rows
labeled as noise are not scored.
"""

import gzip
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import (
    delete_job_and_dataset,
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    time_call,
)
from benchmarks.real_inputs import MissingSourceError, import_optional, skip_if_missing
from tests.core.samples import generate_blobs
from tests.support.shared import SHARED


def _benchmark_battery(client):
    if not (paths := sorted((SHARED / "data" / "battery").glob("*.csv.gz"))):
        raise MissingSourceError("its files are read from ../shared/data/battery.")
    genie, runs_by_method = import_optional("genieclust").Genie, {}

    def run_exemplar(file, **parameters):
        result = run_file_job(client, file, variant="auto", **parameters)
        delete_job_and_dataset(client, result)
        return np.array(result["labels"])

    for path in paths:
        table = pd.read_csv(path)
        classes = table.pop("class").to_numpy()
        points, count = table.to_numpy(float), len(set(classes) - {0})
        file = gzip.compress(table.to_csv(index=False).encode(), 1)
        for name, method in {
            "`auto`, told nothing": partial(run_exemplar, file),
            "HDBSCAN, smallest cluster 15": partial(HDBSCAN(15, copy=True).fit_predict, points),
            "`auto`, told the count": partial(run_exemplar, file, n_clusters=count),
            "Genie, told the count": partial(genie(n_clusters=count).fit_predict, points),
        }.items():
            seconds, labels = time_call(method)
            score = adjusted_rand_score(classes[classes > 0], labels[classes > 0])
            runs_by_method.setdefault(name, []).append((score, seconds))
    print_heading(f"{len(paths)} sets", "Mean adjusted Rand", "Time for all")
    for name, runs in runs_by_method.items():
        print_row(name, f"{np.mean(runs, axis=0)[0]:.3f}", format_duration(np.sum(runs, axis=0)[1]))


def _benchmark_large_inputs(client):
    print_heading("100,000 x 2", "`auto`", "Its answer", "HDBSCAN")
    for title, points in (
        ("two moons", make_moons(100_000, noise=0.07, random_state=0)[0]),
        ("40 blobs", generate_blobs(0, 100_000, 2, 40, 100)),
    ):
        seconds, result = time_call(
            partial(run_file_job, client, encode_npy(points), variant="auto")
        )
        summary = f"{result['n_clusters']} {result['parameters']['geometry']} groups"
        print_row(
            title,
            format_duration(seconds),
            summary,
            format_duration(time_call(partial(HDBSCAN(copy=True).fit, points))[0]),
        )


def run_suite(service):
    with skip_if_missing("the battery"):
        _benchmark_battery(service.client)
    _benchmark_large_inputs(service.client)
