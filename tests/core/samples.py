"""Seeded inputs, and helpers that cluster them."""

import numpy as np

from exemplar_core import Edges, Items, Options, Points
from exemplar_core.fit import cluster_items
from exemplar_core.interface.monitor import Monitor
from exemplar_core.pipeline.preparation import prepare_job
from exemplar_core.variants.registry import VARIANTS
from tests.core import oracle

# Each variant, with whether it runs in textbook mode.
MODES = [(name, False) for name in VARIANTS] + [(name, True) for name in VARIANTS if name != "auto"]


def get_count_options(variant, count):
    """Return options that set `n_clusters`, unless `variant` selects the count itself."""
    searches = "adaptive" in variant or variant in ("genetic", "gs_ga", "auto")
    return {} if searches else {"n_clusters": count}


def generate_blobs(seed, n, dims=2, center_count=5, spread=8.0):
    rng = np.random.default_rng(seed)
    means = rng.uniform(-spread, spread, (center_count, dims))
    return means[rng.integers(center_count, size=n)] + rng.standard_normal((n, dims))


def generate_separated_blobs(seed, n, center_count):
    """Return well-separated blobs on a jittered grid, and each row's class."""
    rng = np.random.default_rng(seed)
    means = 25.0 * np.array([divmod(blob, 4) for blob in range(center_count)])
    classes = np.arange(n) % center_count
    means += rng.uniform(-2, 2, means.shape)
    return means[classes] + rng.standard_normal((n, 2)), classes


def compute_similarities(points):
    return -oracle.compute_distances(points, points, "sqeuclidean")


def matrix_to_edges(similarity):
    """The finite off-diagonal cells as directed edges."""
    rows, columns = np.nonzero(np.isfinite(similarity) & ~np.eye(len(similarity), dtype=bool))
    return Edges(rows, columns, similarity[rows, columns], len(similarity), directed=True)


def run_fit(data, weights=None, roles=None, true_labels=None, **options):
    data = Points(data) if isinstance(data, np.ndarray) else data
    return cluster_items(Items(data, weights, roles, true_labels), Options(**options))


def build_space(data, **options):
    return prepare_job(Items(data), Options(**options), Monitor()).space


def canonicalize_labels(labels):
    """Renumber `labels` in order of first appearance."""
    names = {}
    return [names.setdefault(label, len(names)) for label in np.asarray(labels).tolist()]
