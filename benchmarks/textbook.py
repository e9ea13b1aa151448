"""Textbook mode against scikit-learn and naffprop, on the same problem."""

import numpy as np
from sklearn.metrics import euclidean_distances

from benchmarks.harness import (
    delete_job_and_dataset,
    encode_npy,
    format_duration,
    measure_median_time,
    print_heading,
    print_row,
    run_file_job,
    run_inline_job,
    time_call,
)
from benchmarks.inputs import load_named_input
from benchmarks.peers import time_naffprop, time_scikit_learn
from tests.core.samples import generate_blobs


def _compare_with_peers(title, seconds, result, data, **settings):
    settings["preference"] = result["parameters"]["preference"]
    (sklearn_seconds, model), (naffprop_seconds, _) = (
        peer(data, **settings) for peer in (time_scikit_learn, time_naffprop)
    )
    common_count = len(set(result["exemplars"]) & set(model.cluster_centers_indices_))
    for name, exemplar_seconds in zip(title, seconds, strict=True):
        ratio = min(sklearn_seconds, naffprop_seconds) / exemplar_seconds
        times = map(format_duration, (exemplar_seconds, sklearn_seconds, naffprop_seconds))
        print_row(
            name,
            *times,
            f"**{ratio:.0f}x**",
            f"{common_count} of {len(model.cluster_centers_indices_)}",
        )


def _benchmark_points(client, title, points, **parameters):
    seconds, result = measure_median_time(
        lambda: run_inline_job(client, {"points": points}, textbook=True, **parameters)
    )
    _compare_with_peers([title], [seconds], result, points)


def _benchmark_matrix(client):
    matrix = -euclidean_distances(generate_blobs(2, 5000, 8, 20), squared=True).astype(np.float32)
    file, items, total_times, job_times = encode_npy(matrix), {"read_as": "similarity"}, [], []
    for _ in range(5):
        seconds, result = time_call(lambda: run_file_job(client, file, items, textbook=True))
        delete_job_and_dataset(client, result)
        stored = {"dataset": client.upload_dataset(file)["id"], **items}
        total_times.append(seconds)
        job_times.append(
            time_call(lambda stored=stored: run_inline_job(client, stored, textbook=True))[0]
        )
    titles = "5,000 x 5,000 float32 matrix, uploaded before", "the same, with its upload"
    _compare_with_peers(
        titles,
        [np.median(job_times), np.median(total_times)],
        result,
        matrix.astype(float),
        affinity="precomputed",
    )


def run_suite(service):
    print_heading(
        "Input", "Exemplar", "scikit-learn", "naffprop", "Lead", "scikit-learn's exemplars found"
    )
    for name in "s2", "satimage", "optdigits":
        _benchmark_points(service.client, *load_named_input(name)[:2])
    _benchmark_points(service.client, "blobs, 5,000 x 2", generate_blobs(3, 5000, 2, 25, 20))
    _benchmark_points(service.client, "blobs, 6,000 x 48", generate_blobs(4, 6000, 48, 30, 2))
    points = generate_blobs(1, 4000, 2, 6, 10)
    low_preference = -100 * float(np.median(euclidean_distances(points, squared=True)))
    _benchmark_points(
        service.client, "blobs, 4,000 x 2, 100 times the median", points, preference=low_preference
    )
    _benchmark_matrix(service.client)
