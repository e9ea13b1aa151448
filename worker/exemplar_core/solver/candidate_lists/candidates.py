"""Candidate lists: for each cluster, a few members that could replace or join its exemplar.

Most are the members nearest the cluster's center. Some lie at increasing distances from the current
exemplar, in case the center is misleading. The rest have a high loss, and could split the cluster.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.grouping import Groups
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal, kernel
from exemplar_core.runtime.simd import (
    LANES,
    double_zeros,
    load,
    multiply_add,
    reduce_sum,
    select,
    store,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.exact import pack_rows

CENTRAL_COUNT, BY_RANK_COUNT, BY_LOSS_COUNT = 17, 7, 7
CANDIDATES_PER_CLUSTER = 1 + CENTRAL_COUNT + BY_RANK_COUNT + BY_LOSS_COUNT
_NO_INDEX = -1


class CandidateList(NamedTuple):
    starts: Ints  # per cluster, in `rows`. Its exemplar comes first.
    rows: Ints
    packed: Floats


class RowArrays(NamedTuple):
    values: Floats
    weights: Floats
    losses: Floats  # unweighted, on the scale of the costs
    costs: Floats  # +inf for a row that is no candidate


@jit_inline_llvm
def _compute_squared_distance(row: Floats, point: Floats) -> float:
    """Return the squared Euclidean distance, skipping NaN coordinates."""
    vector_end, squares = len(row) & -LANES, double_zeros()
    for index in range(0, vector_end, LANES):
        differences = load(row, index) - load(point, index)
        squares = select(
            differences == differences, multiply_add(differences, differences, squares), squares
        )
    running_sum = float(reduce_sum(squares)) if vector_end else 0.0
    for dim in range(vector_end, len(row)):
        difference = row[dim] - point[dim]
        running_sum += difference * difference if difference == difference else 0.0
    return running_sum


@jit_inline_llvm
def _add_scaled_difference(row: Floats, point: Floats, factor: float, sums: Floats) -> None:
    vector_end = len(row) & -LANES
    for index in range(0, vector_end, LANES):
        differences = load(row, index) - load(point, index)
        store(
            sums,
            index,
            multiply_add(
                select(differences == differences, differences, 0), factor, load(sums, index)
            ),
        )
    for dim in range(vector_end, len(row)):
        difference = row[dim] - point[dim]
        sums[dim] += factor * difference if difference == difference else 0.0


@jit_internal
def _find_center(rows: RowArrays, members: Ints, exemplar: int, center: Floats) -> float:
    """Model each member's loss as c_i · |row_i - exemplar|², and write the minimizer to `center`.
    That is the mean for squared distances, and a Weiszfeld step towards the median for plain ones.
    Return the curvature Σ c_i."""
    origin, curvature, weight = rows.values[exemplar], 0.0, 0.0
    center[:] = 0
    for row in members:
        coefficient = (
            rows.weights[row]
            * rows.losses[row]
            / _compute_squared_distance(rows.values[row], origin)
        )
        if 0 < coefficient < np.inf:
            _add_scaled_difference(rows.values[row], origin, coefficient, center)
            curvature, weight = curvature + coefficient, weight + rows.weights[row]
    if curvature:
        curvature *= 1 + rows.weights[exemplar] / weight
    for dim in range(len(center)):
        center[dim] = origin[dim] + (center[dim] / curvature if curvature else 0.0)
    return curvature


@jit_internal
def _pick_central(
    rows: RowArrays, members: Ints, center: Floats, curvature: float, keys: Floats, picked: Ints
) -> None:
    keys[:] = np.inf
    for row in members:
        key = rows.costs[row] + curvature * _compute_squared_distance(rows.values[row], center)
        slot = CENTRAL_COUNT - 1
        if key < keys[slot]:
            while slot and key < keys[slot - 1]:
                keys[slot], picked[slot] = keys[slot - 1], picked[slot - 1]
                slot -= 1
            keys[slot], picked[slot] = key, row


@jit_internal
def _pick_by_rank(rows: RowArrays, members: Ints, offset: float, picked: Ints) -> None:
    """Pick members by distance rank: the nearest of every m-th has a rank of about m."""
    for slot in range(BY_RANK_COUNT):
        stride, min_loss = int((len(members) / 2) ** ((slot + offset) / BY_RANK_COUNT)) + 1, np.inf
        for index in range(int(offset * 1e6) % stride, len(members), stride):
            row = members[index]
            if 0 < rows.losses[row] < min_loss and rows.costs[row] < np.inf:
                min_loss, picked[slot] = rows.losses[row], row


@jit_inline_llvm
def _get_sampling_weight(rows: RowArrays, row: int) -> float:
    """The added 0.1 keeps light candidates, which may lie among rows with a high loss."""
    return float((rows.weights[row] + 0.1) * rows.losses[row]) if rows.costs[row] < np.inf else 0.0


@jit_internal
def _pick_by_loss(rows: RowArrays, members: Ints, offset: float, picked: Ints) -> None:
    """Sample `members` systematically, with probability proportional to their loss."""
    total_weight, running_sum, slot = 0.0, 0.0, 0
    for row in members:
        total_weight += _get_sampling_weight(rows, row)
    for row in members:
        running_sum += _get_sampling_weight(rows, row)
        while slot < BY_LOSS_COUNT and running_sum > (slot + offset) / BY_LOSS_COUNT * total_weight:
            picked[slot], slot = row, slot + 1


@jit_internal
def _pick_all(rows: RowArrays, members: Ints, picked: Ints) -> bool:
    """Write all candidates among `members` to `picked`. Return False if they do not fit."""
    count = 0
    for row in members:
        if rows.costs[row] < np.inf:
            if count == len(picked):
                picked[:] = _NO_INDEX
                return False
            picked[count], count = row, count + 1
    return True


@kernel
def _pick_candidates(
    counters: Ints,
    thread: int,
    rows: RowArrays,
    groups: Groups,
    offsets: Floats,
    scratch: Floats,
    out: Ints,
) -> None:
    """Fill `out`, whose rows start as the exemplar and then `_NO_INDEX`, without duplicates."""
    center, keys = scratch[thread, : rows.values.shape[1]], scratch[thread, rows.values.shape[1] :]
    for cluster in parallel_range(counters, len(out), 1):
        members = groups.rows[groups.starts[cluster] : groups.starts[cluster + 1]]
        picked, offset = out[cluster], offsets[cluster]
        if not _pick_all(rows, members, picked[1:]):
            curvature = _find_center(rows, members, picked[0], center)
            _pick_central(rows, members, center, curvature, keys, picked[1:])
            _pick_by_rank(rows, members, offset, picked[1 + CENTRAL_COUNT :])
            _pick_by_loss(rows, members, offset, picked[1 + CENTRAL_COUNT + BY_RANK_COUNT :])
        for slot in range(1, CANDIDATES_PER_CLUSTER):
            for earlier in range(slot if picked[slot] != _NO_INDEX else 0):
                if picked[slot] == picked[earlier]:
                    picked[slot] = _NO_INDEX


def build_candidate_list(
    rows: RowArrays, groups: Groups, exemplars: Ints, rng: np.random.Generator
) -> CandidateList:
    picked = np.full((len(exemplars), CANDIDATES_PER_CLUSTER), _NO_INDEX)
    picked[:, 0] = exemplars
    # A cache line apart, as each thread writes to its own for every row.
    scratch = np.empty((threads.get_thread_count(), rows.values.shape[1] + CENTRAL_COUNT + LANES))
    threads.run_parallel(
        _pick_candidates,
        rows,
        groups,
        rng.random(len(exemplars)),
        scratch,
        picked,
        work=rows.values.size,
    )
    is_listed = picked != _NO_INDEX
    starts, listed = np.append(0, is_listed.sum(axis=1).cumsum()), picked[is_listed]
    return CandidateList(starts, listed, pack_rows(rows.values, listed))
