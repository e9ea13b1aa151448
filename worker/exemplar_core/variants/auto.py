"""The natural groups: how many there are, and whether they are compact or curved.

Compact groups are those of `adaptive`, or of `ap` at a count. Curved ones follow the valleys
between the rows, or a graph's communities. The evidence in `model_selection/` picks one kind, or
none.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.jobs.medoids import find_medoid
from exemplar_core.model_selection.communities import (
    beats_rewiring,
    communities,
    compute_affinities,
)
from exemplar_core.model_selection.compact import (
    Evidence,
    evidence_over,
    has_valleys,
    over_references,
)
from exemplar_core.model_selection.curved import CurvedGroups
from exemplar_core.model_selection.ruler import Ruler
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.leaf_order import build_leaf_order
from exemplar_core.similarity.matrix import convert_to_graph
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import compute_kd_order, supports_tree_search
from exemplar_core.similarity.space import Assignment, Space
from exemplar_core.solver.dendrogram import check_count
from exemplar_core.solver.strategy.base import SolverResult
from exemplar_core.variants.plain import solve_ap

# The most rows that valleys are sought among: with few columns, and where all pairs are held.
_MOST_BOXED, _MOST_HELD = 20_000, 3000
# Cells of the coordinates on which compact clusters' borders are judged.
_MOST_CELLS = 4_000_000
# Rows that are set against the references: so many for each cluster, within these limits.
_ROWS_PER_CLUSTER, _FEWEST_COMPARED, _MOST_COMPARED, _REFERENCE_EFFORT = 20, 1000, 4000, 0.1
# Kaufman and Rousseeuw's "strong structure". It speaks for rows that are too few for other tests.
_STRONG_SILHOUETTE = 0.71
# More clusters than these, on faint evidence, are the small clumps that chance makes.
_MOST_FAINT = 10
# The tree is built to cut little, so compact clusters with valleys may cut this much more.
_CUT_ALLOWANCE = 2.2


def _sampled(job: Job, rows: Ints, most: int) -> Ints:
    if len(rows) > most:
        job.monitor.record_approximation("sampled_groups")
    return create_generator().permutation(rows)[:most]


def _named(solution: Solution, geometry: str) -> Solution:
    solution.parameters = {"geometry": geometry, "n_clusters": len(solution.exemplars)}
    solution.equivalent_preference = None  # this variant takes no preference
    return solution


def _by_labels(
    job: Job, exemplars: Ints, labels: Ints, similarities: Floats, anchors: Ints
) -> Solution:
    """New rows will take the label of their nearest anchor."""
    ranks = np.append(np.argsort(np.argsort(exemplars)), -1)
    exemplars, assignment = np.sort(exemplars), Assignment(ranks[labels], similarities)
    solution = Solution(exemplars, assignment, None, SolverResult(exemplars, True, 0), None)
    solution.rule, solution.anchors = "neighbor", np.union1d(anchors, exemplars)
    solution.arrays = {
        "labels": assignment.labels[solution.anchors],
        "similarities": similarities[solution.anchors],
        "is_direct": np.array([job.silhouette_scorer.is_defined], np.int64),
    }
    return _named(solution, "curved")


def _curved(job: Job, sample: Ints, sample_labels: Ints) -> Solution | None:
    """Each row joins its nearest sampled row's group. None if some group may have no exemplar."""
    job.monitor.report_progress("assignment")
    space, count = job.space, int(sample_labels.max()) + 1
    labels = sample_labels[space.assign_rows(sample).labels][space.find_first_identical()]
    if len(np.unique(labels[job.roles != Role.NEVER])) < count:
        return None
    rows, starts = group_rows(labels, count)
    exemplars = np.array([find_medoid(job, members) for members in np.split(rows, starts[1:-1])])
    similarities = space.compute_pair_similarities(np.arange(space.n), exemplars[labels])
    similarities[exemplars] = space.self_similarity
    return _by_labels(job, exemplars, labels, similarities, sample)


def _at_count(job: Job, count: int) -> Solution:
    counted = replace(job, options=replace(job.options, n_clusters=count))
    counted.formulation = job.formulation
    return solve_ap(counted)


