"""Column access to the problem: the rows whose similarity to a candidate exceeds their threshold.

Columns are read in *panels*: 16 per block for tiles, one per lane, or one for a graph, broadcast to
every lane. Callers handle both alike.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal
from exemplar_core.runtime.memory import allocate_scratch
from exemplar_core.runtime.simd import LANES, load, pack_mask, reduce_min, store, zeros
from exemplar_core.similarity.tiles import fill_transposed_tile
from exemplar_core.solver.problem import Problem, ProblemArrays


class RowThresholds(NamedTuple):
    """An unweighted similarity threshold per row (+inf in the padding), and block minima."""

    per_row: Floats
    per_block: Floats

    @classmethod
    def from_rows(cls, problem: Problem, levels: Floats) -> RowThresholds:
        padded = problem.pad_to_blocks(levels, np.inf)
        return cls(padded, padded.reshape(-1, LANES).min(axis=1))


class GatherBuffers(NamedTuple):
    """Per thread: row indices, and 16 similarities for each."""

    rows: Ints
    similarities: Floats


def allocate_gather_buffers(arrays: ProblemArrays) -> GatherBuffers:
    max_rows = (
        int(np.diff(arrays.by_column.starts).max()) if arrays.is_sparse else len(arrays.weights)
    )
    similarities = allocate_scratch((max_rows + LANES) * LANES, np.float32)
    return GatherBuffers(np.empty((len(similarities), max_rows + LANES), np.int32), similarities)


@jit_inline_llvm
def get_panel_width(arrays: ProblemArrays) -> int:
    return 1 if arrays.is_sparse else LANES


@jit_inline_llvm
def count_panels(arrays: ProblemArrays) -> int:
    return arrays.n if arrays.is_sparse else arrays.tiles.block_count


@jit_inline_llvm
def refresh_block(levels: RowThresholds, block: int) -> None:
    levels.per_block[block] = reduce_min(load(levels.per_row, block * LANES))


@jit_internal
def gather_rows(
    arrays: ProblemArrays, levels: RowThresholds, panel: int, rows: Ints, similarities: Floats
) -> tuple[int, int]:
    """Fill `rows` and `similarities` with the rows where a column of `panel` exceeds `levels`.

    Return the row count and the approximate number of vector operations.
    """
    count, work = 0, arrays.tiles.block_count
    if arrays.is_sparse:
        starts, edge_rows, edge_similarities = arrays.by_column
        for edge in range(starts[panel] - 1, starts[panel + 1]):
            is_diagonal = edge < starts[panel]
            row, similarity = (
                (panel, np.float32(0))
                if is_diagonal
                else (edge_rows[edge], edge_similarities[edge])
            )
            rows[count] = row
            store(similarities, count * LANES, zeros() + similarity)
            count += similarity > levels.per_row[row]
        return count, 8 * (starts[panel + 1] - starts[panel])
    for block in range(arrays.tiles.block_count):
        if arrays.tile_maxima[panel, block] > levels.per_block[block]:
            offset = count * LANES
            work += LANES * (arrays.tiles.dims + 4)
            fill_transposed_tile(arrays.tiles, block, panel, similarities[offset:])
            for lane in range(LANES):
                row, values = block * LANES + lane, load(similarities, offset + lane * LANES)
                rows[count] = row
                store(similarities, count * LANES, values)
                count += pack_mask(values > levels.per_row[row]) != 0
    return count, work
