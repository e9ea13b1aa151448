"""Locality ordering: each block of 16 rows is compact, so its rows share their active columns."""

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import allocating_kernel, jit_inline_llvm, jit_internal
from exemplar_core.runtime.simd import LANES, load, multiply_add, reduce_sum, store, zeros
from exemplar_core.runtime.threads import parallel_range

# The direction of a split is fitted to at most this many rows.
_SAMPLE_SIZE = 2048
_REFINEMENTS = 3
_MIN_PARALLEL_ROWS = 4000


@jit_inline_llvm
def _compute_dot(features: Floats, row: int, direction: Floats) -> float:
    accumulator = zeros()
    for offset in range(0, len(direction), LANES):
        accumulator = multiply_add(
            load(features[row], offset), load(direction, offset), accumulator
        )
    return float(reduce_sum(accumulator))


@jit_inline_llvm
def _add_scaled(target: Floats, source: Floats, factor: float) -> None:
    for offset in range(0, len(target), LANES):
        store(target, offset, multiply_add(load(source, offset), factor, load(target, offset)))


@jit_internal
def _find_farthest(features: Floats, rows: Ints, stride: int, origin: int) -> int:
    """Return the row farthest from `origin` among `rows[::stride]`."""
    max_distance, farthest_row = -1.0, origin
    for position in range(0, len(rows), stride):
        accumulator = zeros()
        for offset in range(0, features.shape[1], LANES):
            difference = load(features[rows[position]], offset) - load(features[origin], offset)
            accumulator = multiply_add(difference, difference, accumulator)
        if reduce_sum(accumulator) > max_distance:
            max_distance, farthest_row = reduce_sum(accumulator), rows[position]
    return farthest_row


@jit_internal
def _run_two_means(features: Floats, rows: Ints, centers: Floats, direction: Floats) -> float:
    """Set `direction` to the difference of two centers. Return the boundary's projection on it."""
    stride = 1 + len(rows) // _SAMPLE_SIZE
    first_seed = _find_farthest(features, rows, stride, rows[0])
    second_seed = _find_farthest(features, rows, stride, first_seed)
    centers[:] = 0
    _add_scaled(centers[0], features[first_seed], 1.0)
    _add_scaled(centers[1], features[second_seed], 1.0)
    left_count, right_count, boundary = 1, 1, 0.0
    for refinement in range(_REFINEMENTS + 1):
        direction[:] = 0
        _add_scaled(direction, centers[1], 1 / right_count)
        _add_scaled(direction, centers[0], -1 / left_count)
        boundary = (
            _compute_dot(centers, 0, direction) / left_count
            + _compute_dot(centers, 1, direction) / right_count
        ) / 2
        if refinement == _REFINEMENTS:
            break
        centers[:] = 0
        left_count = right_count = 0
        for position in range(0, len(rows), stride):
            side = int(_compute_dot(features, rows[position], direction) > boundary)
            _add_scaled(centers[side], features[rows[position]], 1.0)
            left_count, right_count = left_count + 1 - side, right_count + side
        if left_count == 0 or right_count == 0:
            break
    return boundary


@jit_internal
def partition_by_key(keys: Floats, rows: Ints, rank: int) -> None:
    """Quickselect: move the `rank` lowest keys, with their rows, to the front."""
    low, high = 0, len(keys) - 1
    while low < high:
        pivot, left, right = keys[(low + high) // 2], low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                rows[left], rows[right] = rows[right], rows[left]
                left, right = left + 1, right - 1
        if rank <= right:
            high = right
        elif rank >= left:
            low = left
        else:
            break


@jit_internal
def _split_rows(
    features: Floats, rows: Ints, keys: Floats, centers: Floats, direction: Floats
) -> int:
    """Partition `rows` at a block boundary, and return the size of the first part."""
    block_count, left_count = (len(rows) + LANES - 1) // LANES, 0
    boundary = _run_two_means(features, rows, centers, direction)
    for position in range(len(rows)):
        keys[position] = _compute_dot(features, rows[position], direction)
        left_count += keys[position] <= boundary
    # Splitting at the 2-means boundary keeps clusters together; the limit bounds the tree depth.
    min_blocks = max(block_count // 8, 1)
    cut = min(max((left_count + LANES // 2) // LANES, min_blocks), block_count - min_blocks) * LANES
    partition_by_key(keys, rows, cut)
    return cut


@allocating_kernel
def _bisect_rows(
    work_counters: Ints,
    thread: int,
    features: Floats,
    boundaries: Ints,
    max_part_size: int,
    out: tuple[Ints, Floats, Bools],
) -> None:
    """Split the rows between consecutive `boundaries` until no part exceeds `max_part_size`.

    `out` is the rows, scratch for their keys, and whether a part starts at each block.
    """
    rows, keys, is_boundary = out
    centers = np.empty((2, features.shape[1]), np.float32)
    direction = np.empty(features.shape[1], np.float32)
    for part in parallel_range(work_counters, len(boundaries) - 1, 1):
        pending = [(boundaries[part], boundaries[part + 1])]
        while pending:
            start, stop = pending.pop()
            is_boundary[start // LANES] = True
            if stop - start > max_part_size:
                cut = _split_rows(features, rows[start:stop], keys[start:stop], centers, direction)
                pending.append((start, start + cut))
                pending.append((start + cut, stop))


def order_by_bisection(features: Floats) -> Ints:
    """Order the rows by recursive 2-means bisection. `features` should have a scale near 1."""
    n, dims = features.shape
    padded = np.zeros((n, -(-dims // LANES) * LANES), np.float32)
    features.clip(-1e12, 1e12, out=padded[:, :dims], casting="same_kind")
    np.copyto(padded[:, :dims], 0, where=np.isnan(features))
    rows, boundaries, is_boundary = np.arange(n), np.array([0, n]), np.zeros(n // LANES + 1, bool)
    # One thread makes the first few parts, which are then split in parallel.
    for max_part_size in [n // 4, LANES] if n > _MIN_PARALLEL_ROWS else [LANES]:
        out, work = (rows, np.empty(n), is_boundary), 100 * n * (len(boundaries) > 2)
        threads.run_parallel(_bisect_rows, padded, boundaries, max_part_size, out, work=work)
        if max_part_size > LANES:
            boundaries = np.append(np.flatnonzero(is_boundary) * LANES, n)
    return rows
