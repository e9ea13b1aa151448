"""Cosines of sparse unit vectors, and all-pairs search above a cosine threshold.

Each vector's entries are sorted from its rarest feature to its most frequent. An entry's *suffix
norm* is the norm of the vector from that entry on. The remaining features add at most the product
of the two suffix norms to a cosine, so the inverted index is read only where that product is large.
This skips the long lists of frequent features and misses no pair.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.threads import fetch_add, parallel_range
from exemplar_core.similarity.graph import BYTES_PER_EDGE

# Vectors per index, so that their running sums stay in cache, and queries per call.
_INDEX_SIZE, _QUERY_BATCH_SIZE = 1 << 15, 1 << 14
_INITIAL_CAPACITY = 1 << 18
# The index is read until the remaining features could add at most the threshold minus this margin.
# A pair whose partial sum is below the margin is pruned, so one shared feature rarely makes a
# candidate.
_MARGIN = 0.12
_TOLERANCE = 1e-9


class _SparseEntries(NamedTuple):
    """Entries by vector or, in an inverted index, by feature and descending suffix norm."""

    starts: Ints
    indices: Ints
    values: Floats
    suffix_norms: Floats

    @classmethod
    def from_rows(cls, matrix: Any) -> Self:
        starts, suffix_norms = matrix.indptr.astype(np.int64), np.empty(len(matrix.data))
        _fill_suffix_norms(starts, matrix.data, suffix_norms)
        return cls(starts, matrix.indices.astype(np.int32, copy=False), matrix.data, suffix_norms)

    @classmethod
    def create_inverted_index(cls, matrix: Any, min_suffix_norm: float = 0) -> Self:
        starts, features, values, suffix_norms = cls.from_rows(matrix)
        vectors = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        kept = np.flatnonzero(suffix_norms >= min_suffix_norm)
        kept = kept[np.argsort(-suffix_norms[kept])] if min_suffix_norm else kept
        order, starts = group_rows(features[kept], matrix.shape[1])
        kept = kept[order]
        return cls(starts, vectors[kept], values[kept], suffix_norms[kept])


@kernel
def _fill_suffix_norms(starts: Ints, values: Floats, suffix_norms: Floats) -> None:
    for vector in range(len(starts) - 1):
        squares = 0.0
        for position in range(starts[vector + 1] - 1, starts[vector] - 1, -1):
            squares += values[position] ** 2
            suffix_norms[position] = squares**0.5


@kernel
def _add_products(
    work_counters: Ints, thread: int, queries: _SparseEntries, index: _SparseEntries, out: Floats
) -> None:
    for query in parallel_range(work_counters, len(out), 1):
        sums = out[query]
        for entry in range(queries.starts[query], queries.starts[query + 1]):
            feature, value = queries.indices[entry], queries.values[entry]
            for position in range(index.starts[feature], index.starts[feature + 1]):
                sums[np.uint32(index.indices[position])] += value * index.values[position]


def compute_cosines(matrix: Any, rows: Ints, columns: Ints) -> Floats:
    """Return the cosines between `rows` and `columns` of a sparse matrix of unit vectors."""
    if len(rows) < len(columns):  # the smaller set is faster to index
        return np.ascontiguousarray(compute_cosines(matrix, columns, rows).T)
    out, index = (
        np.zeros((len(rows), len(columns))),
        _SparseEntries.create_inverted_index(matrix[columns]),
    )
    threads.run_parallel(
        _add_products, _SparseEntries.from_rows(matrix[rows]), index, out, work=out.size
    )
    return out


class _PairBuffer(NamedTuple):
    counter: Ints  # one counter, which exceeds the capacity on overflow
    pairs: Ints
    cosines: Floats


@jit_inline_llvm
def _list_candidates(
    queries: _SparseEntries,
    query: int,
    index: _SparseEntries,
    limits: tuple[float, float, int],
    sums: Floats,
    candidates: Ints,
) -> int:
    """A query's sums start at twice its index, so those of earlier queries need no clearing."""
    (min_cosine, min_norm_product, _), count, origin = limits, 0, 2.0 * query
    min_sum = origin + max(min_cosine - min_norm_product - _TOLERANCE, _TOLERANCE)
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        feature, value = queries.indices[entry], queries.values[entry]
        min_suffix_norm = min_norm_product / queries.suffix_norms[entry]
        if min_suffix_norm > 1 + _TOLERANCE:
            break
        for position in range(index.starts[feature], index.starts[feature + 1]):
            if index.suffix_norms[position] < min_suffix_norm:
                break
            other = np.uint32(index.indices[position])
            before = max(sums[other], origin)
            sums[other] = after = before + value * index.values[position]
            candidates[count] = other
            count += (before < min_sum) & (after >= min_sum)
    return count


