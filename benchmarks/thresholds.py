"""Real inputs under a threshold, from the upload to the decoded result, compared with a peer.

The service does not return the pairs that it finds. So the core lists them again, untimed, and
those of a sample of rows are compared with brute force.
"""

import io
from functools import partial

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from benchmarks.apart import run_string_grouper
from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_file_job,
    time_call,
    track_peak_memory,
)
from benchmarks.real_inputs import (
    import_optional,
    sample_place_names,
    skip_if_missing,
    wordnet_embeddings,
)
from exemplar_core import Points, Strings
from exemplar_core.similarity.strings import normalize_nfc
from tests.core.samples import build_space
from tests.support.service import serve

_CHECKED_ROWS, _BATCH_ROWS = 2000, 200


def _search_hnsw(vectors):
    faiss = import_optional("faiss")
    index = faiss.IndexHNSWFlat(vectors.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efSearch = 32
    index.add(vectors)
    return index.search(vectors, 10)


def _format_missed_pairs(data, max_distance, distances):
    """Return how many true pairs of a sample of rows the core does not list."""
    graph, true_count, missed = build_space(data, max_distance=max_distance).to_solvable(), 0, 0
    sample = np.random.default_rng(0).choice(graph.n, _CHECKED_ROWS, replace=False)
    for rows in np.split(sample, _CHECKED_ROWS // _BATCH_ROWS):
        row_indices, columns = np.nonzero(distances(rows) <= max_distance)
        rows, columns = (
            rows[row_indices][rows[row_indices] != columns],
            columns[rows[row_indices] != columns],
        )
        true_count, missed = (
            true_count + len(rows),
            missed + np.isinf(graph.compute_pair_similarities(rows, columns)).sum(),
        )
    return f"{missed} of {true_count:,}"


def _compare_with_peer(title, file, items, max_distance, peer, missed):
    """Print the medians of three runs. Each Exemplar run is a fresh service's first job."""
    (name, time_peer), runs = peer, []
    for _ in range(3):
        with serve() as service, track_peak_memory(service) as peak:
            job = partial(run_file_job, service.client, file, items, max_distance=max_distance)
            seconds, result = time_call(job)
        runs.append((seconds, time_peer()))
    seconds, peer_seconds = np.median(runs, axis=0)
    speed, clusters = f"{peer_seconds / seconds:.1f}x", f"{result['n_clusters']:,}"
    cells = (
        format_duration(seconds),
        f"{peak[0]:.1f} GB",
        f"{name}, {format_duration(peer_seconds)}",
    )
    print_row(title, *cells, speed, clusters, missed)


def _benchmark_embeddings():
    vectors = wordnet_embeddings()
    exact = vectors.astype(np.float64)
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    missed = _format_missed_pairs(
        Points(vectors, "cosine"), 0.15, lambda rows: 1 - exact[rows] @ exact.T
    )
    peer = "faiss HNSW", lambda: time_call(partial(_search_hnsw, vectors))[0]
    title = f"{len(vectors):,} embeddings at cosine ≥ 0.85"
    _compare_with_peer(title, encode_npy(vectors), {"metric": "cosine"}, 0.15, peer, missed)


def _benchmark_names():
    names, file = sample_place_names(200_000), io.BytesIO()
    pd.DataFrame({"name": names}).to_parquet(file)
    texts = np.array(normalize_nfc(names), object)
    edits = partial(process.cdist, scorer=Levenshtein.distance, score_cutoff=2, workers=-1)
    missed = _format_missed_pairs(Strings(names), 2, lambda rows: edits(texts[rows], texts))
    peer = "string_grouper at 0.8", lambda: run_string_grouper(names)[0][0]
    title = f"{len(names):,} names within 2 edits"
    _compare_with_peer(title, file.getvalue(), {"read_as": "strings"}, 2, peer, missed)
    space = build_space(Strings(names, "ngram"), max_distance=0.2)
    vectors = space.vectors[space.record_indices]
    missed = _format_missed_pairs(
        Strings(names, "ngram"), 0.2, lambda rows: 1 - (vectors[rows] @ vectors.T).toarray()
    )
    title = f"{len(names):,} names within 0.2 by `ngram`"
    _compare_with_peer(title, file.getvalue(), {"metric": "ngram"}, 0.2, peer, missed)


def run_suite(_):
    print_heading(
        "Work", "Time", "Peak memory", "Peer", "Speed", "Clusters", "Sampled pairs missed"
    )
    for title, run_benchmark in (
        ("the embeddings", _benchmark_embeddings),
        ("the names", _benchmark_names),
    ):
        with skip_if_missing(title):
            run_benchmark()
