"""External validation scores, all computed from one contingency table."""

import numpy as np

from exemplar_core.interface.arrays import Ints


def _count_pairs(counts: Ints) -> int:
    return int((counts * (counts - 1) // 2).sum())


def _compute_entropy(counts: Ints) -> float:
    fractions = counts[counts > 0] / counts.sum()
    return float(-(fractions * np.log(fractions)).sum())


def compute_agreement_scores(labels: Ints, classes: Ints) -> dict[str, float | None]:
    """Compare `labels` with `classes`, ignoring rows where either is negative."""
    is_known = (labels >= 0) & (classes >= 0)
    names = "f_measure", "fowlkes_mallows", "adjusted_rand", "normalized_mutual_info"
    if not is_known.any():
        return dict.fromkeys(names)
    labels, classes = labels[is_known].astype(np.int64), classes[is_known].astype(np.int64)
    n, cluster_sizes, class_sizes = len(labels), np.bincount(labels), np.bincount(classes)
    cells, cell_counts = np.unique(classes * len(cluster_sizes) + labels, return_counts=True)
    cell_classes, cell_clusters = np.divmod(cells, len(cluster_sizes))

    best_f_scores = np.zeros(len(class_sizes))
    np.maximum.at(
        best_f_scores,
        cell_classes,
        2 * cell_counts / (class_sizes[cell_classes] + cluster_sizes[cell_clusters]),
    )
    f_measure = float((best_f_scores * class_sizes).sum() / n)

    common_pairs, cluster_pairs, class_pairs = (
        _count_pairs(cell_counts),
        _count_pairs(cluster_sizes),
        _count_pairs(class_sizes),
    )
    fowlkes_mallows = common_pairs / (cluster_pairs * class_pairs) ** 0.5 if common_pairs else 0.0
    expected_pairs = cluster_pairs * class_pairs / max(n * (n - 1) // 2, 1)
    is_perfect = common_pairs == cluster_pairs == class_pairs
    adjusted_rand = (
        1.0
        if is_perfect
        else (common_pairs - expected_pairs) / ((cluster_pairs + class_pairs) / 2 - expected_pairs)
    )

    entropy_sum = _compute_entropy(cluster_sizes) + _compute_entropy(class_sizes)
    mutual_info = (
        max(2 * (entropy_sum - _compute_entropy(cell_counts)) / entropy_sum, 0.0)
        if entropy_sum
        else 1.0
    )
    return dict(zip(names, (f_measure, fowlkes_mallows, adjusted_rand, mutual_info), strict=True))
