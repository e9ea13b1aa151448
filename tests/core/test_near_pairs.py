"""The pairs within a threshold, against brute force."""

import os
import subprocess
import sys

import numpy as np
import pytest
from rapidfuzz import process

from exemplar_core import Points, Strings
from exemplar_core.similarity import near_pairs, strings
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.metrics import METRICS
from tests.core.samples import build_space, generate_blobs

N = 700


def assert_edges(graph, expected):
    """`expected` has every pair's similarity, and -inf where there must be no edge."""
    assert isinstance(graph, GraphSpace)
    np.fill_diagonal(expected, -np.inf)
    rows, columns = np.nonzero(expected > -np.inf)
    np.testing.assert_array_equal(graph.rows, rows)
    np.testing.assert_array_equal(graph.columns, columns)
    np.testing.assert_allclose(graph.values, expected[rows, columns], rtol=1e-9, atol=1e-20)


def assert_finds_all_pairs(points, metric, quantiles=(0, 0.002, 0.05)):
    """Each threshold is the distance of some pair, which therefore lies exactly on it."""
    all_rows = np.arange(len(points))
    distances = np.sort(
        -build_space(Points(points, metric)).compute_similarities(all_rows, all_rows), axis=None
    )
    for quantile in quantiles:
        space = build_space(
            Points(points, metric), max_distance=distances[int(quantile * len(distances))]
        )
        assert_edges(space.to_solvable(), space.compute_similarities(all_rows, all_rows))


def generate_points(kind, dims):
    rng = np.random.default_rng(dims)
    points = rng.standard_normal((N, dims))
    if kind == "low rank":
        points = points[:, :3] @ rng.standard_normal((min(dims, 3), dims)) + 0.01 * points
    elif kind == "grid":
        points = rng.integers(0, 2 + 100 // dims**2, (N, dims)).astype(float)
    elif kind == "far apart":
        points = generate_blobs(0, N, dims) + 1e11 * rng.integers(0, 2, (N, 1))
    elif kind == "outliers":
        points[:4] = [[1e60], [1e60], [-1e30], [1e9]]
    elif kind == "heavy tails":
        points = rng.standard_cauchy((N, dims)) ** 3
    elif kind == "tiny":
        points *= 1e-120
    points[10:20], points[20:25] = points[30:40], 0
    return points


@pytest.mark.parametrize("dims", [2, 17, 70])
@pytest.mark.parametrize(
    "kind", ["noise", "low rank", "grid", "far apart", "outliers", "heavy tails", "tiny"]
)
def test_awkward_points_lose_no_pair(kind, dims):
    for metric in "euclidean", "manhattan":
        assert_finds_all_pairs(generate_points(kind, dims), metric)


@pytest.mark.parametrize("metric", METRICS)
def test_no_metric_loses_a_pair(metric):
    points = generate_points("low rank", 40)
    if metric == "haversine":
        points = np.random.default_rng(0).uniform([-90, -180], [90, 180], (N, 2)).round()
    elif metric == "jaccard":
        points = (generate_points("noise", 40) > 0.5).astype(float)
    assert_finds_all_pairs(points, metric)


def test_very_wide_points_lose_no_pair():
    assert_finds_all_pairs(generate_points("low rank", 600)[:300], "cosine", [0.01])


@pytest.mark.parametrize("n", [2, 15, 17, 129])
def test_few_points_lose_no_pair(n):
    assert_finds_all_pairs(generate_points("noise", 20)[:n], "sqeuclidean", [0.6])


def test_pair_batches_may_exceed_the_buffer_capacity(monkeypatch):
    monkeypatch.setattr(near_pairs, "_BATCH_PAIRS", 300)
    points, all_rows = generate_points("noise", 2), np.arange(N)
    space = build_space(Points(points, "euclidean"), max_distance=1.0)
    graph = near_pairs.find_near_pairs(space, space.values, 1.0, degree=1)
    assert_edges(graph, space.compute_similarities(all_rows, all_rows))


def test_a_sketch_leaves_few_far_pairs():
    space = build_space(Points(generate_points("noise", 100), "cosine"), max_distance=0.3)
    _, search, _ = near_pairs._plan_search(space, space.values, 0.6**0.5, 0)
    assert search.sketch.stages
    assert (
        sum(pairs.shape[1] for pairs in near_pairs._generate_candidate_pairs(search, 0))
        < 0.01 * N**2 / 2
    )


BYTE_PRODUCTS = """
import numba, numpy as np
from exemplar_core.runtime.byte_products import (
    add_products, has_sum_above_threshold, subtract_terms, zero_sums
)
from exemplar_core.runtime.simd import store

@numba.njit
def tile(words, terms, out):
    sums = add_products(add_products(zero_sums(), words, 0, 16), words, 0, 16)
    store(out, 0, subtract_terms(sums, terms, 0, 16))
    return has_sum_above_threshold(sums, terms, 0, 16)

random, out = np.random.default_rng(0), np.empty(256, np.float32)
values = random.choice(np.int8([-128, -127, -1, 0, 5, 127]), (32, 4))
terms = random.integers(-999, 999, 32, np.int32)
expected = 2 * values[16:].astype(int) @ (values[:16].T.astype(int) + 128)
expected -= terms[16:, None] + terms[:16]
for beyond in 0, 1:
    raised = terms + np.repeat([expected.max() + beyond, 0], 16).astype(np.int32)
    assert tile(values.view(np.int32).ravel(), raised, out) == (not beyond)
    assert (out == expected.ravel() - expected.max() - beyond).all()
"""


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}])
def test_byte_products_are_exact_on_any_cpu(cpu):
    subprocess.run([sys.executable, "-c", BYTE_PRODUCTS], env=os.environ | cpu, check=True)


