"""The messages of Affinity Propagation and their updates (Frey and Dueck 2007, eqs. 1 to 3).

With damping λ, each message becomes λ · itself + (1 - λ) · its target:

    r(i, k) <- s(i, k) - max over j ≠ k of (s(i, j) + a(i, j))
    a(i, k) <- min(0, C_k - max(0, r(i, k)))    for i ≠ k, where C_k = r(k, k) + a(k, k)'s target
    a(k, k) <- Σ over i ≠ k of max(0, r(i, k))

The diagonal is stored in separate arrays. Other pairs are stored in *entries* of s, r and a for one
column and consecutive rows: 16 rows for tiles, one for a graph. `like` has that width.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import jit_inline_llvm
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    absolute,
    cast_like,
    count_bits,
    get_width,
    lane_max,
    lane_min,
    load,
    load_like,
    multiply_add,
    pack_mask,
    reduce_max,
    reduce_sum,
    select,
    store,
    zeros,
)

# The second-best value of a row with one candidate: finite, and far above a forbidden similarity.
NO_SECOND_BEST = np.float32(-1e22)
# Availabilities decay to this and not to 0, so they never become slow denormal numbers.
_NEARLY_ZERO = np.float32(-1e-30)
SIMILARITY, RESPONSIBILITY, AVAILABILITY, PARTS = range(4)


class Nodes(NamedTuple):
    """Per-row and per-column state, in the dtype of the messages, padded to whole blocks."""

    preference: Floats
    weight: Floats  # 0 for a row that sends no responsibility
    outlier_similarity: Floats  # a row's similarity as an outlier
    self_responsibility: Floats
    self_availability: Floats
    column_total: Floats  # C_k
    baseline_availability: Floats  # B_k: a(i, k) for a row that has never supported k
    mean_best: Floats  # M_i: the row's best s + a, damped like a message
    evidence: Floats  # r(k, k) + a(k, k), positive for an exemplar
    max_baseline: Floats  # the highest B_k of each block
    supports: Floats  # [group, column]: each row group's partial sum of max(0, r)


class IterationState(NamedTuple):
    """The iteration number and damping state at the start of an iteration."""

    iteration: int
    damping: float
    last_damping: float  # 1 before the first iteration
    log_decay: float  # the logarithm of the product of the dampings so far
    damped_one: float  # g: one minus that product


class Entries(NamedTuple):
    values: Floats  # flat [entry, part, lane]
    columns: Ints
    inactive_since: Floats = np.empty(0)  # for a pruned strip: `log_decay` at its deactivation


class Span(NamedTuple):
    """The first row of a strip, and the index range of its entries."""

    row: int
    first: int
    end: int


@jit_inline_llvm
def update_top_two(value: Vector, best: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Return the top two of `value`, `best` and `second`."""
    return lane_max(best, value), lane_max(second, lane_min(best, value))


@jit_inline_llvm
def _apply_damping(old: Vector, target: Vector, damping: float) -> Vector:
    return multiply_add(old, damping, target * (1 - damping))


@jit_inline_llvm
def _get_diagonal_sum(nodes: Nodes, row: int, like: Vector) -> Vector:
    """Return s(i, i) + a(i, i)."""
    return load_like(nodes.preference, row, like) + load_like(nodes.self_availability, row, like)


@jit_inline_llvm
def update_availability(
    nodes: Nodes, entries: Entries, span: Span, damping: float, like: Vector
) -> tuple[Vector, Vector]:
    """Apply the previous iteration's availability update to `span`. Return the top two of s + a."""
    (row, first, end), values, width = span, entries.values, get_width(like)
    outlier = load_like(nodes.outlier_similarity, row, like)
    best, second = update_top_two(
        _get_diagonal_sum(nodes, row, like), outlier, like + NO_SECOND_BEST
    )
    for entry in range(np.uint64(first), np.uint64(end)):
        offset = np.int64(entry) * PARTS * width
        support = lane_max(load_like(values, offset + RESPONSIBILITY * width, like), 0)
        column_total = nodes.column_total[np.uint32(entries.columns[entry])]
        target = lane_min(column_total - support, _NEARLY_ZERO)
        availability = _apply_damping(
            load_like(values, offset + AVAILABILITY * width, like), target, damping
        )
        store(values, offset + AVAILABILITY * width, availability)
        best, second = update_top_two(load_like(values, offset, like) + availability, best, second)
    return best, second


