"""Quantiles of all pairwise similarities, without storing them all."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import allocate_scratch
from exemplar_core.runtime.simd import LANES, count_bits, count_trailing_zeros, load, pack_mask
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import TIE_TOLERANCE, DenseSpace, SolvableSpace
from exemplar_core.similarity.tiles import (
    BAND_BLOCKS,
    FORBIDDEN_THRESHOLD,
    MAX_SCALED_DISTANCE,
    STORED,
    Tiles,
    allocate_scratch_tiles,
    fill_tile,
)

MAX_LISTED_ROWS = 300
# With more rows, most quantiles come from a sample of the pairs.
MAX_EXACT_ROWS = 20_000
_MAX_SAMPLE_SIZE = 400_000
_SWEEP_COUNT, _FAR_ROWS = 4, 400
# A quantile nearer than this to 0, on the kernels' scale, is lost in float32.
_MIN_SCALED_QUANTILE = 1e-20
_PERMITTED, _BELOW, _WITHIN = range(3)


@kernel
def _collect_bracket(
    work_counters: Ints,
    thread: int,
    tiles: Tiles,
    offsets: Floats,
    bracket: tuple[float, float],
    scratch: Floats,
    counts: Ints,
    bracket_values: Floats,
) -> None:
    """Count the similarities below `bracket`, and list those within it up to the buffer's size.

    Computed tiles are symmetric, so only pairs with row < column are visited.
    """
    low, high = bracket
    thread_scratch, out, is_stored = (
        scratch[thread],
        bracket_values[thread],
        tiles.function == STORED,
    )
    permitted = below = within = 0
    for first in parallel_range(work_counters, tiles.block_count, BAND_BLOCKS):
        for other in range(0 if is_stored else first, tiles.block_count):
            for block in range(
                first, min(first + BAND_BLOCKS, tiles.block_count if is_stored else other + 1)
            ):
                fill_tile(tiles, block, other, thread_scratch)
                row_mask = (1 << min(LANES, tiles.n - block * LANES)) - 1
                offset, columns = load(offsets, block * LANES), min(LANES, tiles.n - other * LANES)
                # Four strips share a mask, which saves mispredicted branches.
                for start in range(0, columns, 4):
                    inside_mask = 0
                    for j in range(start, min(start + 4, columns)):
                        similarity = load(thread_scratch, j * LANES) + offset
                        permitted_mask = row_mask & pack_mask(similarity > FORBIDDEN_THRESHOLD)
                        if block == other:
                            permitted_mask &= ~(1 << j) if is_stored else (1 << j) - 1
                        below_mask = permitted_mask & pack_mask(similarity < low)
                        permitted += count_bits(permitted_mask)
                        below += count_bits(below_mask)
                        inside_mask |= (
                            (permitted_mask ^ below_mask) & pack_mask(similarity <= high)
                        ) << (j - start) * 16
                    while inside_mask:
                        bit = count_trailing_zeros(inside_mask)
                        value = (
                            thread_scratch[start * LANES + bit]
                            + offsets[block * LANES + (bit & 15)]
                        )
                        out[min(within, len(out) - 1)] = value
                        within += 1
                        inside_mask &= inside_mask - 1
    counts[thread, _PERMITTED], counts[thread, _BELOW] = permitted, below
    counts[thread, _WITHIN] = within


def _interpolate_rank(values: Floats, rank: float) -> float:
    """Return the value at a fractional `rank`. Reorders `values`."""
    lower = int(rank)
    values.partition(lower)
    value = float(values[lower])
    if rank > lower and lower + 1 < len(values):
        value += (rank - lower) * (float(values[lower + 1 :].min()) - value)
    return value


def _compute_array_quantile(
    values: Floats, quantile: float, extra: int, self_similarity: float
) -> float | None:
    values = values[values > -np.inf]
    if extra > 0:
        values = np.append(values, np.full(extra, self_similarity))
    count = len(values) + min(extra, 0)
    return _interpolate_rank(values, quantile * (count - 1)) if count > 0 else None


def _compute_tile_quantile(
    space: DenseSpace, quantile: float, extra: int, sample: Floats
) -> float | None:
    """Bracket the quantile from the sample, then count and list in one pass over all pairs."""
    tiles, n, center = space.tiles, space.n, float(np.median(space.shift))
    offsets = np.pad(space.compute_offsets(center), (0, LANES))
    pair_multiplicity, max_distance = (
        1 if tiles.function == STORED else 2,
        float(MAX_SCALED_DISTANCE),
    )
    pairs_per_sample = n * (n - 1) / len(sample)
    sample = (np.sort(sample[sample > -np.inf]) - center) / space.scale
    sample = np.clip(sample, -max_distance, max_distance)
    sample_rank = quantile * (len(sample) + extra / pairs_per_sample)
    margin = 4 * (len(sample) * quantile * (1 - quantile)) ** 0.5 + 8
    while True:
        first, last = int(sample_rank - margin), int(sample_rank + margin)
        low = sample[min(first, len(sample) - 1)] if first > 0 and len(sample) else -np.inf
        high = sample[last] if last < len(sample) else np.inf
        # If the bracket is one tied value, the counts confirm it and no values are listed.
        tied_value = float(low) if np.isclose(low, high, rtol=TIE_TOLERANCE, atol=0) else None
        low, high = float(low - 1e-5 * abs(low)), float(high + 1e-5 * abs(high))
        expected = np.count_nonzero((sample >= low) & (sample <= high)) + margin
        capacity = int(min(expected * pairs_per_sample * 1.25, n * n) / pair_multiplicity) + 1
        capacity = capacity if tied_value is None else 1
        # All threads together write at most `capacity` values.
        bracket_values = allocate_scratch(capacity, np.float32, threads.get_thread_count())
        counts = np.zeros((threads.get_thread_count(), 3), np.int64)
        arguments = tiles, offsets, (low, high), allocate_scratch_tiles(), counts, bracket_values
        threads.run_parallel(_collect_bracket, *arguments, work=tiles.work)
        permitted, below, within = counts.sum(axis=0) * pair_multiplicity
        if permitted + extra <= 0:
            return None
        rank = quantile * (permitted + extra - 1)
        if rank > permitted - 1:
            return space.self_similarity
        is_bracketed = below <= rank <= below + within - 1
        if is_bracketed and tied_value is not None:
            return tied_value * space.scale + center
        if is_bracketed and within <= capacity * pair_multiplicity:
            values = np.concatenate(
                [row[:end] for row, end in zip(bracket_values, counts[:, _WITHIN], strict=True)]
            )
            lower, fraction = divmod(rank - below, 1)
            bracket_rank = lower // pair_multiplicity + fraction * (
                (lower + 1) % pair_multiplicity == 0
            )
            return _interpolate_rank(values, bracket_rank) * space.scale + center
        margin *= 4


def _estimate_min_similarity(space: SolvableSpace) -> float:
    """Estimate the minimum similarity by farthest-point sweeps from a sample's farthest pair, then
    among the rows farthest from each point visited.
    """
    all_rows, sample = (
        np.arange(space.n),
        np.arange(0, space.n, space.n // _FAR_ROWS // _SWEEP_COUNT),
    )
    row, far_rows = int(sample[space.compute_similarities(sample, sample).min(axis=1).argmin()]), []
    for _ in range(_SWEEP_COUNT):
        similarities = space.compute_pair_similarities(all_rows, np.full_like(all_rows, row))
        far_rows.append(np.argpartition(similarities, _FAR_ROWS)[:_FAR_ROWS])
        row = int(similarities.argmin())
    rows = np.unique(far_rows)
    return float(space.compute_similarities(rows, rows).min())


def compute_similarity_quantile(
    space: SolvableSpace, quantile: float, extra: int = 0, monitor: Monitor | None = None
) -> float | None:
    """Return a quantile over the permitted pairs of different rows, or None if there are none.

    `extra` adds that many self-similarities or, if negative, drops that many of the highest values.
    With a `monitor` to record the approximation, the result may be an estimate.
    """
    n, self_similarity = space.n, space.self_similarity
    if isinstance(space, GraphSpace):
        return _compute_array_quantile(space.values, quantile, extra, self_similarity)
    assert isinstance(space, DenseSpace)
    if n <= MAX_LISTED_ROWS:
        similarities = space.compute_similarities(np.arange(n), np.arange(n))
        flat_similarities = similarities.flatten()
        flat_similarities[:: n + 1] = -np.inf
        return _compute_array_quantile(flat_similarities, quantile, extra, self_similarity)
    is_large = n > MAX_EXACT_ROWS and isinstance(space, PointSpace) and space.is_complete
    if monitor and is_large and quantile == 0:
        monitor.record_approximation("sampled_preference")
        return _estimate_min_similarity(space)
    sample = space.sample_pairs(min(max(n * n // 1000, 4000), _MAX_SAMPLE_SIZE))
    if monitor and n > MAX_EXACT_ROWS and 0.001 < quantile < 0.999:
        estimate = _compute_array_quantile(
            sample, quantile, round(extra * len(sample) / (n * (n - 1))), self_similarity
        )
        if estimate is not None and estimate < space.max_similarity:
            monitor.record_approximation("sampled_preference")
            return estimate
    center, sample_quantile = (
        float(np.median(space.shift)),
        _compute_array_quantile(sample, quantile, 0, self_similarity),
    )
    if (
        sample_quantile is not None
        and 0 < abs(sample_quantile - center) < _MIN_SCALED_QUANTILE * space.scale
    ):
        space = space.with_scale(abs(sample_quantile - center))
    while True:
        result = _compute_tile_quantile(space, quantile, extra, sample)
        if result is None or abs(result - center) < float(MAX_SCALED_DISTANCE) / 1e3 * space.scale:
            return result
        space = space.with_scale(abs(result - center))  # it may have been clipped
