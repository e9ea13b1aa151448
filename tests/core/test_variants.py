"""Each variant implements its published method, on every input type that it accepts."""

import numpy as np
import pytest
from sklearn.datasets import make_circles, make_moons

from exemplar_core import ClusteringError, Matrix, Points, Role, Strings
from exemplar_core.scores.silhouette import SilhouetteScorer
from exemplar_core.similarity.leaf_order import build_leaf_order
from exemplar_core.variants.registry import VARIANTS
from tests.core import oracle
from tests.core.samples import (
    build_space,
    canonicalize_labels,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    matrix_to_edges,
    run_fit,
)

SEARCHING = ["adaptive", "partition_adaptive", "genetic", "gs_ga"]
OTHERS = [variant for variant in VARIANTS if variant not in SEARCHING]
MOONS = make_moons(400, noise=0.05, random_state=0)
CIRCLES = make_circles(400, noise=0.04, factor=0.5, random_state=0)


@pytest.mark.parametrize("kind", ["points", "ties", "asymmetric", "graph", "far"])
def test_minimax_distances_equal_the_oracles(kind):
    points = generate_blobs(0, 90).round(0 if kind == "ties" else 9)
    if kind == "far":
        points[:12] *= np.logspace(5, 38, 12)[:, None]
    similarity, data = compute_similarities(points), Points(points)
    if kind in ("asymmetric", "graph"):
        similarity = similarity * np.random.default_rng(0).uniform(1, 2, (90, 90))
        similarity[similarity < -6] = -np.inf
        data = Matrix(similarity) if kind == "asymmetric" else matrix_to_edges(similarity)
    actual = build_leaf_order(build_space(data)).compute_path_similarities(np.arange(90), 0.0)
    np.testing.assert_allclose(
        -actual,
        oracle.compute_minimax(-np.maximum(similarity, similarity.T)),
        rtol=1e-7 if kind == "far" else 1e-12,
    )


def test_path_keeps_plain_exemplars_and_breaks_ties_by_nearness():
    points = generate_blobs(1, 150)
    result, distance = run_fit(points, variant="path"), -compute_similarities(points)
    assert result.exemplars.tolist() == run_fit(points).exemplars.tolist()
    path_distances, direct = (
        oracle.compute_minimax(distance)[:, result.exemplars],
        distance[:, result.exemplars],
    )
    assert result.labels.tolist() == [
        min(zip(*pair, range(150), strict=False))[2]
        for pair in zip(path_distances, direct, strict=True)
    ]


def test_geodesic_similarities_are_shortest_paths():
    points = generate_blobs(2, 120)
    lengths = oracle.compute_distances(points, points, "euclidean")
    is_near = (lengths <= np.sort(lengths)[:, 4, None]) & (lengths <= 1.5)
    expected = oracle.compute_shortest_paths(np.where(is_near | is_near.T, lengths, np.inf))
    result = run_fit(points, variant="geodesic", n_neighbors=4, radius=1.5, preference=-5.0)
    np.testing.assert_allclose(-result.similarities, expected[:, result.exemplars].min(axis=1))


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize(
    ("variant", "shape"), [("minimax", MOONS), ("minimax", CIRCLES), ("geodesic", CIRCLES)]
)
def test_curved_clusters_are_recovered(variant, shape, textbook):
    points, classes = shape
    assert canonicalize_labels(
        run_fit(points, variant=variant, n_clusters=2, textbook=textbook).labels
    ) == canonicalize_labels(classes)


def test_the_golden_section_preference_follows_a_shift():
    similarity = compute_similarities(generate_blobs(3, 400))
    expected = 0.6180339887 * similarity.min()
    for data, shift in (Points(generate_blobs(3, 400)), 0), (Matrix(similarity + 100), 100):
        actual = run_fit(data, variant="golden_section").parameters["preference"]
        assert actual == pytest.approx(expected + shift, rel=1e-6)


