"""The allocator of the single array that holds every block's entries.

A block's segment is laid out [active strips, inactive strips, free, watches]. A full segment moves
to its group's free space. When that is exhausted, all segments move to a larger array.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.runtime import memory
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal, kernel
from exemplar_core.runtime.simd import LANES, load, store
from exemplar_core.solver.messages.updates import PARTS, Entries

ENTRY_SIZE = PARTS * LANES
START, END, ACTIVE, STRIPS, WATCHES = range(5)


class Layout(NamedTuple):
    segments: Ints  # [block, (START, END, ACTIVE, STRIPS, WATCHES)]: its bounds, then three counts
    free: Ints  # [group, (START, END)]
    max_size: int  # maximum segment size: every strip, every tile, and one tile's reserve

    @classmethod
    def create_empty(cls, blocks: int, groups: int) -> Layout:
        segments, free = np.zeros((blocks, 5), np.int64), np.zeros((groups, 8), np.int64)
        return cls(segments, free, (blocks + 1) * (LANES + 1))


@jit_inline_llvm
def copy_entry(source: Entries, old: int, target: Entries, new: int) -> None:
    target.columns[new] = source.columns[old]
    target.inactive_since[new] = source.inactive_since[old]
    for offset in range(0, ENTRY_SIZE, LANES):
        store(
            target.values, new * ENTRY_SIZE + offset, load(source.values, old * ENTRY_SIZE + offset)
        )


@jit_inline_llvm
def swap_entries(entries: Entries, first: int, second: int) -> None:
    """Swap two entries, including their columns and deactivation times."""
    values, columns, times = entries
    times[first], times[second] = times[second], times[first]
    columns[first], columns[second] = columns[second], columns[first]
    for offset in range(0, ENTRY_SIZE, LANES):
        saved = load(values, first * ENTRY_SIZE + offset)
        store(values, first * ENTRY_SIZE + offset, load(values, second * ENTRY_SIZE + offset))
        store(values, second * ENTRY_SIZE + offset, saved)


@jit_internal
def _move_segment(source: Entries, segment: Ints, target: Entries, start: int, size: int) -> None:
    """Copy `segment` to `size` entries of `target`: strips to the front, watches to the back."""
    for offset in range(segment[STRIPS]):
        copy_entry(source, segment[START] + offset, target, start + offset)
    for from_end in range(1, segment[WATCHES] + 1):
        copy_entry(source, segment[END] - from_end, target, start + size - from_end)
    segment[START], segment[END] = start, start + size


@kernel
def _move_segments(
    source: Entries, segments: Ints, target: Entries, starts: Ints, sizes: Ints
) -> None:
    for block in range(len(segments)):
        _move_segment(source, segments[block], target, starts[block], sizes[block])


@jit_inline_llvm
def ensure_capacity(entries: Entries, layout: Layout, group: int, block: int) -> bool:
    """Ensure that `block` has capacity for one more tile. Return False if `group` is full."""
    segment, free = layout.segments[block], layout.free[group]
    required = segment[STRIPS] + segment[WATCHES] + LANES + 1
    if required <= segment[END] - segment[START]:
        return True
    size = min(2 * required, layout.max_size)
    if free[START] + size > free[END]:
        return False
    _move_segment(entries, segment, entries, free[START], size)
    free[START] += size
    return True


def _allocate_entries(count: int, dtype: type) -> Entries:
    purpose = "the messages between similar rows"
    return Entries(
        memory.allocate(count * ENTRY_SIZE, dtype, purpose),
        memory.allocate(count + LANES, np.int32, purpose),
        memory.allocate(count, np.float64, purpose),
    )


def allocate_full_segments(layout: Layout, dtype: type) -> Entries:
    """Allocate a segment of maximum size for each block of a small, empty `layout`."""
    bounds = np.arange(0, (len(layout.segments) + 1) * layout.max_size, layout.max_size)
    layout.segments[:, START], layout.segments[:, END] = bounds[:-1], bounds[1:]
    return _allocate_entries(len(layout.segments) * layout.max_size, dtype)


def enlarge_pool(entries: Entries, layout: Layout, first_blocks: Ints, expected: Ints) -> Entries:
    """Move the entries to a larger array, compacting the gaps that moved segments left.

    Untouched pages use no memory, so this over-allocates as far as the budget allows.
    """
    segments, entry_bytes = layout.segments, entries.values.itemsize * ENTRY_SIZE + 12
    used = segments[:, STRIPS] + segments[:, WATCHES]
    for growth, expected_factor, spare_fraction in (
        (1.5, 1, 2),
        (1.25, 1, 0.5),
        (1.2, 0.5, 0.2),
        (1.1, 0, 0.1),
    ):
        sizes = np.maximum(used * growth, expected * expected_factor) + 2 * LANES
        sizes = np.minimum(sizes, layout.max_size).astype(np.int64)
        group_sizes = np.add.reduceat(sizes, first_blocks)
        totals = (group_sizes * (1 + spare_fraction)).astype(np.int64) + layout.max_size
        if totals.sum() * entry_bytes <= min(memory.get_available_bytes() / 2, 2**31):
            break
    ends, count = np.cumsum(totals), int(totals.sum())
    larger = _allocate_entries(count, entries.values.dtype.type)
    offsets = np.cumsum(sizes) - sizes
    shifts = np.repeat(
        ends - totals - offsets[first_blocks], np.diff([*first_blocks, len(segments)])
    )
    _move_segments(entries, segments, larger, offsets + shifts, sizes)
    layout.free[:, START], layout.free[:, END] = ends - totals + group_sizes, ends
    return larger
