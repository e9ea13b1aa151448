"""The communities of a graph, by the Louvain method (Blondel and others 2008)."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.model_selection.linkage import Affinities, compute_average_linkage
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.spanning_tree import find_component_roots

# A level ends after so many sweeps, or after one that moves a smaller share of its nodes.
_MOST_SWEEPS, _FEW_MOVES = 20, 1e-3
_HIGHEST_RESOLUTION = 2.0**30
# Two rewirings of one graph differ by less than this in modularity.
_CLEARER = 0.04


def compute_affinities(graph: GraphSpace) -> Affinities:
    """Positive similarities are the weights. Others weigh less the further they are below the
    highest: half as much at the median."""
    weights = graph.values
    if weights.min(initial=1) < 0 or not weights.any():
        weights = 1 / (1 + (graph.self_similarity - weights) / graph.scale)
    weights = np.maximum(weights / weights.max(initial=0), 1e-100)
    ends = np.append(graph.rows, graph.columns), np.append(graph.columns, graph.rows)
    return Affinities(*ends, np.tile(weights, 2)).between_groups(np.arange(graph.n))


@kernel
def _sweep(
    links: tuple[Ints, Ints, Floats], volumes: Floats, price: float, labels: Ints, sums: Floats
) -> int:
    """Move each node to the label where modularity gains most, and count the moves.

    `sums` is [(volume, scratch of zeros), label]. A pair costs `price` times both volumes.
    """
    (starts, columns, weights), totals, pulls, moves = links, sums[0], sums[1], 0
    for node in range(len(labels)):
        for at in range(starts[node], starts[node + 1]):
            pulls[labels[columns[at]]] += weights[at]
        best, cost = labels[node], price * volumes[node]
        totals[best] -= volumes[node]
        most = pulls[best] - cost * totals[best]
        for at in range(starts[node], starts[node + 1]):
            label = labels[columns[at]]
            gain = pulls[label] - cost * totals[label]
            if pulls[label] > 0 and gain > most:
                best, most = label, gain
            pulls[label] = 0
        totals[best] += volumes[node]
        moves += best != labels[node]
        labels[node] = best
    return moves


def _louvain(links: Affinities, n: int, resolution: float, monitor: Monitor) -> Ints:
    volumes, labels = np.bincount(links.rows, links.weights, n).astype(float), np.arange(n)
    price = resolution / (volumes.sum() or 1)
    while True:
        count = len(volumes)
        starts = np.searchsorted(links.rows, np.arange(count + 1))
        by_row = starts, links.columns.astype(np.int32), links.weights.astype(float)
        moved, sums = np.arange(count), np.stack([volumes, np.zeros(count)])
        for _ in range(_MOST_SWEEPS):
            monitor.report_progress("communities", None, count)
            if _sweep(by_row, volumes, price, moved, sums) <= _FEW_MOVES * count:
                break
        # A community that a move has cut in two becomes two.
        is_inner = moved[links.rows] == moved[links.columns]
        parts = find_component_roots(count, links.rows[is_inner], links.columns[is_inner])
        moved = np.unique(parts, return_inverse=True)[1]
        if moved.max() + 1 == count:
            return labels
        labels, volumes = moved[labels], np.bincount(moved, volumes).astype(float)
        links = links.between_groups(moved)


def communities(links: Affinities, n: int, count: int | None, monitor: Monitor) -> Ints:
    """Each is connected. For a count, finer ones are found and merged, as far as links allow."""
    labels, resolution = _louvain(links, n, 1.0, monitor), 1.0
    if not count:
        return labels
    while labels.max() + 1 < count:
        resolution *= 2
        is_last = resolution > _HIGHEST_RESOLUTION
        labels = np.arange(n) if is_last else _louvain(links, n, resolution, monitor)
    merges = compute_average_linkage(
        links.between_groups(labels), np.bincount(labels).astype(float)
    )
    # A merge is no stronger than those below it, and comes later, so these include all above.
    by_strength = np.argsort(-merges.strengths, kind="stable")
    return merges.labels(by_strength[merges.n - count :])[labels]


def modularity(links: Affinities, labels: Ints) -> float:
    """The share of the weight within communities, beyond what their volumes give by chance."""
    own, total = labels[links.rows], links.weights.sum() or 1.0
    within = links.weights[own == labels[links.columns]].sum()
    return float(within / total - ((np.bincount(own, links.weights) / total) ** 2).sum())


def beats_rewiring(links: Affinities, labels: Ints, monitor: Monitor) -> bool:
    """Whether the communities are clearer than those of the graph with its links' ends shuffled."""
    is_once, n = links.rows < links.columns, len(labels)
    ends = create_generator().permutation(np.append(links.rows[is_once], links.columns[is_once]))
    weights = np.tile(links.weights[is_once], 2)
    rewired = Affinities(ends, np.roll(ends, len(ends) // 2), weights).between_groups(np.arange(n))
    by_chance = modularity(rewired, _louvain(rewired, n, 1.0, monitor))
    return modularity(links, labels) > by_chance + _CLEARER
