"""Distances between points in float64, from their coordinates as given."""

from typing import NamedTuple

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal, kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    double_zero,
    double_zeros,
    load,
    quarter_tile_double_zeros,
    reduce_sum,
    store,
)
from exemplar_core.runtime.threads import parallel_range, run_parallel
from exemplar_core.similarity.metrics import Operands, compute_distance
from exemplar_core.similarity.tiles import count_blocks

QUARTER = LANES // 4
_BATCH_PAIRS, _BATCH_BLOCKS = 1024, 64


class DistanceFormula(NamedTuple):
    """distance = factor * function(coordinates), over `dims` coordinates."""

    function: int  # index into `DISTANCE_FUNCTIONS`
    factor: float
    dims: int


@jit_internal
def pack_block(values: Floats, rows: Ints, first: int, out: Floats) -> None:
    """Copy 16 of `rows`, starting at `first`, to out[dim, lane]. Pad by repeating the last row."""
    for lane in range(LANES):
        row = values[rows[min(first + lane, len(rows) - 1)]]
        for dim in range(len(row)):
            out[dim * LANES + lane] = row[dim]


@kernel
def _pack_blocks(work_counters: Ints, thread: int, values: Floats, rows: Ints, out: Floats) -> None:
    for start in parallel_range(work_counters, len(rows), _BATCH_BLOCKS * LANES):
        for first in range(start, min(start + _BATCH_BLOCKS * LANES, len(rows)), LANES):
            pack_block(values, rows, first, out[first * values.shape[1] :])


def pack_rows(values: Floats, rows: Ints) -> Floats:
    """Return `values[rows]` in the flat layout [block, dim, lane]."""
    out = allocate(count_blocks(len(rows)) * LANES * values.shape[1], float, "its points")
    run_parallel(_pack_blocks, values, rows, out, work=len(out))
    return out


@jit_internal
def compute_exact_strip(
    formula: DistanceFormula, block: Floats, other: Floats, lane: int
) -> Vector:
    """Return the distances from the 16 rows of the packed `block` to row `lane` of `other`."""
    operands = Operands(formula.dims, LANES, block, 0, other, lane)
    return compute_distance(formula.function, operands, double_zeros()) * formula.factor


@jit_internal
def fill_exact_quarter(
    formula: DistanceFormula, block: Floats, other: Floats, lane: int, out: Floats
) -> None:
    """Write the strips of `block` to four rows of `other`, starting at `lane`."""
    operands = Operands(formula.dims, LANES, block, 0, other, lane)
    store(
        out,
        0,
        compute_distance(formula.function, operands, quarter_tile_double_zeros()) * formula.factor,
    )


@jit_inline_llvm
def fill_exact_tile(formula: DistanceFormula, block: Floats, other: Floats, out: Floats) -> None:
    """Write the strips of `block` to all 16 rows of `other`."""
    for lane in range(0, LANES, QUARTER):
        fill_exact_quarter(formula, block, other, lane, out[lane * LANES :])


@kernel
def fill_similarities(
    work_counters: Ints,
    thread: int,
    formula: DistanceFormula,
    packed_inputs: tuple[Floats, Floats],
    scratch: Floats,
    out: Floats,
) -> None:
    """Fill out[row, column] with the similarities of packed rows to packed columns."""
    (rows, columns), thread_scratch = packed_inputs, scratch[thread]
    for first in parallel_range(work_counters, len(out), LANES):
        for offset in range(0, out.shape[1], LANES):
            fill_exact_tile(
                formula,
                columns[offset * formula.dims :],
                rows[first * formula.dims :],
                thread_scratch,
            )
            for row in range(LANES):
                store(out[first + row], offset, 0 - load(thread_scratch, row * LANES))


@kernel
def fill_pairs(
    work_counters: Ints,
    thread: int,
    formula: DistanceFormula,
    values: Floats,
    pairs: Ints,
    out: Floats,
) -> None:
    """Set out[i] to the similarity of row pairs[0, i] to row pairs[1, i]."""
    function, factor, dims = formula
    for first in parallel_range(work_counters, len(out), _BATCH_PAIRS):
        for pair in range(first, min(first + _BATCH_PAIRS, len(out))):
            operands = Operands(
                dims, 1, values, pairs[0, pair] * dims, values, pairs[1, pair] * dims
            )
            out[pair] = 0 - reduce_sum(compute_distance(function, operands, double_zero())) * factor
