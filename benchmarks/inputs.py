"""Benchmark inputs: public data sets from `shared` if present, otherwise generated ones."""

import numpy as np

from tests.core.samples import generate_blobs
from tests.support import datasets

# Rows, columns and clusters of the generated substitute for a missing data set.
_SHAPES = {
    "wine": (178, 13, 3),
    "D31": (3100, 2, 31),
    "s2": (5000, 2, 15),
    "a3": (7500, 2, 50),
    "unbalance": (6500, 2, 8),
    "optdigits": (5620, 64, 10),
    "satimage": (6435, 36, 6),
    "mushrooms": (8124, 112, 23),
    "pendigits": (10992, 16, 10),
    "mopsi-finland": (13467, 2, 40),
    "letter": (20000, 16, 26),
    "birch1": (100_000, 2, 100),
    "birch2": (100_000, 2, 101),
}


def load_named_input(name):
    """Return (title, points, classes or None)."""
    if datasets.find_dataset(name):
        points, classes = datasets.load_dataset(name)
    else:
        points, classes, name = generate_blobs(0, *_SHAPES[name]), None, f"blobs for {name}"
    return f"{name}, {len(points):,} x {points.shape[1]}", points, classes


def generate_embeddings(n, topics, noise, dims=384):
    """Return unit vectors around random topics, with cosine 1 / (1 + noise²) within a topic."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((topics, dims), np.float32)[rng.integers(topics, size=n)]
    vectors += noise * rng.standard_normal((n, dims), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def generate_graph(n, n_edges):
    """Return edges in communities of 50 shuffled rows. A tenth have a uniform random target."""
    rng = np.random.default_rng(0)
    source, permutation = rng.integers(n, size=n_edges), rng.permutation(n)
    community_targets = np.minimum(source // 50 * 50 + rng.integers(50, size=n_edges), n - 1)
    target = np.where(rng.random(n_edges) < 0.9, community_targets, rng.integers(n, size=n_edges))
    return {
        "source": permutation[source],
        "target": permutation[target],
        "similarity": rng.random(n_edges).round(3),
    }


def generate_words(n):
    """Return random names, each with a few misspelled copies."""
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (n // 5, 12), np.uint8)[rng.integers(n // 5, size=n)]
    typos = rng.integers(97, 123, letters.shape, np.uint8)
    return [
        bytes(word).decode() for word in np.where(rng.random(letters.shape) < 0.08, typos, letters)
    ]
