"""Cuts a result's `linkage`, which is in SciPy's format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def find_subtree_roots(linkage: NDArray[Any], count: int) -> NDArray[Any]:
    """Return the subtree root of each node that exists when `count` subtrees remain."""
    n_leaves = len(linkage) + 1
    roots = np.arange(2 * n_leaves - count)
    for merge in reversed(range(n_leaves - count)):
        roots[linkage[merge, :2].astype(np.int64)] = roots[n_leaves + merge]
    return roots


def cut_linkage(
    linkage: Any, exemplars: Any, linkage_exemplars: Any, count: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cut into `count` themes. Return their exemplars, sorted, and each cluster's theme index."""
    roots = find_subtree_roots(np.reshape(linkage, (-1, 4)), count)[: len(exemplars)]
    theme_exemplars = np.append(exemplars, linkage_exemplars).astype(np.int64)[roots]
    return np.unique(theme_exemplars, return_inverse=True)