@jit_inline_llvm
def update_responsibility(
    nodes: Nodes,
    entries: Entries,
    span: Span,
    damping: float,
    top_two: tuple[Vector, Vector],
    supports: Floats,
) -> None:
    """Update the responsibilities in `span`, and add their positive parts to `supports`."""
    (row, first, end), (best, second) = span, top_two
    values, width = entries.values, get_width(best)
    for entry in range(np.uint64(first), np.uint64(end)):
        offset = np.int64(entry) * PARTS * width
        similarity = load_like(values, offset, best)
        is_best = similarity + load_like(values, offset + AVAILABILITY * width, best) == best
        old = load_like(values, offset + RESPONSIBILITY * width, best)
        responsibility = _apply_damping(old, similarity - select(is_best, second, best), damping)
        store(values, offset + RESPONSIBILITY * width, responsibility)
        supports[np.uint32(entries.columns[entry])] += reduce_sum(lane_max(responsibility, 0))
    alternative = select(_get_diagonal_sum(nodes, row, best) == best, second, best)
    target = load_like(nodes.preference, row, best) - alternative
    old = load_like(nodes.self_responsibility, row, best)
    store(nodes.self_responsibility, row, _apply_damping(old, target, damping))
    store(nodes.mean_best, row, compute_next_mean_best(nodes, row, best, damping))


@jit_inline_llvm
def compute_next_mean_best(nodes: Nodes, row: int, best: Vector, damping: float) -> Vector:
    return _apply_damping(load_like(nodes.mean_best, row, best), best, damping)


@jit_inline_llvm
def update_columns(nodes: Nodes, damping: float, horizon: float) -> tuple[int, int, int]:
    """Sum the supports in a fixed order, and update the per-column state.

    Return the counts of exemplars, of columns whose status flipped, and of columns whose evidence
    would change by its own magnitude within `horizon` iterations at its current rate.
    """
    exemplar_count = flipped_count = unstable_count = 0
    cleared = cast_like(zeros(), nodes.supports)
    for offset in range(0, len(nodes.evidence), LANES):
        support = cleared
        for group in range(len(nodes.supports)):
            support += load(nodes.supports[group], offset)
            store(nodes.supports[group], offset, cleared)
        diagonal = load(nodes.self_responsibility, offset)
        store(nodes.column_total, offset, diagonal + support)
        target = lane_min(diagonal + support, _NEARLY_ZERO)
        baseline = _apply_damping(load(nodes.baseline_availability, offset), target, damping)
        store(nodes.baseline_availability, offset, baseline)
        nodes.max_baseline[offset // LANES] = reduce_max(baseline)
        availability = _apply_damping(
            load(nodes.self_availability, offset), support - _NEARLY_ZERO, damping
        )
        store(nodes.self_availability, offset, availability)
        previous, evidence = load(nodes.evidence, offset), diagonal + availability
        store(nodes.evidence, offset, evidence)
        # The margin cancels the `_NEARLY_ZERO` term, which must not break an exact tie.
        exemplar_mask = pack_mask(evidence > -2 * _NEARLY_ZERO)
        exemplar_count += count_bits(exemplar_mask)
        flipped_count += count_bits(exemplar_mask ^ pack_mask(previous > -2 * _NEARLY_ZERO))
        unstable_count += count_bits(
            pack_mask(absolute(evidence - previous) * horizon > absolute(evidence))
        )
    return exemplar_count, flipped_count, unstable_count


def get_exemplar_columns(nodes: Nodes) -> Ints:
    return (nodes.evidence > -2 * _NEARLY_ZERO).nonzero()[0]
