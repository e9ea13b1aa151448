"""Edges and losses between rows and the listed candidates near them."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.grouping import Groups
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.simd import (
    LANES,
    count_trailing_zeros,
    load,
    pack_mask,
    select,
    store,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.exact import (
    QUARTER,
    DistanceFormula,
    fill_exact_quarter,
    fill_exact_tile,
    pack_block,
)
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import Assignment
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE, TILE_SIZE
from exemplar_core.solver.candidate_lists.candidates import CANDIDATES_PER_CLUSTER, CandidateList

# Capacity for the candidates of a row's two nearest clusters, and the best of the others.
_MAX_DEGREE = 5 * CANDIDATES_PER_CLUSTER // 2
_CHUNK_ROWS, _MAX_DISTANCE = 256, float(MAX_SCALED_DISTANCE)


class _Query(NamedTuple):
    values: Floats
    rows: Ints
    near: Assignment  # [index in `rows`, rank]: clusters, and similarities to their exemplars
    radii: Floats  # per index in `rows`: the maximum distance to a candidate
    row_indices: Ints  # per candidate: its index in `rows`
    scale: float


class _AdjacencyLists(NamedTuple):
    """Each row has _MAX_DEGREE slots, of which it uses `degrees`."""

    degrees: Ints
    columns: Ints
    similarities: Floats


@jit_inline_llvm
def _add_edge(
    query: _Query, lists: _AdjacencyLists, index: int, candidate: int, distance: float
) -> None:
    position = index * _MAX_DEGREE + lists.degrees[index]
    if query.row_indices[candidate] != index and lists.degrees[index] < _MAX_DEGREE:
        lists.columns[position] = query.row_indices[candidate]
        lists.similarities[position] = 0 - min(distance / query.scale, _MAX_DISTANCE)
        lists.degrees[index] += 1


@jit_inline_llvm
def _add_exemplar_edges(
    candidate_list: CandidateList, query: _Query, index: int, lists: _AdjacencyLists
) -> None:
    clusters, similarities = query.near.labels[index], query.near.similarities[index]
    for rank, cluster in enumerate(clusters):
        if cluster >= 0 and similarities[rank] > -np.inf:
            _add_edge(query, lists, index, candidate_list.starts[cluster], -similarities[rank])


@jit_inline_llvm
def _list_clusters(labels: Ints, is_listed: Bools, out: Ints) -> int:
    """Write the distinct `labels` to `out` by rank; return their count. `is_listed` is scratch."""
    count = 0
    for rank in range(labels.shape[1]):
        for cluster in labels[:, rank]:
            if cluster >= 0 and not is_listed[cluster]:
                is_listed[cluster], out[count] = True, cluster
                count += 1
    for cluster in out[:count]:
        is_listed[cluster] = False
    return count


@kernel
def _fill_edges(
    counters: Ints,
    thread: int,
    formula: DistanceFormula,
    candidate_list: CandidateList,
    query: _Query,
    scratch: tuple[Floats, Bools, Ints],
    lists: _AdjacencyLists,
) -> None:
    """Add edges from each row to the exemplars of its nearest clusters, and to their other
    candidates within its radius. Rows are processed in fours, which load each candidate once."""
    strips, block = scratch[0][thread], scratch[0][thread, TILE_SIZE:]
    is_listed, clusters, n = scratch[1][thread], scratch[2][thread], len(query.rows)
    for start in parallel_range(counters, n, _CHUNK_ROWS):
        for first in range(start, min(start + _CHUNK_ROWS, n), QUARTER):
            if first % LANES == 0:
                pack_block(query.values, query.rows, first, block)
            end = min(first + QUARTER, n)
            for index in range(first, end):
                _add_exemplar_edges(candidate_list, query, index, lists)
            count = _list_clusters(query.near.labels[first:end], is_listed, clusters)
            for cluster in clusters[:count]:
                low, high = candidate_list.starts[cluster] + 1, candidate_list.starts[cluster + 1]
                for position in range(low & -LANES, high if low < high else 0, LANES):
                    candidates = candidate_list.packed[position * formula.dims :]
                    fill_exact_quarter(formula, candidates, block, first % LANES, strips)
                    lanes = (-1 << max(low - position, 0)) & (
                        (1 << min(high - position, LANES)) - 1
                    )
                    for index in range(first, end):
                        strip = strips[(index - first) * LANES :]
                        mask = lanes & pack_mask(load(strip, 0) <= query.radii[index])
                        while mask:
                            lane = count_trailing_zeros(mask)
                            _add_edge(query, lists, index, position + lane, strip[lane])
                            mask &= mask - 1


@kernel
def _compact_lists(lists: _AdjacencyLists) -> None:
    end = 0
    for index, degree in enumerate(lists.degrees):
        for position in range(index * _MAX_DEGREE, index * _MAX_DEGREE + degree):
            lists.columns[end], lists.similarities[end] = (
                lists.columns[position],
                lists.similarities[position],
            )
            end += 1


def build_candidate_graph(
    candidate_list: CandidateList, space: PointSpace, rows: Ints, near: Assignment, radii: Floats
) -> GraphSpace:
    """Return the row-to-candidate graph on the scale of `space`. `rows` is sorted and includes all
    listed candidates.

    `near` ranks each row's clusters, with a similarity of -inf to a forbidden exemplar.
    """
    capacity, purpose = len(rows) * _MAX_DEGREE, "its links to candidates"
    degrees = np.zeros(len(rows), np.int64)
    lists = _AdjacencyLists(
        degrees, allocate(capacity, np.int32, purpose), allocate(capacity, np.float32, purpose)
    )
    row_indices = np.searchsorted(rows, candidate_list.rows)
    query = _Query(space.values, rows, near, radii, row_indices, space.scale)
    scratch = (
        np.empty((threads.get_thread_count(), TILE_SIZE + space.dims * LANES)),
        np.zeros((threads.get_thread_count(), len(candidate_list.starts) + TILE_SIZE), bool),
        np.empty((threads.get_thread_count(), QUARTER * near.labels.shape[1] + LANES), np.int64),
    )
    work = capacity * space.dims
    threads.run_parallel(
        _fill_edges, space.formula, candidate_list, query, scratch, lists, work=work
    )
    _compact_lists(lists)
    starts = np.append(0, degrees.cumsum())
    return GraphSpace.from_scaled_edges(
        starts, lists.columns[: starts[-1]], lists.similarities[: starts[-1]]
    )


@kernel
def _sum_losses(
    counters: Ints,
    thread: int,
    formula: DistanceFormula,
    candidate_list: CandidateList,
    query: tuple[Floats, Floats, Groups, float, float],
    scratch: Floats,
    out: Floats,
) -> None:
    values, weights, groups, max_distance, outlier_distance = query
    tile, sums, block = (
        scratch[thread],
        scratch[thread, TILE_SIZE:],
        scratch[thread, TILE_SIZE + 4 * LANES :],
    )
    for cluster in parallel_range(counters, len(groups.starts) - 1, 1):
        members = groups.rows[groups.starts[cluster] : groups.starts[cluster + 1]]
        first, end = candidate_list.starts[cluster], candidate_list.starts[cluster + 1]
        sums[: 4 * LANES] = 0
        for position in range(0, len(members), LANES):
            pack_block(values, members, position, block)
            for start in range(first & -LANES, end, LANES):
                fill_exact_tile(formula, candidate_list.packed[start * formula.dims :], block, tile)
                strip_sums = load(sums, start - (first & -LANES))
                for lane, row in enumerate(members[position : position + LANES]):
                    distance = load(tile, lane * LANES)
                    if weights[row]:
                        strip_sums += (
                            select(distance > max_distance, outlier_distance, distance)
                            * weights[row]
                        )
                store(sums, start - (first & -LANES), strip_sums)
        for candidate in range(first, end):
            out[candidate] = sums[candidate - (first & -LANES)]


def compute_cluster_losses(
    candidate_list: CandidateList,
    space: PointSpace,
    weights: Floats,
    groups: Groups,
    outlier_distance: float,
) -> Floats:
    """Return, per candidate, its cluster's loss with it as the exemplar, on the scale of `space`. A
    row beyond the threshold counts as at `outlier_distance`."""
    out = np.empty(len(candidate_list.rows))
    scratch = np.empty((threads.get_thread_count(), TILE_SIZE + (4 + space.dims) * LANES))
    query, work = (
        (space.values, weights, groups, space.max_distance_with_tolerance, outlier_distance),
        4 * space.values.size,
    )
    threads.run_parallel(_sum_losses, space.formula, candidate_list, query, scratch, out, work=work)
    return out / space.scale