@pytest.mark.parametrize(("n", "center_count"), [(120, 3), (600, 11), (2500, 2), (2500, 14)])
@pytest.mark.parametrize("variant", SEARCHING)
def test_searches_find_the_true_count(variant, n, center_count):
    points, classes = generate_separated_blobs(n, n, center_count)
    result = run_fit(points, variant=variant)
    assert canonicalize_labels(result.labels) == canonicalize_labels(classes)
    assert result.scores["silhouette"] == pytest.approx(
        max(point.silhouette or -1 for point in result.search)
    )


@pytest.mark.parametrize("variant", SEARCHING)
def test_textbook_searches_find_the_true_count(variant):
    points, classes = generate_separated_blobs(0, 200, 5)
    result = run_fit(points, variant=variant, textbook=True)
    assert (canonicalize_labels(result.labels), result.converged) == (
        canonicalize_labels(classes),
        True,
    )


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize("variant", SEARCHING)
def test_searches_respect_min_and_max_clusters(variant, textbook):
    points, _ = generate_separated_blobs(0, 200, 4)
    assert (
        7
        <= len(
            run_fit(
                points, variant=variant, textbook=textbook, min_clusters=7, max_clusters=9
            ).exemplars
        )
        <= 9
    )
    assert len(run_fit(points, variant=variant, textbook=textbook, max_clusters=3).exemplars) <= 3


@pytest.mark.parametrize("variant", SEARCHING)
def test_no_clustering_is_scored_twice(variant, monkeypatch):
    scored, score = [], SilhouetteScorer.score_labels
    monkeypatch.setattr(
        SilhouetteScorer,
        "score_labels",
        lambda self, labels, count: scored.append(labels.tobytes()) or score(self, labels, count),
    )
    run_fit(generate_blobs(4, 300), variant=variant)
    assert len(set(scored[:-1])) == len(scored[:-1]) > 3


def test_unconverged_run_is_never_selected():
    result = run_fit(
        generate_blobs(5, 200), variant="genetic", textbook=True, max_iter=72, convergence_iter=40
    )
    assert {point.converged for point in result.search} == {False, True}
    assert result.converged
    assert result.scores["silhouette"] == pytest.approx(
        max(point.silhouette or -1 for point in result.search if point.converged)
    )


def test_gs_ga_stops_early_only_if_the_gain_exceeds_margin():
    points, _ = generate_separated_blobs(0, 400, 2)
    points[::50] *= 1.2
    options = {"variant": "gs_ga", "textbook": True}
    assert len(run_fit(points, margin=-1.0, **options).search) == 2
    assert len(run_fit(points, margin=1.0, **options).search) > 2


def test_a_search_needs_every_pair():
    similarity = compute_similarities(generate_blobs(0, 30))
    with pytest.raises(ClusteringError, match="every pair"):
        run_fit(Matrix(np.where(similarity < -50, np.nan, similarity)), variant="adaptive")


def test_landmark_comes_near_the_full_solution():
    points = generate_blobs(6, 6000, 4, center_count=12)
    sampled, full = (
        run_fit(points, variant="landmark", n_clusters=12, n_landmarks=400),
        run_fit(points, n_clusters=12),
    )
    assert sampled.similarities.sum() > 1.02 * full.similarities.sum()


def test_landmark_finds_rare_candidates_and_rare_distinct_rows():
    points, roles = generate_blobs(7, 3000), np.full(3000, Role.NEVER)
    roles[[5, 900, 2999]] = Role.ALLOWED, Role.ALWAYS, Role.ALLOWED
    options = {"variant": "landmark", "n_landmarks": 20, "n_clusters": 3}
    assert run_fit(points, roles=roles, **options).exemplars.tolist() == [5, 900, 2999]
    points[2:] = 0
    assert run_fit(points, **options).labels[:3].tolist() == [0, 1, 2]


