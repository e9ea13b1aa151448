"""Converting any input to a job on a similarity space."""

from collections import Counter
from dataclasses import replace

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.errors import NothingToClusterError
from exemplar_core.interface.inputs import Edges, Items, Matrix, Points, Role, Series, Strings
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.jobs.candidates import configure_candidates
from exemplar_core.jobs.job import Job
from exemplar_core.model_selection.threshold import estimate_threshold
from exemplar_core.preprocessing.encoding import learn_encoding
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.ngrams import NgramSpace, normalize_records
from exemplar_core.similarity.pairwise import PairwiseSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.rectangle import RectangleSpace
from exemplar_core.similarity.series import SeriesSpace
from exemplar_core.similarity.space import Space
from exemplar_core.similarity.strings import StringSpace, normalize_nfc

# A smaller fraction of the total weight does not change a float64 sum of the weights.
_MIN_WEIGHT_FRACTION = 2.0**-53


def _build_pairwise_space(data: Series | Strings) -> PairwiseSpace:
    if isinstance(data, Series):
        return SeriesSpace.from_rows(data.values)
    if data.metric != "ngram":
        return StringSpace(normalize_nfc(data.values), data.metric)
    weights = np.ones(len(data.columns)) if data.column_weights is None else data.column_weights
    space = NgramSpace.from_records(normalize_records(data), weights)
    if len(space.records) < space.n:
        rows = np.flatnonzero(np.bincount(space.record_indices)[space.record_indices] > 1).tolist()
        raw_texts = list(
            zip(*([texts[row] for row in rows] for texts in data.columns), strict=True)
        )
        space.text_frequencies = np.ones(space.n, np.int64)
        space.text_frequencies[rows] = list(map(Counter(raw_texts).__getitem__, raw_texts))
    return space


def _is_auto_threshold_needed(space: Space, options: Options) -> bool:
    is_automatic = (
        options.variant == "auto" and not options.n_clusters and options.max_distance is None
    )
    return is_automatic and isinstance(space, NgramSpace)


def _build_spaces(
    data: Matrix | Edges | PairwiseSpace, options: Options, has_candidates: bool
) -> tuple[Space, Space]:
    """Return (thresholded space, unthresholded space for silhouettes). A graph's are the same."""
    threshold = options.similarity_threshold
    if isinstance(data, Matrix) and has_candidates:
        rectangle = RectangleSpace(data.values, data.is_distance)
        return rectangle if threshold is None else rectangle.with_min_similarity(
            threshold
        ), rectangle
    if isinstance(data, Matrix):
        matrix = MatrixSpace(data.values, data.is_distance)
        return matrix if threshold is None else MatrixSpace(
            data.values, data.is_distance, threshold
        ), matrix
    if isinstance(data, Edges):
        graph = GraphSpace.from_edges(
            data.source, data.target, data.similarity, data.n, data.directed
        )
        if data.is_distance:
            graph.self_similarity = max(graph.self_similarity, 0.0)
        graph = (
            graph
            if threshold is None
            else graph.with_min_similarity(threshold, data.similarity.dtype)
        )
        return graph, graph
    if threshold is not None:
        return data.with_max_distance(-threshold), data
    # `landmark` must not compute all pairs, and jobs with outliers or candidates do not need them.
    if options.variant == "landmark" or options.outlier_distance is not None or has_candidates:
        return data, data
    solvable = data.to_solvable()
    solvable.text_frequencies = data.text_frequencies
    return solvable, solvable


def _find_representatives(must_link: Ints | None, kept: Ints, row_count: int) -> Ints:
    """For each input row, the index in `kept` of the row that takes over its pairs, or -1.

    That is the row itself or, if it was dropped, a kept row of its `must_link` component.
    """
    indices = np.full(row_count, -1)
    indices[kept] = np.arange(len(kept))
    if must_link is None or (indices[must_link] >= 0).all():
        return indices
    from scipy.sparse import coo_array, csgraph  # slow to import

    graph = coo_array((np.ones(len(must_link)), tuple(must_link.T)), (row_count, row_count))
    component_count, components = csgraph.connected_components(graph, directed=False)
    representatives = np.full(component_count, -1)
    np.maximum.at(representatives, components, indices)
    return np.where(indices >= 0, indices, representatives[components])