def _evidence(job: Job, ruler: Ruler, rows: Ints, count: int) -> Evidence:
    """Whether so many clusters are tighter than they would be by chance."""
    size = int(np.clip(_ROWS_PER_CLUSTER * count, _FEWEST_COMPARED, _MOST_COMPARED))
    rows = _sampled(job, rows, size)
    points, n = ruler.coordinates(rows), len(rows)
    options = Options(n_clusters=min(count, max(n // 4, 2)), effort=_REFERENCE_EFFORT)

    def loss_of(cloud: Floats, metric: str = "sqeuclidean") -> float:
        job.monitor.report_progress("references")
        space = PointSpace(np.ascontiguousarray(cloud) + 0.0, metric)
        trial = Job.from_space(space, options, Monitor())
        is_exact = trial.formulation.n_distinct <= (options.n_clusters or 0)
        return 0.0 if is_exact else -solve_ap(trial).compute_net_similarity(trial)

    found = over_references(points, loss_of) if np.ptp(points, axis=0).any() else Evidence.NONE
    if found is Evidence.CLEAR or (levels := _level_columns(job)) is None or levels.max() < 0:
        return found
    assert isinstance(job.space, PointSpace)
    values, metric, random = job.space.values[rows], job.space.metric, create_generator()

    def tightness(is_shuffled: bool = True) -> float:
        cloud = values.copy()
        for column in np.unique(levels[levels >= 0]) if is_shuffled else ():
            cloud[:, levels == column] = random.permutation(values[:, levels == column])
        return -float(np.log(loss_of(cloud, metric) + 1e-300))

    return max(found, evidence_over(tightness(False), tightness, n))


def _level_columns(job: Job) -> Ints | None:
    return None if job.encoding is None else job.encoding.level_columns


def _without_levels(job: Job) -> Space:
    """The gaps between a column's categories or few values are no valleys."""
    if (levels := _level_columns(job)) is None:
        return job.space
    assert isinstance(job.space, PointSpace)
    values = job.space.values.compress(levels < 0, axis=1)
    if not job.space.metric_spec.accepts_mixed_columns:
        return PointSpace(values, job.space.metric)
    cells, weights = values[:, ::2], values[:, 1::2]
    centres = np.nansum(cells, axis=0) / np.maximum((~np.isnan(cells)).sum(axis=0), 1)
    return PointSpace(np.where(np.isnan(cells), centres, cells) * weights + 0.0, "euclidean")


def _on_all_pairs(job: Job, search: Callable[[Job], Solution]) -> Solution:
    space, count = _without_levels(job), job.options.n_clusters
    ruler = Ruler(space)
    rows = np.flatnonzero(job.weights > 0) if job.weights.any() else np.arange(space.n)
    distinct = np.unique(space.find_first_identical()[rows])
    if len(distinct) == 1 and not count:
        return _named(_at_count(job, 1), "none")
    compact = _named(solve_ap(job) if count else search(job), "compact")
    labels, found = compact.assignment.labels, len(compact.exemplars)
    sample = _sampled(job, distinct, _MOST_BOXED if supports_tree_search(space) else _MOST_HELD)
    if found == 1 or (count or 0) >= len(sample):
        return compact
    sample = (
        sample[compute_kd_order(space, sample)] if supports_tree_search(space) else np.sort(sample)
    )
    curved = CurvedGroups(ruler.among(sample), job.monitor, count or 0)
    judged = _sampled(job, rows, max(_MOST_CELLS // getattr(space, "dims", 256), _MOST_HELD))
    is_parted = has_valleys(ruler.coordinates(judged), labels[judged])
    rival = curved.at_count(count) if count else curved.sure
    cuts = [curved.links.cut_share(one) for one in (labels[sample], rival)]
    if count or (is_parted and rival.max() + 1 == found):
        is_curved = cuts[0] > cuts[1] * (_CUT_ALLOWANCE if is_parted else 1 + 1e-9)
    else:
        is_curved = rival.max() + 1 > (found if is_parted else 1)
    if is_curved and (solution := _curved(job, sample, rival)):
        return solution
    if count or is_parted or rival.any():
        return compact
    silhouette = job.silhouette_scorer.score_labels(labels, found)
    if silhouette and silhouette.cluster_mean >= _STRONG_SILHOUETTE:
        return compact
    evidence = _evidence(job, ruler, rows, found)
    compact.is_faint = evidence is Evidence.FAINT and found <= _MOST_FAINT
    is_found = compact.is_faint or evidence is Evidence.CLEAR
    return compact if is_found else _named(_at_count(job, 1), "none")


def _on_links(job: Job) -> Solution:
    """An exemplar is the row with the most weight of links within its community. A row's
    similarity is the weakest step on its best path there."""
    graph = job.space if isinstance(job.space, GraphSpace) else convert_to_graph(job.space)
    links, count, n = compute_affinities(graph), job.options.n_clusters, graph.n
    if count:
        check_count(count, job.roles, 0)
    labels = communities(links, n, count, job.monitor)
    has_groups = count or beats_rewiring(links, labels, job.monitor)
    if not has_groups:
        labels = communities(links, n, 1, job.monitor)
    if count:
        check_count(count, job.roles, int(labels.max()) + 1)
    is_inner = labels[links.rows] == labels[links.columns]
    merits = np.bincount(links.rows, links.weights * is_inner * job.weights[links.columns], n)
    ranked = np.lexsort((-merits, labels))
    exemplars = ranked[np.flatnonzero(np.diff(labels[ranked], prepend=-1))]
    is_inner = labels[graph.rows] == labels[graph.columns]
    inner = graph.rows[is_inner], graph.columns[is_inner], graph.values[is_inner]
    chain = build_leaf_order(GraphSpace.from_edges(*inner, n, directed=True))
    similarities = chain.compute_best_path_similarities(exemplars, job.space.self_similarity)
    solution = _by_labels(job, exemplars, labels, similarities, np.arange(n))
    is_split = (np.bincount(labels) > 1).sum() > 1
    return solution if has_groups or is_split else _named(solution, "none")


def solve_auto(job: Job, search: Callable[[Job], Solution]) -> Solution:
    """`search` finds the compact clusters of the best silhouette."""
    if job.options.similarity_threshold is not None:
        return _named(solve_ap(job), "compact")
    if not job.silhouette_scorer.is_defined:
        is_free = (job.roles == Role.ALLOWED).all() and job.weights.all()
        return _on_links(job) if is_free else _named(solve_ap(job), "compact")
    if (job.roles == Role.ALWAYS).any():
        return _named(solve_ap(job) if job.options.n_clusters else search(job), "compact")
    return _on_all_pairs(job, search)
