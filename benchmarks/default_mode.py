"""The default mode against textbook mode, and `n_clusters` against FasterPAM."""

from functools import partial

import kmedoids
import numpy as np
from sklearn.metrics import euclidean_distances

from benchmarks.harness import (
    format_duration,
    measure_median_time,
    print_heading,
    print_row,
    run_inline_job,
    time_call,
)
from benchmarks.inputs import load_named_input

DATASET_NAMES = (
    "D31",
    "s2",
    "unbalance",
    "a3",
    "optdigits",
    "satimage",
    "pendigits",
    "mopsi-finland",
    "letter",
)
CLUSTER_COUNTS = 3, 7, 20, 50


def _compare_with_textbook(client):
    print_heading(
        "Input", "Default", "Textbook", "Net similarity gained", "Certified gap", "With `certify`"
    )
    for name in DATASET_NAMES:
        title, points, _ = load_named_input(name)
        job = partial(run_inline_job, client, {"points": points})
        (own_time, default), (peer_time, textbook) = (
            measure_median_time(job),
            measure_median_time(partial(job, textbook=True)),
        )
        certify_seconds, certified = time_call(partial(job, certify=True))
        gain = 1 - default["scores"]["net_similarity"] / textbook["scores"]["net_similarity"]
        gap = certified["scores"]["optimality_gap"]
        print_row(
            title,
            format_duration(own_time),
            format_duration(peer_time),
            f"{gain:.3%}",
            f"{gap:.2%}",
            format_duration(certify_seconds),
        )


def _run_fasterpam(points, count):
    distances = euclidean_distances((points - points.mean(axis=0)).astype(np.float32), squared=True)
    return kmedoids.fasterpam(distances, count, random_state=0).loss


def _compare_with_fasterpam(client):
    print_heading("Input", *(f"{count} clusters" for count in CLUSTER_COUNTS))
    for name in "s2", "a3", "optdigits", "satimage", "pendigits", "letter":
        (title, points, _), cells = load_named_input(name), []
        for count in CLUSTER_COUNTS:
            own_time, result = measure_median_time(
                partial(run_inline_job, client, {"points": points}, n_clusters=count)
            )
            peer_time, loss = measure_median_time(partial(_run_fasterpam, points, count))
            excess = -sum(result["similarities"]) / loss - 1
            cells.append(f"{format_duration(own_time)}, {peer_time / own_time:.1f}x, {excess:+.2%}")
        print_row(title, *cells)


def run_suite(service):
    _compare_with_textbook(service.client)
    _compare_with_fasterpam(service.client)