def generate_misspellings(alphabet, max_length):
    rng, texts = np.random.default_rng(max_length), ["", "", "a"]
    while len(texts) < 500:
        text = list(rng.choice(list(alphabet), rng.integers(1, max_length + 1)))
        for _ in range(4):
            texts.append("".join(text))
            index = rng.integers(len(text) + 1)
            text[index : index + rng.integers(2)] = rng.choice(list(alphabet), rng.integers(2))
    return texts


@pytest.mark.parametrize("pair_cost_ratio", [1, 32])
@pytest.mark.parametrize(
    ("alphabet", "max_length"), [("ab", 9), ("ACGT", 150), ("abcdefghé 北京🙂\ud800", 14)]
)
@pytest.mark.parametrize(
    ("metric", "limits"),
    [("levenshtein", [0, 1, 2.5, 7, 1e12]), ("jaro_winkler", [0, 0.1, 0.4, 1])],
)
def test_texts_lose_no_pair(metric, limits, alphabet, max_length, pair_cost_ratio, monkeypatch):
    monkeypatch.setattr(strings, "_BAND_ROWS", 100)
    monkeypatch.setattr(strings, "_BATCH_COLUMNS", 230)
    monkeypatch.setattr(strings, "_PAIR_COST_RATIO", pair_cost_ratio)
    texts, scorer = (
        generate_misspellings(alphabet, max_length),
        strings.STRING_METRICS[metric].scorer,
    )
    distances = process.cdist(texts, texts, scorer=scorer, dtype=np.float64)
    for limit in limits:
        graph = build_space(Strings(texts, metric), max_distance=limit).to_solvable()
        assert_edges(graph, np.where(distances <= limit + 1e-12, -distances, -np.inf))


@pytest.mark.parametrize("directed", [False, True])
def test_duplicate_edges_keep_their_maximum(directed):
    rng = np.random.default_rng(0)
    (rows, columns), values = rng.integers(30, size=(2, 800)), rng.standard_normal(800)
    expected = np.full((32, 32), -np.inf)
    np.maximum.at(expected, (rows, columns), values)
    expected = expected if directed else np.maximum(expected, expected.T)
    assert_edges(GraphSpace.from_edges(rows, columns, values, 32, directed), expected)
