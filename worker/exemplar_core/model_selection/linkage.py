"""Average linkage on a sparse graph: the groups with the strongest mean link merge first."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.graph import import_scipy_sparse

# A pair may merge if it is this nearly the best for both. Were it held to the very best, evenly
# thinning rows would merge one pair in each round.
_NEARLY = 0.97


class Affinities(NamedTuple):
    """Positive weights of links, each listed once in both directions."""

    rows: Ints
    columns: Ints
    weights: Floats

    def between_groups(self, labels: Ints) -> Affinities:
        """The summed weights between different labels."""
        rows, columns, count = labels[self.rows], labels[self.columns], labels.max() + 1
        is_cut = rows != columns
        entries = self.weights[is_cut], (rows[is_cut], columns[is_cut])
        summed = import_scipy_sparse().csr_array(entries, (count, count)).tocoo()
        return Affinities(summed.row, summed.col, summed.data)

    def cut_share(self, labels: Ints) -> float:
        """The share of a group's weight that leaves it, on average over the groups."""
        own = labels[self.rows]
        leaving = np.bincount(own, self.weights * (own != labels[self.columns]))
        return float(np.mean(leaving / np.maximum(np.bincount(own, self.weights), 1e-300)))


class Merges(NamedTuple):
    """As in SciPy, the leaves are the nodes below n, and merge m makes the node n + m."""

    n: int
    children: Ints  # [merge, 2], the smaller first
    strengths: Floats  # the mean link, and never more than that of a merge below
    conductances: Floats  # the weight between the children, as a share of the lighter one's

    def spans(self) -> tuple[Ints, Ints, Ints]:
        """For one tree: an order of the leaves, and each node's first place in it and its size."""
        sizes, children = [1] * self.n, self.children.tolist()
        for one, other in children:
            sizes.append(sizes[one] + sizes[other])
        starts = [0] * len(sizes)
        for node, (one, other) in reversed(list(enumerate(children, self.n))):
            starts[one], starts[other] = starts[node], starts[node] + sizes[one]
        return np.argsort(starts[: self.n]), np.array(starts), np.array(sizes)

    def labels(self, undone: Ints) -> Ints:
        """The groups once the smaller child of each of these merges is split off."""
        roots, children = list(range(self.n + len(self.children))), self.children.tolist()
        is_undone = np.isin(np.arange(len(children)), undone).tolist()
        for merge in range(len(children) - 1, -1, -1):
            for child in children[merge][is_undone[merge] :]:
                roots[child] = roots[self.n + merge]
        return np.unique(roots[: self.n], return_inverse=True)[1]


def _matching(links: Affinities, means: Floats, count: int, random: np.random.Generator) -> Ints:
    """The places of some links that share no end, and are nearly the best for both of theirs."""
    best = np.zeros(count)
    np.maximum.at(best, links.rows, means)
    is_good = means >= _NEARLY * np.maximum(best[links.rows], best[links.columns])
    good = random.permutation(np.flatnonzero(is_good & (links.rows < links.columns)))
    winners = np.full(count, -1)
    for ends in links.rows, links.columns:
        np.maximum.at(winners, ends[good], np.arange(len(good)))
    places = np.arange(len(good))
    has_won = (winners[links.rows[good]] == places) & (winners[links.columns[good]] == places)
    return np.asarray(good[has_won])


def compute_average_linkage(links: Affinities, sizes: Floats) -> Merges:
    """Many pairs merge in each round. Parts that no link joins stay apart."""
    n, random, sizes = len(sizes), create_generator(), sizes.astype(float)
    nodes, volumes, ceilings = (
        np.arange(n),
        np.bincount(links.rows, links.weights, n),
        np.inf + sizes,
    )
    children, strengths, conductances = [np.empty((0, 2), np.int64)], [sizes[:0]], [sizes[:0]]
    while len(links.rows):
        means = links.weights / (sizes[links.rows] * sizes[links.columns])
        chosen = _matching(links, means, len(nodes), random)
        ends = np.stack([links.rows[chosen], links.columns[chosen]], axis=1)
        ends = np.take_along_axis(ends, sizes[ends].argsort(axis=1, kind="stable"), axis=1)
        smaller, larger = ends.T
        children.append(nodes[ends])
        strengths.append(np.minimum(means[chosen], ceilings[ends].min(axis=1)))
        conductances.append(links.weights[chosen] / volumes[ends].min(axis=1))
        nodes[larger], ceilings[larger] = 2 * n - len(nodes) + np.arange(len(ends)), strengths[-1]
        sizes[larger] += sizes[smaller]
        volumes[larger] += volumes[smaller]
        is_left = np.ones(len(nodes), bool)
        is_left[smaller] = False
        places = is_left.cumsum() - 1
        places[smaller] = places[larger]
        nodes, sizes = nodes[is_left], sizes[is_left]
        volumes, ceilings = volumes[is_left], ceilings[is_left]
        links = links.between_groups(places)
    return Merges(n, np.vstack(children), np.hstack(strengths), np.hstack(conductances))