def _reindex_pairs(pairs: Ints | None, kept: Ints, representatives: Ints) -> Ints | None:
    """Return `pairs` as indices in `kept`, with each dropped row replaced by its representative."""
    if pairs is None:
        return None
    reindexed, is_intact = representatives[pairs], np.isin(pairs, kept).all(axis=1)
    is_implied = ~is_intact & (reindexed >= 0).all(axis=1) & (reindexed[:, 0] != reindexed[:, 1])
    # The intact pairs come first, so that an error names a pair of the request where it can.
    return np.concatenate([reindexed[is_intact], reindexed[is_implied]])


def _compute_outlier_similarity(job: Job) -> float | None:
    """Return the outlier facility's similarity, if any. For `coverage`, it is so low that leaving
    the lightest row uncovered outweighs every other gain."""
    options, weights = job.options, job.weights[job.weights > 0]
    if options.objective != "coverage":
        return None if options.outlier_distance is None else -options.outlier_distance
    threshold = min(options.similarity_threshold or 0.0, 0.0)
    span = max(job.space.self_similarity, 0.0) - threshold
    costs = 0.0 if options.preference is None else float(np.ptp(options.preference))
    max_gain = span * weights.sum() + costs * (options.n_clusters or 1)
    min_weight = max(weights.min(initial=np.inf), _MIN_WEIGHT_FRACTION * weights.sum())
    return threshold - (2 * float(max_gain / min_weight) or 1.0)


def prepare_job(items: Items, options: Options, monitor: Monitor) -> Job:
    """Build the job for `items`, whose candidates, if any, are stacked after its rows."""
    candidates = items.candidates
    data, threshold, encoding, features = items.data, options.similarity_threshold, None, None
    pairwise: PairwiseSpace | None = None
    space: Space
    unthresholded: Space
    if isinstance(data, Points):
        row_data = (
            data if candidates is None else replace(data, values=data.values[: -candidates.n])
        )
        encoding = learn_encoding(row_data)
        kept, n = encoding.select_rows(data), len(data.values)
        if not len(kept):
            raise NothingToClusterError("Every row is blank throughout.")
        features = encoding.compute_features(data.values if len(kept) == n else data.values[kept])
        unthresholded = points = PointSpace(encoding.compute_coordinates(features), data.metric)
        space = points if threshold is None else replace(points, max_distance=-threshold)
    else:
        source = (
            data if isinstance(data, Matrix | Edges) else (pairwise := _build_pairwise_space(data))
        )
        if pairwise and _is_auto_threshold_needed(pairwise, options):
            options = replace(options, max_distance=estimate_threshold(pairwise, monitor))
        space, unthresholded = _build_spaces(source, options, candidates is not None)
        kept, n = np.arange(space.n), space.n
    weights = np.ones(len(kept)) if items.weights is None else items.weights[kept].astype(float)
    roles = (
        np.zeros(len(kept), np.int64) if items.roles is None else items.roles[kept].astype(np.int64)
    )
    if encoding and features is not None:
        if encoding.metric_spec.accepts_mixed_columns:
            # A row with mostly missing values is close to too many rows to be a good exemplar.
            roles[(np.isnan(features).mean(axis=1) > 0.5) & (roles == Role.ALLOWED)] = Role.NEVER
        features = features if encoding.metric_spec.has_centroids else None
    if (roles == Role.NEVER).all() and candidates is None:
        raise NothingToClusterError(
            "No row may be an exemplar: each has the role `never` or too many missing values."
        )
    if isinstance(options.preference, np.ndarray):
        options = replace(options, preference=options.preference[kept].astype(np.float64))
    job = Job(space, unthresholded, weights, roles, options, monitor, n, kept, encoding, features)
    job.pairwise = pairwise
    if isinstance(data, Matrix | Edges):
        similarities = data.values if isinstance(data, Matrix) else data.similarity
        job.precision = np.float32 if similarities.dtype == np.float32 else np.float64
    job.demands, job.capacities = (
        None if values is None else values[kept].astype(float)
        for values in (items.demands, items.capacities)
    )
    if items.must_link is not None or items.cannot_link is not None:
        representatives = _find_representatives(items.must_link, kept, n)
        job.must_link = _reindex_pairs(items.must_link, kept, representatives)
        job.cannot_link = _reindex_pairs(items.cannot_link, kept, representatives)
    job = job if candidates is None else configure_candidates(job, candidates)
    job.outlier_similarity = _compute_outlier_similarity(job)
    return job
