"""Dijkstra's algorithm, in multi-source and single-source forms."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal, kernel
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.space import TIE_TOLERANCE, concatenate_fields

_ABSENT = -1


class CsrGraph(NamedTuple):
    """A graph in compressed sparse row form, with edge lengths."""

    starts: Ints
    indices: Ints  # int32
    lengths: Floats

    @property
    def n(self) -> int:
        return len(self.starts) - 1

    @property
    def rows(self) -> Ints:
        """The source row of each edge."""
        return np.repeat(np.arange(self.n, dtype=np.int32), np.diff(self.starts))


class _Heap(NamedTuple):
    """An indexed 4-ary min-heap of rows. Callers track its size."""

    keys: Floats
    rows: Ints
    positions: Ints  # each row's heap position, or _ABSENT


def _allocate_heaps(count: int, n: int) -> _Heap:
    """Allocate `count` heaps as stacked arrays, one per thread."""
    return _Heap(
        np.full((count, n + 4), np.inf),
        np.empty((count, n), np.int32),
        np.full((count, n), _ABSENT, np.int32),
    )


@jit_inline_llvm
def _decrease_key(heap: _Heap, size: int, row: int, key: float) -> int:
    """Insert `row` or decrease its key. Return the new heap size."""
    keys, rows, positions = heap
    position = index(positions[row])
    if position == _ABSENT:
        position, size = size, size + 1
    while position and keys[(position - 1) >> 2] > key:
        parent = (position - 1) >> 2
        keys[position], rows[position], positions[rows[parent]] = (
            keys[parent],
            rows[parent],
            position,
        )
        position = parent
    keys[position], rows[position], positions[row] = key, row, position
    return size


@jit_inline_llvm
def _pop_min(heap: _Heap, size: int) -> int:
    """Remove and return the minimum row. `size` is the size afterwards; keys past it are inf."""
    keys, rows, positions = heap
    min_row, key, row, position = rows[0], keys[size], rows[size], 0
    keys[size] = np.inf
    while 4 * position + 1 < size:
        left, right = 4 * position + 1, 4 * position + 3
        left, right = left + (keys[left + 1] < keys[left]), right + (keys[right + 1] < keys[right])
        child = left + (right - left) * (keys[right] < keys[left])
        if keys[child] >= key:
            break
        keys[position], rows[position], positions[rows[child]] = keys[child], rows[child], position
        position = child
    if size:
        keys[position], rows[position], positions[row] = key, row, position
    positions[min_row] = _ABSENT
    return index(min_row)


@jit_internal
def _settle_rows(graph: CsrGraph, heap: _Heap, size: int, distances: Floats, settled: Ints) -> int:
    """Run Dijkstra's algorithm from the rows in `heap`, lowering `distances`.

    Write the visited rows to `settled` by ascending distance, and return their count.
    """
    starts, neighbors, lengths = graph
    count = 0
    while size:
        size -= 1
        row = _pop_min(heap, size)
        settled[count], count, distance = row, count + 1, distances[row]
        for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            neighbor, new_distance = np.uint32(neighbors[edge]), distance + lengths[edge]
            if new_distance < distances[neighbor]:
                distances[neighbor] = new_distance
                size = _decrease_key(heap, size, index(neighbor), new_distance)
    return count


@kernel
def _run_multi_source(graph: CsrGraph, heaps: _Heap, distances: Floats, settled: Ints) -> int:
    """Run Dijkstra's algorithm from every row with a finite distance. Return the settled count."""
    heap, size = _Heap(heaps.keys[0], heaps.rows[0], heaps.positions[0]), index(0)
    for row in range(len(distances)):
        if distances[row] < np.inf:
            size = _decrease_key(heap, size, row, distances[row])
    return _settle_rows(graph, heap, size, distances, settled)


@kernel
def _propagate_labels(graph: CsrGraph, distances: Floats, settled: Ints, labels: Ints) -> None:
    """Give each unlabeled row the lowest label among its shortest paths. Edges are undirected."""
    for row in settled:
        if labels[row] >= 0:
            continue
        min_label, limit = len(labels), distances[row] * (1 + TIE_TOLERANCE)
        for edge in range(graph.starts[row], graph.starts[row + 1]):
            neighbor = graph.indices[edge]
            if labels[neighbor] >= 0 and distances[neighbor] + graph.lengths[edge] <= limit:
                min_label = min(min_label, labels[neighbor])
        labels[row] = min_label


class NearestSources(NamedTuple):
    """Per row: the index of its nearest source and the distance to it, or -1 and inf."""

    labels: Ints
    distances: Floats
    settled: Ints  # the reachable rows, by ascending distance


def _complete_labels(graph: CsrGraph, labels: Ints, initial_distances: Floats) -> NearestSources:
    """Propagate `labels` from the labeled rows, which start at `initial_distances`."""
    distances, settled = initial_distances.copy(), np.empty(graph.n, np.int32)
    settled = settled[: _run_multi_source(graph, _allocate_heaps(1, graph.n), distances, settled)]
    labels[distances < initial_distances] = -1
    _propagate_labels(graph, distances, settled, labels)
    return NearestSources(labels, distances, settled)


def find_nearest_sources(graph: CsrGraph, sources: Ints) -> NearestSources:
    """Find each row's nearest source in an undirected `graph`. Ties go to the lowest index."""
    labels, distances = np.full(graph.n, -1), np.full(graph.n, np.inf)
    labels[sources], distances[sources] = np.arange(len(sources)), 0
    return _complete_labels(graph, labels, distances)


