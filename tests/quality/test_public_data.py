"""Quality on the public data sets, and the papers' figures."""

import numpy as np
import pytest

from exemplar_core import Points
from tests.core.samples import canonicalize_labels, run_fit
from tests.support.datasets import load_dataset
from tests.support.published import GOLDEN_SECTION_TABLE

pytestmark = pytest.mark.usefixtures("shared")


def mark_long(*names):
    return [pytest.param(name, marks=pytest.mark.long) for name in names]


NUMERIC_SETS = [
    *GOLDEN_SECTION_TABLE,
    *["toyproblem", "balance-scale", "spiral", "jain", "flame", "aggregation", "pathbased"],
    *["compound", "R15", "D31", "s1", "s2", "a1", "a3", "unbalance", "chainlink", "atom"],
    *["optdigits", "satimage", *mark_long("pendigits", "mopsi-finland", "letter")],
]


def test_the_toy_problem():
    for textbook in False, True:
        result = run_fit(load_dataset("toyproblem")[0], textbook=textbook)
        assert result.exemplars.tolist() == [2, 6, 19]
        assert result.scores["silhouette"] == pytest.approx(0.437849, abs=1e-6)


@pytest.mark.parametrize("name", NUMERIC_SETS)
def test_the_default_converges_and_is_no_worse_than_textbook_mode(name):
    points, _ = load_dataset(name)
    default, textbook = run_fit(points), run_fit(points, textbook=True)
    assert default.converged
    assert default.scores["net_similarity"] >= textbook.scores["net_similarity"] * (1 + 1e-12)


@pytest.mark.parametrize("name", ["s2", *mark_long("optdigits", "satimage")])
def test_the_certified_gap_is_at_most_one_percent(name):
    assert 0 <= run_fit(load_dataset(name)[0], certify=True).scores["optimality_gap"] <= 0.01


@pytest.mark.parametrize("name", GOLDEN_SECTION_TABLE)
def test_the_golden_section_papers_table(name):
    points, (_, golden, genetic) = (
        Points(load_dataset(name)[0], scale="maxabs"),
        GOLDEN_SECTION_TABLE[name],
    )
    options = {"silhouette_metric": "sqeuclidean", "convergence_iter": 15}
    assert (
        round(run_fit(points, variant="genetic", **options).scores["silhouette"], 3) >= genetic[2]
    )
    if name != "synthetic-control":  # its printed preference is not that of the public data
        result = run_fit(points, variant="golden_section", textbook=True, **options)
        actual = result.parameters["preference"], len(result.exemplars), result.scores["silhouette"]
        assert actual == pytest.approx(golden, abs=5.1e-4)


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize("name", ["spiral", "chainlink"])
def test_path_recovers_the_shapes(name, textbook):
    points, classes = load_dataset(name)
    result = run_fit(points, variant="path", n_clusters=len(set(classes)), textbook=textbook)
    assert canonicalize_labels(result.labels) == canonicalize_labels(classes)


@pytest.mark.parametrize("name", ["R15", "D31", "a1", *mark_long("s1", "s2", "a3")])
def test_adaptive_finds_the_true_count(name):
    points, classes = load_dataset(name)
    assert len(run_fit(points, variant="adaptive").exemplars) == len(np.unique(classes))


def test_search_does_not_select_a_run_in_its_initial_transient():
    """With 15 stable iterations, some runs on glass stop at 2 or 3 clusters, and score well."""
    points, options = Points(load_dataset("glass")[0], scale="maxabs"), {"textbook": True}
    result = run_fit(
        points, variant="genetic", convergence_iter=15, silhouette_metric="sqeuclidean", **options
    )
    reference = run_fit(points, preference=result.parameters["preference"], **options)
    assert len(result.exemplars) == len(reference.exemplars)
