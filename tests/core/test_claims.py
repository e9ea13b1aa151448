"""The counts, bounds, parameters and approximations that a result reports are correct."""

import numpy as np
import pytest

from exemplar_core import ClusteringError, Edges, Points
from exemplar_core.similarity import quantile
from exemplar_core.solver import tuning
from tests.core import oracle
from tests.core.samples import (
    MODES,
    compute_similarities,
    generate_blobs,
    generate_separated_blobs,
    run_fit,
)

SEARCH_VARIANTS = ["adaptive", "partition_adaptive", "genetic", "gs_ga"]


def count_min_line_cover(positions, radius):
    """Greedy interval cover: serve the leftmost uncovered row from the rightmost row in range."""
    count, covered_to = 0, -np.inf
    for position in positions:
        if position > covered_to:
            count, covered_to = count + 1, positions[positions <= position + radius].max() + radius
    return count


@pytest.mark.parametrize(
    ("n", "radius", "is_even"),
    [
        *[(99, 1, True), (3000, 1, True), (1001, 3, True), (2000, 9, False)],
        pytest.param(3000, 260, False, marks=pytest.mark.long),
    ],
)
def test_the_tight_count_of_a_line_is_reached_and_one_fewer_is_impossible(n, radius, is_even):
    rng = np.random.default_rng(n)
    positions = np.arange(n, dtype=float) if is_even else np.sort(rng.uniform(0, n, n))
    line, min_count = (
        Points(rng.permutation(positions)[:, None], "euclidean"),
        count_min_line_cover(positions, radius),
    )
    assert len(run_fit(line, max_distance=radius, n_clusters=min_count).exemplars) == min_count
    cover = run_fit(line, max_distance=radius, certify=True)
    assert len(cover.exemplars) == cover.scores["min_clusters_bound"] == min_count
    with pytest.raises(ClusteringError, match=f"impossible.*closest count is {min_count}"):
        run_fit(line, max_distance=radius, n_clusters=min_count - 1)


@pytest.mark.parametrize("is_ring", [False, True])
@pytest.mark.parametrize("n", [30, 601, 3000])
def test_the_tight_count_of_a_chain_is_reached(n, is_ring):
    rng, edges = np.random.default_rng(n), np.arange(n - (not is_ring))
    names = rng.permutation(n)
    chain = Edges(names[edges], names[(edges + 1) % n], rng.random(len(edges)), n)
    assert run_fit(chain, n_clusters=-(-n // 3)).labels.min() == 0


@pytest.mark.parametrize("dims", [1, 2])
def test_a_cover_from_a_sample_of_the_rows_serves_them_all(dims, monkeypatch):
    points = Points(np.random.default_rng(0).random((2000, dims)), "euclidean")
    full = run_fit(points, max_distance=0.11 * dims)
    monkeypatch.setattr(tuning, "MAX_COVER_EDGES", 50_000)
    sampled = run_fit(points, max_distance=0.11 * dims, certify=True)
    assert sampled.labels.min() == 0
    assert sampled.scores["min_clusters_bound"] <= len(full.exemplars)
    assert len(sampled.exemplars) <= len(full.exemplars) + 1


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 5},
        {"n_clusters": 5, "textbook": True},
        {"n_clusters": 5, "variant": "landmark", "n_landmarks": 20},
        {"max_distance": 9.0},
        *({"variant": variant} for variant in SEARCH_VARIANTS),
    ],
    ids=str,
)
def test_internal_preference_is_excluded_from_the_scores(options):
    points = generate_blobs(1, 50)
    result, similarity = run_fit(points, certify=True, **options), compute_similarities(points)
    similarity[similarity < -options.get("max_distance", np.inf)] = -np.inf
    scores, best = result.scores, oracle.solve_optimum(similarity, 0.0, len(result.exemplars))
    assert scores["net_similarity"] == pytest.approx(result.similarities.sum())
    assert scores["optimality_gap"] >= 1 - best / scores["net_similarity"] - 1e-12
    assert (result.parameters["preference"] is None) != options.get("textbook", False)


@pytest.mark.parametrize(("variant", "textbook"), [mode for mode in MODES if mode[0] != "auto"])
def test_a_reported_preference_gives_the_same_clustering(variant, textbook):
    points = generate_blobs(2, 260, center_count=7)
    extra = {"n_landmarks": 90} if variant == "landmark" else {}
    requests = [{}] if variant in SEARCH_VARIANTS else [{}, {"n_clusters": 6}, {"damping": 0.5}]
    for options in requests:
        first = run_fit(points, variant=variant, textbook=textbook, **options, **extra)
        parameters = first.parameters | {"n_clusters": None}
        assert parameters.pop("scale") == "none"  # it is part of the input, not an option
        if parameters["preference"] is None:
            assert variant in SEARCH_VARIANTS or "n_clusters" in options
        else:
            plain = "ap" if variant in [*SEARCH_VARIANTS, "golden_section"] else variant
            assert (
                run_fit(points, variant=plain, **parameters).labels.tolist()
                == first.labels.tolist()
            )


def test_trial_without_message_passing_reports_no_preference():
    results = [
        run_fit(np.random.default_rng(seed).random((300, 2)), variant="adaptive")
        for seed in range(8)
    ]
    for result in results:
        (selected, *_) = (
            point
            for point in result.search
            if point.silhouette == pytest.approx(result.scores["silhouette"], abs=1e-12)
        )
        assert (selected.preference is None) == (result.iterations == 0)
    assert {result.iterations == 0 for result in results} == {False, True}


@pytest.mark.parametrize(
    ("n", "options", "codes"),
    [
        (300, {}, []),
        (3000, {"textbook": True}, []),
        (3000, {"n_clusters": 3}, ["coarse_level"]),
        (300, {"variant": "landmark", "n_landmarks": 50}, ["landmark_sample"]),
        (300, {"variant": "landmark"}, []),
        (300, {"max_iter": 5}, ["iteration_limit"]),
        (10_001, {"textbook": True, "preference": -30.0}, ["sampled_silhouette"]),
    ],
)
def test_approximations_are_reported(n, options, codes):
    result = run_fit(generate_separated_blobs(0, n, 20)[0], **options)
    actual = [notice.code for notice in result.approximations]
    assert actual in (codes, [*codes, "reinforced_preferences"] if codes else [])


def test_reinforced_preferences_and_a_sampled_median_are_named(monkeypatch):
    monkeypatch.setattr(quantile, "MAX_EXACT_ROWS", 500)
    grid = np.indices((5,) * 4).reshape(4, -1).T.astype(float)
    codes = [notice.code for notice in run_fit(grid).approximations]
    assert codes == ["reinforced_preferences", "sampled_preference"]
    assert run_fit(generate_blobs(0, 600), textbook=True).approximations == []


def test_search_that_exhausts_its_candidates_reports_no_limit():
    points, roles = generate_separated_blobs(0, 9, 3)[0], np.array([0] * 3 + [1] * 6)
    assert run_fit(points, roles=roles, variant="adaptive").approximations == []
    limited = run_fit(generate_separated_blobs(0, 24, 12)[0], variant="adaptive")
    assert "search_limit" in [notice.code for notice in limited.approximations]