@kernel
def _relax_boundary_edges(
    graph: CsrGraph, nearest: NearestSources, inner_lengths: Floats, labels: Ints, distances: Floats
) -> None:
    """Give each row its best source through an edge to another cluster.

    `inner_lengths` receives the lengths of edges within a cluster, and inf for the others.
    """
    for row, own_label in enumerate(nearest.labels):
        for edge in range(graph.starts[row], graph.starts[row + 1]):
            neighbor, length = graph.indices[edge], graph.lengths[edge]
            inner_lengths[edge] = length if nearest.labels[neighbor] == own_label else np.inf
            if (
                nearest.labels[neighbor] != own_label
                and nearest.distances[neighbor] + length < distances[row]
            ):
                labels[row], distances[row] = (
                    nearest.labels[neighbor],
                    nearest.distances[neighbor] + length,
                )


def find_second_sources(graph: CsrGraph, nearest: NearestSources) -> NearestSources:
    """Find each row's second-nearest source."""
    labels, distances = np.full(graph.n, -1), np.full(graph.n, np.inf)
    inner_graph = graph._replace(lengths=np.empty(len(graph.lengths)))
    _relax_boundary_edges(graph, nearest, inner_graph.lengths, labels, distances)
    return _complete_labels(inner_graph, labels, distances)


@kernel
def _search_from_sources(
    work_counters: Ints,
    thread: int,
    graph: CsrGraph,
    query: tuple[Ints, Floats],
    scratch: tuple[_Heap, Floats, Ints],
    out: tuple[Ints, Ints, Ints, Floats],
) -> None:
    """List, for each source, the rows whose distance is below their limit, with the distances.

    `out` is (used length, each source's start and count, rows, distances). A source whose results
    do not fit keeps start -1, and a skipped source also keeps count -1. The scratch distances equal
    `limits` on entry and on exit.
    """
    (sources, limits), (heaps, all_distances, all_settled), (used, spans, rows, found_distances) = (
        query,
        scratch,
        out,
    )
    heap = _Heap(heaps.keys[thread], heaps.rows[thread], heaps.positions[thread])
    distances, settled = all_distances[thread], all_settled[thread]
    for item in parallel_range(work_counters, len(sources), 1):
        if used[0] > len(rows):
            continue
        distances[sources[item]] = 0
        size = _decrease_key(heap, index(0), sources[item], 0.0)
        count = _settle_rows(graph, heap, size, distances, settled)
        start = threads.fetch_add(used, 0, count)
        fits = start + count <= len(rows)
        spans[0, item], spans[1, item] = start if fits else -1, count
        for position in range(count):
            row = settled[position]
            if fits:
                rows[start + position], found_distances[start + position] = row, distances[row]
            distances[row] = limits[row]


@kernel
def _gather_edges(spans: Ints, rows: Ints, found_distances: Floats, out: CsrGraph) -> None:
    for item in range(spans.shape[1]):
        for position in range(spans[1, item]):
            read_index, write_index = spans[0, item] + position, out.starts[item] + position
            out.indices[write_index], out.lengths[write_index] = (
                rows[read_index],
                found_distances[read_index],
            )


class BoundedDijkstra:
    """Single-source searches that reach a row only if its distance is below `limits[row]`.

    No path passes through a row that is beyond its limit.
    """

    def __init__(self, graph: CsrGraph, limits: Floats | None = None) -> None:
        n, count = graph.n, threads.get_thread_count()
        self._graph, self._limits = graph, np.full(n, np.inf) if limits is None else limits
        distances = np.tile(self._limits, (count, 1))
        self._scratch = _allocate_heaps(count, n), distances, np.empty((count, n), np.int32)

    def _run_searches(self, sources: Ints, capacity: int) -> tuple[Ints, Ints, Floats]:
        spans, rows = np.full((2, len(sources)), -1), np.empty(capacity, np.int32)
        out = np.zeros(1, np.int64), spans, rows, (found_distances := np.empty(capacity))
        query = sources, self._limits
        threads.run_parallel(
            _search_from_sources, self._graph, query, self._scratch, out, work=50.0 * capacity
        )
        return spans, rows, found_distances

    def find_reachable(self, sources: Ints, capacity: int) -> CsrGraph:
        """Return a graph with an edge from each source to each row it reaches, itself first.

        The result ends before the first source whose edges would exceed `capacity`.
        """
        spans, rows, found_distances = self._run_searches(sources, capacity)
        ends = np.cumsum(np.where(spans[1] < 0, capacity + 1, spans[1]))
        count = int(np.searchsorted(ends, capacity, side="right"))
        is_settled = count == len(sources) or spans[1, count] >= 0
        if not is_settled or (spans[0, :count] < 0).any():
            # Later sources filled the buffer first. The result must not depend on thread timing.
            head = self.find_reachable(sources[: max(count, 1)], capacity)
            if head.n < max(count, 1) or head.n == len(sources):
                return head
            tail = self.find_reachable(sources[head.n :], capacity - len(head.indices))
            starts = np.append(head.starts, tail.starts[1:] + len(head.indices))
            return CsrGraph(starts, *concatenate_fields([head[1:], tail[1:]]))
        starts = np.append(0, ends[:count])
        out = CsrGraph(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
        _gather_edges(np.ascontiguousarray(spans[:, :count]), rows, found_distances, out)
        return out

    def compute_distances(self, sources: Ints) -> Floats:
        """Return the distances, shaped (source, row); inf for a row that is not reached."""
        out = np.full((len(sources), self._graph.n), np.inf)
        spans, rows, found_distances = self._run_searches(sources, out.size)
        for source_distances, start, count in zip(out, *spans, strict=True):
            source_distances[rows[start : start + count]] = found_distances[start : start + count]
        return out
