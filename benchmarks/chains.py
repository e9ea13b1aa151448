"""The path-based variants on 200,000 x 3 and 20,000 x 3, compared with Genie."""

from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    time_call,
    track_peak_memory,
)
from benchmarks.real_inputs import import_optional, skip_if_missing
from tests.support.service import serve

_ROW_COUNT, _RING_COUNT = 200_000, 10


def generate_rings(n):
    """Return points on interlocked rings, which are not linearly separable, and their classes."""
    rng = np.random.default_rng(0)
    classes, angle = rng.integers(_RING_COUNT, size=n), rng.uniform(0, 2 * np.pi, n)
    sine, is_upright = np.sin(angle), classes % 2
    axes = 1.33 * classes + np.cos(angle), sine * is_upright, sine * (1 - is_upright)
    return np.column_stack(axes) + rng.uniform(-0.1, 0.1, (n, 3)), classes


def _measure_variant(points, variant, parameters):
    """Return (seconds, GB, result) on a fresh service, after a small warm-up job."""
    with serve() as service:
        run_file_job(service.client, encode_npy(generate_rings(3000)[0]), None, variant)
        with track_peak_memory(service) as peak:
            job = partial(
                run_file_job, service.client, encode_npy(points), None, variant, **parameters
            )
            seconds, result = time_call(job)
    return seconds, peak[0], result


def run_suite(_):
    (points, classes), genie_seconds = generate_rings(_ROW_COUNT), None
    with skip_if_missing("Genie"):
        model = import_optional("genieclust").Genie(n_clusters=_RING_COUNT)
        model.fit(generate_rings(3000)[0])
        genie_seconds, labels = time_call(partial(model.fit_predict, points))
        adjusted_rand = adjusted_rand_score(classes, labels)
        print(
            f"\nGenie, in process: {format_duration(genie_seconds)}, "
            f"adjusted Rand {adjusted_rand:.3f}."
        )
    print_heading(
        "Variant", "Time", "Of Genie's", "Of a tenth's", "Peak memory", "Clusters", "Rand"
    )
    for variant in "minimax", "path", "geodesic":
        for parameters in {"n_clusters": _RING_COUNT}, {}:
            small_seconds = _measure_variant(
                generate_rings(_ROW_COUNT // 10)[0], variant, parameters
            )[0]
            seconds, memory, result = _measure_variant(points, variant, parameters)
            print_row(
                f"`{variant}`" + ", told the count" * bool(parameters),
                format_duration(seconds),
                f"{seconds / genie_seconds:.1f}x" if genie_seconds else "",
                f"{seconds / small_seconds:.1f}x",
                f"{memory:.1f} GB",
                f"{result['n_clusters']:,}",
                f"{adjusted_rand_score(classes, result['labels']):.3f}",
            )
