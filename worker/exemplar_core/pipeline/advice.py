"""What to change in a request that needs more memory than it may have."""

import numpy as np

from exemplar_core.interface.inputs import Data, Edges, Items, Matrix, Points, Series, Strings
from exemplar_core.interface.messages import Message
from exemplar_core.interface.options import Options
from exemplar_core.pipeline.hierarchy import CLUSTER_PAIRS
from exemplar_core.preprocessing.encoding import ONE_HOT_COLUMNS
from exemplar_core.variants.solver_selection import MAX_ALL_PAIRS_ROWS


def _has_every_pair(data: Data) -> bool:
    if not isinstance(data, Matrix):
        return not isinstance(data, Edges)
    missing_count = sum(int(np.isnan(row).sum()) for row in data.values)
    return missing_count == int(np.isnan(np.diagonal(data.values)).sum())


def get_memory_advice(items: Items, options: Options, stage: str, purpose: str) -> Message:
    """Return a sentence without its full stop. It suggests only fields valid for this input."""
    data = items.data
    if purpose == ONE_HOT_COLUMNS:
        return t"Use {'metric', 'gower':field}, or omit the columns that have many categories"
    if purpose == CLUSTER_PAIRS:
        return t"Request fewer clusters, or omit {'hierarchy':field}"
    if stage == "certify":
        return t"Omit {'certify':field}, which reads all pairs"
    if options.variant == "landmark":
        return t"Lower {'n_landmarks':field}"
    if options.outlier_distance is not None:
        return t"Lower {'outlier_distance':field}, so that fewer pairs may link"
    if options.similarity_threshold is not None:
        if options.max_distance is None:
            return t"Raise {'min_similarity':field}, so that fewer pairs may link"
        return t"Lower {'max_distance':field}, so that fewer pairs may link"
    if items.candidates:
        return "Give fewer candidates, or a threshold that leaves fewer pairs"
    constraints = options.min_load, options.max_load, items.must_link, items.cannot_link
    if any(constraint is not None for constraint in constraints):
        return "Give a threshold that leaves fewer pairs"
    if options.textbook and isinstance(data, Points):
        return t"Omit {'textbook':field}, which reads all pairs"
    if not _has_every_pair(data):
        return t"Use {'variant', 'ap':field} with a threshold that leaves fewer pairs"
    if options.n_clusters and isinstance(data, Points) and len(data.values) > MAX_ALL_PAIRS_ROWS:
        return t"Lower {'n_clusters':field}"
    advice = t"Use {'variant', 'landmark':field}, which clusters a sample"
    if isinstance(data, Strings | Series):
        return t"{advice}, or {'variant', 'ap':field} with {'max_distance':field}"
    return advice