def generate_inputs():
    points = generate_blobs(8, 90)
    similarity = compute_similarities(points)
    return {
        "haversine": Points(points * 5, "haversine"),
        "gower": Points(points, "gower"),
        "similarity": Matrix(np.exp(similarity / 50)),
        "distance": Matrix(np.sqrt(-similarity).astype(np.float32), is_distance=True),
        "strings": Strings([f"{x:.0f}{y:.1f}" for x, y in points]),
        "edges": matrix_to_edges(np.where(similarity > -60, 60 + similarity, -np.inf)),
    }


@pytest.mark.parametrize(
    ("variant", "kind"),
    [
        (variant, kind)
        for variant in VARIANTS
        for kind in generate_inputs()
        if kind != "edges" or variant not in [*SEARCHING, "landmark"]
    ],
)
def test_every_variant_on_every_input(variant, kind):
    weights, roles = 1.0 + np.arange(90) % 3, np.array([Role.ALWAYS] + [Role.NEVER] * 9 + [0] * 80)
    modes = [{}] + [{"textbook": True}] * (variant != "auto")
    for options in modes + [{"n_clusters": 6}] * (variant in OTHERS):
        result = run_fit(generate_inputs()[kind], weights, roles, variant=variant, **options)
        assert result.labels[result.exemplars].tolist() == list(range(len(result.exemplars)))
        assert (result.exemplars[0], result.labels.min()) == (0, 0)
        assert result.exemplars[1:].min(initial=90) >= 10
        assert len(result.exemplars) == options.get("n_clusters", len(result.exemplars))
        assert np.isfinite(result.similarities).all()


@pytest.mark.parametrize("arms", [2, 3, 4, 5])
def test_path_gives_each_arm_of_a_spiral_an_exemplar(arms):
    classes, position = np.divmod(np.arange(arms * 200), 200)
    radius = 1 + position / 50
    angle = 2 * np.pi * classes / arms + radius
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    points += np.random.default_rng(arms).normal(0, 0.01, points.shape)
    assert canonicalize_labels(
        run_fit(points, variant="path", n_clusters=arms).labels
    ) == canonicalize_labels(classes)


@pytest.mark.parametrize("variant", SEARCHING)
def test_a_search_under_a_threshold_reaches_the_counts_that_it_allows(variant):
    rng = np.random.default_rng(0)
    pairs = np.repeat(rng.normal(size=(150, 16)), 2, axis=0) + rng.normal(0, 0.01, (300, 16))
    weights = 10 ** rng.uniform(-6, 6, 300)
    result = run_fit(Points(pairs, "cosine"), weights, variant=variant, max_distance=0.05)
    assert canonicalize_labels(result.labels) == (np.arange(300) // 2).tolist()


def test_textbook_genetic_search_uses_the_requested_parameters():
    points, options = (
        generate_separated_blobs(0, 120, 3)[0],
        {"textbook": True, "convergence_iter": 12},
    )
    result = run_fit(points, variant="genetic", population=30, generations=1, **options)
    assert (len(result.search), result.parameters["convergence_iter"]) == (30, 12)
    plain = run_fit(points, preference=result.parameters["preference"], **options)
    assert plain.iterations == result.iterations


def test_the_published_gs_ga_gives_the_genetic_result_even_where_the_median_scores_better():
    outcomes = set()
    for seed in range(6):
        points = generate_separated_blobs(seed, 200, 12)[0]
        options = {"textbook": True, "population": 2, "generations": 1, "seed": seed}
        both, genetic = (
            run_fit(points, variant="gs_ga", margin=2.0, **options),
            run_fit(points, variant="genetic", **options),
        )
        assert both.labels.tolist() == genetic.labels.tolist()
        outcomes.add(
            max(point.silhouette or -1 for point in both.search) > both.scores["silhouette"] + 0.01
        )
    assert True in outcomes


def test_textbook_adaptive_scan_takes_large_steps_above_max_clusters():
    result = run_fit(
        generate_blobs(0, 300), variant="adaptive", textbook=True, preference=-2.0, max_clusters=6
    )
    first, second, *_ = result.search
    assert first.n_clusters > 10
    assert second.preference == pytest.approx(first.preference - 20 * (first.n_clusters - 2))