@kernel
def _find_pairs(
    work_counters: Ints,
    thread: int,
    inputs: tuple[_SparseEntries, _SparseEntries, _SparseEntries],
    limits: tuple[float, float, int],
    scratch: tuple[Floats, Floats, Ints],
    buffer: _PairBuffer,
) -> None:
    """`inputs` is (queries, indexed vectors, inverted index). `limits` is (minimum cosine, minimum
    product of suffix norms, exclusive bound on vector index minus query index).
    """
    (queries, vectors, index), (min_cosine, _, max_index_gap) = inputs, limits
    sums, dense_query, candidates = scratch[0][thread], scratch[1][thread], scratch[2][thread]
    for first in parallel_range(work_counters, len(queries.starts) - 1, 64):
        for query in range(first, min(first + 64, len(queries.starts) - 1)):
            count = _list_candidates(queries, query, index, limits, sums, candidates)
            for entry in range(queries.starts[query], queries.starts[query + 1]):
                dense_query[queries.indices[entry]] = queries.values[entry]
            for other in candidates[:count]:
                if other >= query + max_index_gap:
                    continue
                cosine = 0.0
                for position in range(vectors.starts[other], vectors.starts[other + 1]):
                    cosine += (
                        dense_query[np.uint32(vectors.indices[position])] * vectors.values[position]
                    )
                if cosine >= min_cosine:
                    slot = fetch_add(buffer.counter, 0, 1)
                    if slot < len(buffer.cosines):
                        buffer.pairs[0, slot], buffer.pairs[1, slot] = query, other
                        buffer.cosines[slot] = cosine
            for entry in range(queries.starts[query], queries.starts[query + 1]):
                dense_query[queries.indices[entry]] = 0


def _collect_pairs(
    inputs: tuple[_SparseEntries, _SparseEntries, _SparseEntries], limits: tuple[float, float, int]
) -> tuple[Ints, Ints, Floats]:
    n_queries, n_vectors, n_features = (len(entries.starts) - 1 for entries in inputs)
    capacity, n_threads = _INITIAL_CAPACITY, threads.get_thread_count()
    while True:
        buffer = _PairBuffer(
            np.zeros(1, np.int64), np.empty((2, capacity), np.int32), np.empty(capacity)
        )
        sums, dense_query = np.zeros((n_threads, n_vectors)), np.zeros((n_threads, n_features))
        scratch = sums, dense_query, np.empty((n_threads, n_vectors + 1), np.int32)
        threads.run_parallel(
            _find_pairs, inputs, limits, scratch, buffer, work=n_queries * n_vectors / 8
        )
        if (count := int(buffer.counter[0])) <= capacity:
            return buffer.pairs[0, :count], buffer.pairs[1, :count], buffer.cosines[:count]
        require_bytes(count * BYTES_PER_EDGE, "the pairs within its threshold")
        capacity = count


def generate_similar_pairs(
    matrix: Any, rows: Ints, columns: Ints | None, min_cosine: float
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Yield (indices into `rows`, indices into `columns`, cosines) at or above `min_cosine` > 0.

    If `columns` is None, each pair of `rows` is yielded once.
    """
    min_norm_product, targets = (
        max(min_cosine - _MARGIN, min_cosine / 2),
        rows if columns is None else columns,
    )
    queries = [
        _SparseEntries.from_rows(matrix[rows[start : start + _QUERY_BATCH_SIZE]])
        for start in range(0, len(rows), _QUERY_BATCH_SIZE)
    ]
    for first in range(0, len(targets), _INDEX_SIZE):
        part = matrix[targets[first : first + _INDEX_SIZE]]
        indexed = (
            _SparseEntries.from_rows(part),
            _SparseEntries.create_inverted_index(part, min_norm_product),
        )
        for start in range(first if columns is None else 0, len(rows), _QUERY_BATCH_SIZE):
            max_index_gap = start - first if columns is None else _INDEX_SIZE
            inputs = queries[start // _QUERY_BATCH_SIZE], *indexed
            row_indices, column_indices, cosines = _collect_pairs(
                inputs, (min_cosine, min_norm_product, max_index_gap)
            )
            yield start + row_indices, first + column_indices, cosines
