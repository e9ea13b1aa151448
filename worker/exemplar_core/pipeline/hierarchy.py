"""An agglomerative hierarchy over a job's clusters, with an exemplar for each merge."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.results import Hierarchy
from exemplar_core.jobs.job import Job
from exemplar_core.model_selection.communities import compute_affinities
from exemplar_core.model_selection.linkage import Affinities, compute_average_linkage
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.memory import allocate
from exemplar_core.similarity.graph import GraphSpace, import_scipy_sparse
from exemplar_core.similarity.matrix import convert_to_graph
from exemplar_core.similarity.space import iterate_chunks

CLUSTER_PAIRS = "the pairs of clusters in its hierarchy"
# The maximum sample size. Below the minimum per cluster, the exemplar represents a cluster better
# than a sample does.
_MAX_SAMPLE_ROWS, _MIN_ROWS_PER_CLUSTER = 6000, 12
# Ward's formula divides by the masses, so a cluster of weight 0 gets a small positive one.
_MIN_MASS_FRACTION = 1e-9
# Sums of distances up to this cannot overflow.
_MAX_DISTANCE = 1e280


def _sample_clusters(
    job: Job, labels: Ints, exemplars: Ints, masses: Floats
) -> tuple[Ints, Ints, Floats]:
    """Return (sampled rows, their clusters, the fraction of its cluster that each represents)."""
    count, weights = len(exemplars), np.where(labels >= 0, job.weights, 0)
    rows, starts = group_rows(np.where(weights > 0, labels, -1), count)
    quota, fractions = _MAX_SAMPLE_ROWS // count, weights[rows] / masses[labels[rows]]
    if len(rows) > _MAX_SAMPLE_ROWS:
        job.monitor.record_approximation("sampled_hierarchy")
        if quota < _MIN_ROWS_PER_CLUSTER:
            return exemplars, np.arange(count), np.ones(count)
        # Systematic sampling by weight within each large cluster.
        draws = np.diff(np.floor(np.append(0, fractions.cumsum()) * quota + 0.5))
        fractions = np.where(np.diff(starts)[labels[rows]] > quota, draws / quota, fractions)
        rows, fractions = rows[fractions > 0], fractions[fractions > 0]
    empty = np.flatnonzero(np.diff(starts) == 0)
    clusters = np.append(labels[rows], empty)
    return np.append(rows, exemplars[empty]), clusters, np.append(fractions, np.ones(len(empty)))


def _compute_mean_distances(job: Job, sample: tuple[Ints, Ints, Floats], exemplars: Ints) -> Floats:
    """Return shape (2, k, k): mean distances from clusters to [0] clusters and [1] exemplars."""
    (rows, clusters, fractions), count, space = sample, len(exemplars), job.unthresholded
    means = allocate(2 * count * count, np.float64, CLUSTER_PAIRS).reshape(2, count, count)
    means[:] = 0
    averaging = import_scipy_sparse().csc_array((fractions, (clusters, np.arange(len(rows)))))

    def compute_distances(sources: Ints, targets: Ints) -> Floats:
        distances = np.minimum(
            space.self_similarity - space.compute_similarities(sources, targets), _MAX_DISTANCE
        )
        return np.where(sources[:, None] == targets, 0, distances)

    for chunk in iterate_chunks(len(rows), len(rows)):
        job.monitor.report_progress("hierarchy")
        chunk_clusters = np.unique(clusters[chunk])
        summing, to_rows = averaging[:, chunk][chunk_clusters], compute_distances(rows[chunk], rows)
        means[0, chunk_clusters] += summing @ to_rows @ averaging.T
        means[1, chunk_clusters] += summing @ (
            to_rows if rows is exemplars else compute_distances(rows[chunk], exemplars)
        )
    return means


def _run_ward_linkage(job: Job, means: Floats, masses: Floats) -> tuple[Ints, Floats]:
    """Run Ward's method by the nearest-neighbor chain, overwriting the mean distances `means`.

    Return each merge as one leaf from either side, and the merge heights.
    """
    count, masses, within = len(masses), masses.copy(), means.diagonal().copy()
    costs = means
    for row in range(count):
        gaps = np.maximum(means[row, row:] + means[row:, row] - within[row] - within[row:], 0)
        costs[row, row:] = costs[row:, row] = gaps / (1 / masses[row] + 1 / masses[row:])
    np.fill_diagonal(costs, np.inf)
    pairs, heights, chain = np.empty((count - 1, 2), np.int64), np.zeros(count), [0]
    levels = np.zeros(count)
    for merge in range(count - 1):
        job.monitor.report_progress("hierarchy", merge)
        while True:
            left, right = chain[-1], int(costs[chain[-1]].argmin())
            if len(chain) > 1 and costs[left, chain[-2]] <= costs[left, right]:
                break
            chain.append(right)
        (left, right), chain = sorted(chain[-2:]), chain[:-2] or [min(chain[-2:])]
        cost, total = costs[left, right], masses[left] + masses[right] + masses
        merged = sum((masses[side] + masses) / total * costs[side] for side in (left, right))
        costs[left] = costs[:, left] = np.maximum(merged - masses / total * cost, cost)
        costs[right] = costs[:, right] = np.inf
        masses[left] += masses[right]
        pairs[merge] = left, right
        heights[merge] = levels[left] = max(cost, levels[left], levels[right])
    return pairs, np.sqrt(heights[:-1])


def _run_graph_linkage(job: Job, labels: Ints, masses: Floats) -> tuple[Ints, Floats]:
    """Run average linkage on the graph. A height is 1 - mean affinity / maximum mean affinity, so
    disconnected components merge last, at 1."""
    space, count = job.unthresholded, len(masses)
    edges = compute_affinities(space if isinstance(space, GraphSpace) else convert_to_graph(space))
    kept = (labels[edges.rows] >= 0) & (labels[edges.columns] >= 0)
    edges = Affinities(edges.rows[kept], edges.columns[kept], edges.weights[kept])
    sizes = np.bincount(labels + 1, minlength=count + 1)[1:].astype(float)
    merges = compute_average_linkage(edges.between_groups(labels), sizes)
    leaves = list(range(count))
    for _, larger in merges.children.tolist():
        leaves.append(leaves[larger])
    roots = np.setdiff1d(np.arange(len(leaves)), merges.children)
    root_pairs = np.column_stack([np.full(len(roots) - 1, roots[0]), roots[1:]])
    heights = 1 - merges.strengths / merges.strengths.max(initial=1e-300)
    return np.array(leaves)[np.vstack([merges.children, root_pairs])], np.append(
        heights, 1 + 0 * roots[1:]
    )


def _build_linkage(pairs: Ints, heights: Floats) -> Floats:
    """Build a SciPy linkage matrix from merges given as `pairs` of leaves, one from either side."""
    count = len(pairs) + 1
    parents, sizes, rows = list(range(2 * count - 1)), [1] * count, []
    order = np.argsort(heights, kind="stable")
    for node, (pair, height) in enumerate(
        zip(pairs[order].tolist(), heights[order], strict=True), count
    ):
        roots = []
        for leaf in pair:
            while parents[leaf] != leaf:
                parents[leaf] = leaf = parents[parents[leaf]]
            parents[leaf] = node
            roots.append(leaf)
        sizes.append(sizes[roots[0]] + sizes[roots[1]])
        rows.append([*sorted(roots), height, sizes[-1]])
    return np.array(rows, float).reshape(-1, 4)


def _select_merge_exemplars(linkage: Floats, masses: Floats, losses: Floats | None) -> Ints:
    """Return for each merge the cluster whose exemplar minimizes its loss or, without `losses`, the
    choice of its heavier child. Overwrites `losses`, shape (clusters, exemplars)."""
    count = len(masses)
    members, best = [[leaf] for leaf in range(count)], list(range(count))
    weights = masses.tolist()
    for left, right in linkage[:, :2].astype(np.int64).tolist():
        left, right = (right, left) if weights[right] > weights[left] else (left, right)
        weights.append(weights[left] + weights[right])
        if losses is None:
            best.append(best[left])
            continue
        losses[members[left][0]] += losses[members[right][0]]
        members.append(merged := members[left] + members[right])
        members[left] = members[right] = []
        best.append(merged[int(losses[merged[0], merged].argmin())])
    return np.array(best[count:], np.int64)


def build_hierarchy(job: Job, labels: Ints, exemplars: Ints) -> Hierarchy:
    """Build the hierarchy. `labels` and `exemplars` refer to the job's rows."""
    job.monitor.report_progress("hierarchy")
    masses = np.bincount(labels + 1, job.weights, len(exemplars) + 1)[1:].astype(float)
    raw_masses, losses = masses, None
    masses = np.maximum(masses, _MIN_MASS_FRACTION * masses.max() or 1)
    if job.silhouette_scorer.is_defined:
        means, losses = _compute_mean_distances(
            job, _sample_clusters(job, labels, exemplars, raw_masses), exemplars
        )
        losses *= masses[:, None]
        linkage = _build_linkage(*_run_ward_linkage(job, means, masses))
    else:
        linkage = _build_linkage(*_run_graph_linkage(job, labels, masses))
    chosen = exemplars[_select_merge_exemplars(linkage, masses, losses)]
    return Hierarchy(linkage, job.kept[chosen] - (job.first_candidate or 0))
