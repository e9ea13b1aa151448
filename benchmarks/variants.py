"""Every variant's time, as a fraction of one scikit-learn fit of the same rows."""

from functools import partial

from benchmarks.harness import (
    format_duration,
    measure_median_time,
    print_heading,
    print_row,
    run_inline_job,
)
from benchmarks.inputs import load_named_input
from benchmarks.peers import time_scikit_learn
from exemplar_core.variants.registry import VARIANTS


def run_suite(service):
    title, points, _ = load_named_input("s2")
    sklearn_seconds = time_scikit_learn(points)[0]

    def measure_variant(variant, **parameters):
        job = partial(run_inline_job, service.client, {"points": points}, variant, **parameters)
        seconds, result = measure_median_time(job)
        summary = f"{result['n_clusters']}, {result['scores']['silhouette']:.3f}"
        summary += ", unconverged" * (not result["converged"])
        return f"{format_duration(seconds)} ({seconds / sklearn_seconds:.3f})", summary

    print(f"\n{title}. scikit-learn: {format_duration(sklearn_seconds)}.")
    summary_heading = "Clusters, silhouette"
    print_heading("Variant", "Default (fits)", summary_heading, "Textbook (fits)", summary_heading)
    for variant in VARIANTS:
        textbook = ("", "") if variant == "auto" else measure_variant(variant, textbook=True)
        print_row(f"`{variant}`", *measure_variant(variant), *textbook)
