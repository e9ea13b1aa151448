"""The estimator against scikit-learn's, both in this process."""

from functools import partial

import numpy as np
from sklearn import cluster
from sklearn.datasets import make_blobs

from benchmarks.harness import format_duration, print_heading, print_row, time_call
from exemplar import AffinityPropagation

SLOW_SCHEDULE = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100}


def _time_models(models, points, repeats):
    """Return each model's median fit time. Runs are interleaved, so noise affects all alike."""
    rounds = [
        [time_call(partial(model.fit, points))[0] for model in models] for _ in range(repeats)
    ]
    return np.median(rounds, axis=0)


def _print_comparison(title, sklearn_times, exemplar_times):
    """Print one table row from the per-input times."""
    speedups = np.divide(sklearn_times, exemplar_times)
    spread = f"{speedups.min():,.2f} to {speedups.max():,.2f}"
    times = (format_duration(np.median(seconds)) for seconds in (exemplar_times, sklearn_times))
    print_row(title, len(speedups), *times, f"**{np.median(speedups):,.2f}x**", spread)


def benchmark_small_inputs():
    inputs = [make_blobs(50, random_state=seed)[0] for seed in range(10)]
    inputs += [np.random.default_rng(seed).random((50, 2)) for seed in range(5)]
    models = cluster.AffinityPropagation(random_state=0), AffinityPropagation()
    _print_comparison(
        "50 x 2, defaults", *np.transpose([_time_models(models, points, 51) for points in inputs])
    )


def benchmark_large_inputs():
    inputs = [make_blobs(5000, centers=25, random_state=seed)[0] for seed in range(3)]
    peer = cluster.AffinityPropagation(random_state=0, **SLOW_SCHEDULE)
    sklearn_times = [_time_models([peer], points, 1)[0] for points in inputs]
    models = [AffinityPropagation(textbook=is_on, **SLOW_SCHEDULE) for is_on in (False, True)]
    default_times, textbook = np.transpose([_time_models(models, points, 7) for points in inputs])
    _print_comparison(
        "5,000 x 2, damping 0.9, 1,000 iterations, 100 stable", sklearn_times, default_times
    )
    _print_comparison("the same, with `textbook`", sklearn_times, textbook)


def run_suite(_service):
    print_heading("Input", "Seeds", "Exemplar", "scikit-learn", "Lead", "Least and most")
    benchmark_small_inputs()
    benchmark_large_inputs()
