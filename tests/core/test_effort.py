"""`effort` applies to each search, which reports progress and can be canceled."""

import numpy as np
import pytest

from exemplar_core import Items, Options, Points
from exemplar_core.fit import cluster_items

POINTS = np.random.default_rng(0).random((25_000, 2))


def fit_counting_reports(n, **options):
    stages = []
    result = cluster_items(
        Items(Points(POINTS[:n])), Options(**options), lambda stage, *_: stages.append(stage)
    )
    return result, stages.count("local_search")


@pytest.mark.parametrize(("n", "count", "effort"), [(1500, 60, 5), (25_000, 10, 2)])
def test_more_effort_searches_longer_and_does_no_worse(n, count, effort):
    default, default_reports = fit_counting_reports(n, n_clusters=count)
    longer, longer_reports = fit_counting_reports(n, n_clusters=count, effort=effort)
    assert (default.parameters["effort"], longer.parameters["effort"]) == (1, effort)
    assert longer_reports > default_reports
    assert longer.scores["net_similarity"] >= default.scores["net_similarity"] * (1 + 1e-4)


def test_a_long_search_can_be_cancelled():
    reports = []

    def cancel(stage, *_):
        reports.append(stage)
        if reports.count("covering") == 5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        cluster_items(Items(Points(POINTS[:600])), Options(max_distance=0.008, effort=1000), cancel)
