"""The last step of the published method: each cluster's best member becomes its exemplar."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.simd import LANES, double_zeros, load, select, store, widen
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.tiles import (
    FORBIDDEN_THRESHOLD,
    allocate_scratch_tiles,
    fill_transposed_tile,
)
from exemplar_core.solver.problem import Problem, ProblemArrays


@kernel
def _fill_cluster_sums(
    counters: Ints,
    thread: int,
    arrays: ProblemArrays,
    labels: Floats,
    ranges: Floats,
    scratch: Floats,
    sums: Floats,
) -> None:
    """sums[k] = Σ weight_i · s(i, k) over k's cluster. `ranges` is each block's label range."""
    tile = scratch[thread]
    for other in parallel_range(counters, arrays.tiles.block_count, 1):
        block_sums, other_labels = double_zeros(), load(labels, other * LANES)
        for block in range(arrays.tiles.block_count):
            if ranges[0, block] <= ranges[1, other] and ranges[0, other] <= ranges[1, block]:
                fill_transposed_tile(arrays.tiles, block, other, tile)
                for row in range(block * LANES, (block + 1) * LANES):
                    similarity = widen(load(tile, (row & 15) * LANES))
                    weighted = select(
                        similarity > FORBIDDEN_THRESHOLD, similarity * arrays.weights[row], -np.inf
                    )
                    block_sums += select(other_labels == labels[row], weighted, 0)
        store(sums, other * LANES, block_sums)


def _compute_cluster_sums(problem: Problem, labels: Ints) -> Floats:
    space = problem.space
    if isinstance(space, GraphSpace):
        rows = space.rows
        is_internal = labels[rows] == labels[space.columns]
        columns, weighted = space.columns[is_internal], space.by_row.similarities[is_internal]
        edge_sums = np.bincount(columns, problem.weights[rows[is_internal]] * weighted, problem.n)
        covers_cluster = (
            np.bincount(columns, minlength=problem.n) == np.bincount(labels + 1)[labels + 1] - 1
        )
        return np.where(covers_cluster, edge_sums, -np.inf)
    padded = problem.pad_to_blocks(labels, labels[-1], np.float64)
    by_block, sums = padded.reshape(-1, LANES), np.empty(len(padded))
    ranges = np.array([by_block.min(axis=1), by_block.max(axis=1)])
    threads.run_parallel(
        _fill_cluster_sums,
        problem.arrays,
        padded,
        ranges,
        allocate_scratch_tiles(),
        sums,
        work=problem.work / 4,
    )
    return sums[: problem.n]


def complete_cover(problem: Problem, exemplars: Ints) -> Ints:
    """Return `exemplars` plus the best candidate of each uncovered row of positive weight."""
    if problem.space.is_complete:
        return exemplars
    is_uncovered = (problem.space.find_nearest_exemplars(exemplars).labels < 0) & (
        problem.weights > 0
    )
    exemplars = np.union1d(exemplars, np.flatnonzero(is_uncovered & problem.is_candidate))
    if (is_uncovered & ~problem.is_candidate).any():
        is_uncovered &= (
            problem.space.find_nearest_exemplars(exemplars).labels < 0
        ) & ~problem.is_candidate
        candidates = np.flatnonzero(problem.is_candidate)
        nearest_candidates = candidates[
            problem.space.find_nearest_exemplars(candidates).labels[is_uncovered]
        ]
        exemplars = np.union1d(exemplars, nearest_candidates)
    return exemplars


def find_medoids(problem: Problem, costs: Floats, exemplars: Ints) -> Ints:
    """Assign rows to `exemplars`, and return each cluster's medoid, in ascending order."""
    labels = problem.space.assign_rows(exemplars).labels
    scores = np.where(problem.is_candidate, _compute_cluster_sums(problem, labels) - costs, -np.inf)
    scores[problem.is_forced] = np.inf
    return select_best_members(labels, scores, len(exemplars))


def select_best_members(labels: Ints, scores: Floats, count: int) -> Ints:
    """Return each cluster's row with the highest `scores`, sorted. The earlier row wins a tie."""
    best = np.full(count + 1, -np.inf)
    np.maximum.at(best, labels, scores)
    best_rows = np.flatnonzero((scores == best[labels]) & (labels >= 0))
    return np.sort(best_rows[np.unique(labels[best_rows], return_index=True)[1]])
