"""`n_clusters` on large inputs, from the upload to the decoded result, compared with k-means.

scikit-learn's KMeans runs in process with its defaults. Its centers are then moved to their nearest
rows, untimed, so that both losses are those of exemplars.
"""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin, pairwise_distances_argmin_min

from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    time_call,
    track_peak_memory,
)
from benchmarks.real_inputs import load_fashion_mnist, places, skip_if_missing
from exemplar_core.similarity.metrics import EARTH_RADIUS_KM, METRICS
from tests.core.samples import generate_blobs
from tests.support.service import serve

_RUN_COUNT = 3


def _compare_with_kmeans(title, file, items, count, vectors, compute_loss, weights=None):
    """Print the median times of interleaved runs. KMeans's loss is the mean of its runs."""
    exemplar_times, kmeans_times, losses = [], [], []
    with serve() as service, track_peak_memory(service) as peak:
        for seed in range(_RUN_COUNT):
            job = partial(run_file_job, service.client, file, items, n_clusters=count)
            seconds, result = time_call(job)
            exemplar_times.append(seconds)
            kmeans = KMeans(count, random_state=seed)
            kmeans_times.append(time_call(partial(kmeans.fit, vectors, sample_weight=weights))[0])
            exemplars = vectors[pairwise_distances_argmin(kmeans.cluster_centers_, vectors)]
            losses.append(compute_loss(pairwise_distances_argmin_min(vectors, exemplars)[1]))
    seconds, kmeans_seconds = np.median(exemplar_times), np.median(kmeans_times)
    loss = -result["scores"]["net_similarity"] / np.mean(losses) - 1
    scoring_fraction = result["seconds"]["scores"] / exemplar_times[-1]
    cells = (
        format_duration(seconds),
        f"{peak[0]:.1f} GB",
        format_duration(kmeans_seconds),
        f"{kmeans_seconds / seconds:.2f}x",
    )
    print_row(title, *cells, f"{loss:+.2%}", f"{scoring_fraction:.0%}")


def _sum_squares(lengths):
    return (lengths.astype(float) ** 2).sum()


def _benchmark_images():
    images, _ = load_fashion_mnist()
    _compare_with_kmeans(
        "Fashion-MNIST, 70,000 x 784, 100 clusters",
        encode_npy(images),
        {},
        100,
        images,
        _sum_squares,
    )


def _benchmark_blobs():
    points = generate_blobs(0, 10**6, 2, 200, 100)
    _compare_with_kmeans(
        "1,000,000 x 2, 200 blobs, 200 clusters", encode_npy(points), {}, 200, points, _sum_squares
    )


def _benchmark_places():
    degrees, populations = places()[:, :2].copy(), places()[:, 2].copy()
    vectors = METRICS["haversine"].coordinates(degrees)

    def compute_person_km(chords):
        return populations @ (2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1)))

    title = f"{len(populations):,} places by population, 100 clusters"
    items = {"metric": "haversine", "weights": populations}
    _compare_with_kmeans(
        title, encode_npy(degrees), items, 100, vectors, compute_person_km, populations
    )


def run_suite(_):
    print_heading(
        "Work", "Time", "Peak memory", "KMeans", "Speed", "Loss against its", "Scores' share"
    )
    for title, run_benchmark in (
        ("Fashion-MNIST", _benchmark_images),
        ("blobs", _benchmark_blobs),
        ("places", _benchmark_places),
    ):
        with skip_if_missing(title):
            run_benchmark()
