"""A memory budget error advises a change, after which the job fits the budget."""

import numpy as np
import pytest

from exemplar_core import ClusteringError, Items, Matrix, Options, Points, Strings
from exemplar_core.fit import cluster_items
from exemplar_core.solver import tuning
from tests.core.samples import compute_similarities, generate_blobs

POINTS, SAMPLED = generate_blobs(0, 40_000), {"variant": "landmark", "n_landmarks": 500}
WORDS = Strings([f"{number * 7919:x}" for number in range(4000)])
IDS = Points(np.arange(3000.0)[:, None] % 1000, categorical=np.ones(1, bool))
FIXED_COUNT = {"n_clusters": 3}


def cluster_with_budget(megabytes, data, options):
    data = Points(data) if isinstance(data, np.ndarray) else data
    return cluster_items(Items(data), Options(**options), memory_bytes=megabytes * 2**20)


@pytest.mark.parametrize(
    ("megabytes", "data", "options", "advice", "advised_options"),
    [
        (20, POINTS, {"textbook": True, **FIXED_COUNT}, "Omit `textbook`", FIXED_COUNT),
        (20, POINTS, {"certify": True, **FIXED_COUNT}, "Omit `certify`", FIXED_COUNT),
        (20, POINTS, {"max_distance": 0.05}, "Lower `max_distance`", {"max_distance": 1e-4}),
        (20, POINTS, {"n_clusters": 1000}, "Lower `n_clusters`", FIXED_COUNT),
        (20, WORDS, {}, "`variant=ap` with `max_distance`", {"max_distance": 1}),
        (20, WORDS, {"variant": "landmark"}, "Lower `n_landmarks`", SAMPLED),
        (10, Matrix(compute_similarities(POINTS[:2000])), {}, "`variant=landmark`", SAMPLED),
    ],
    ids=lambda value: str(value) if isinstance(value, str | dict) else "",
)
def test_advised_options_fit_the_budget(
    megabytes, data, options, advice, advised_options, monkeypatch
):
    monkeypatch.setattr(tuning, "MIN_FINAL_SAMPLE_SIZE", 0)
    with pytest.raises(ClusteringError, match=advice) as raised:
        cluster_with_budget(megabytes, data, options)
    assert raised.value.code == "memory_budget_exceeded"
    assert (cluster_with_budget(megabytes, data, advised_options).labels >= 0).all()


def test_many_categories_get_advice_to_use_gower():
    with pytest.raises(ClusteringError, match="`metric=gower`"):
        cluster_with_budget(60, IDS, FIXED_COUNT)
    assert (
        len(
            cluster_with_budget(
                60, Points(IDS.values, "gower", categorical=IDS.categorical), FIXED_COUNT
            ).exemplars
        )
        == 3
    )


def test_matrix_with_forbidden_pairs_gets_no_landmark_advice():
    values = compute_similarities(POINTS[:2000])
    values[0, 1] = np.nan
    with pytest.raises(ClusteringError, match="`variant=ap` with a threshold"):
        cluster_with_budget(10, Matrix(values), {})
    assert (cluster_with_budget(10, Matrix(values), {"min_similarity": -0.05}).labels >= 0).all()
