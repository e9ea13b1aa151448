"""A parameter that would be ignored, or that has no meaning for the input, is rejected."""

from typing import get_args

import pytest

from exemplar_core import Variant
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.validation.rules import VARIANTS
from tests.support.offline import capture_problem, load_inline_job, submit_body

POINTS = {"points": [[0, 0], [0, 1], [9, 9]]}
MATRIX = {"similarity": [[None, 1], [1, None]]}
INCOMPLETE_MATRIX = {"similarity": [[0, None], [1, 0]]}
EDGES = {"edges": {"source": [0], "target": [1], "similarity": [1]}}
STRINGS = {"strings": ["a", "b"]}

FIXED_PREFERENCE = {"ap", "path", "minimax", "geodesic", "partition", "landmark"}
ADAPTIVE = {"adaptive", "partition_adaptive"}
GENETIC = {"genetic", "gs_ga"}
ALL = set(VARIANTS)


def find_accepting_variants(input_fields, parameters):
    accepted = set()
    for variant in VARIANTS:
        try:
            submit_body({"input": input_fields, "variant": variant, "parameters": parameters})
        except ProblemError:
            continue
        accepted.add(variant)
    return accepted


@pytest.mark.parametrize(
    ("input_fields", "parameters", "variants"),
    [
        (POINTS, {"damping": 0.5, "certify": True, "seed": 3}, ALL),
        (POINTS, {"textbook": True}, ALL - {"auto"}),
        (POINTS, {"preference": -1}, FIXED_PREFERENCE | ADAPTIVE),
        (POINTS, {"preference": [1, 2, 3]}, FIXED_PREFERENCE),
        (POINTS, {"preference_quantile": 0}, FIXED_PREFERENCE | ADAPTIVE),
        (POINTS, {"n_clusters": 3}, FIXED_PREFERENCE | {"auto", "golden_section"}),
        (POINTS, {"min_clusters": 2, "max_clusters": 2}, ADAPTIVE | GENETIC),
        (POINTS, {"max_distance": 0}, ALL - {"path", "minimax", "geodesic", "landmark"}),
        (POINTS, {"n_partitions": 2}, {"partition", "partition_adaptive"}),
        (POINTS, {"n_neighbors": 2, "radius": 1}, {"geodesic"}),
        (POINTS, {"n_landmarks": 2, "rounds": 1}, {"landmark"}),
        (POINTS, {"population": 4, "mutation_rate": 0}, GENETIC),
        (POINTS, {"effort": 30}, ALL),
        (POINTS, {"margin": 0}, {"gs_ga"}),
        (MATRIX, {}, ALL),
        (INCOMPLETE_MATRIX, {}, ALL - ADAPTIVE - GENETIC - {"landmark"}),
        (EDGES, {}, ALL - ADAPTIVE - GENETIC - {"landmark"}),
        (EDGES, {"certify": True}, ALL - ADAPTIVE - GENETIC - {"auto", "landmark", "path"}),
        (EDGES, {"n_neighbors": 2}, set()),
    ],
)
def test_parameters_are_accepted_by_the_expected_variants(input_fields, parameters, variants):
    assert find_accepting_variants(input_fields, parameters) == variants


@pytest.mark.parametrize(
    ("input_fields", "parameters", "expected"),
    [
        (POINTS, {"preference": 0, "n_clusters": 2}, "give only one"),
        ({**POINTS, "metric": "cosine"}, {"min_similarity": 0.9}, "use `max_distance`"),
        (MATRIX, {"max_distance": 1}, "use `min_similarity`"),
        (POINTS, {"effort": 30, "textbook": True}, "which `textbook` omits"),
        (POINTS, {"effort": 0}, "parameters.effort"),
        (POINTS, {"n_clusters": 4}, "parameters.n_clusters: 4 clusters need as many rows"),
        (EDGES, {"n_clusters": 3}, "the input has 2"),
        ({**POINTS, "metric": "jaccard", "scale": "minmax"}, {}, "unscaled zeros and ones"),
        ({**POINTS, "metric": "jaccard", "missing": "mean"}, {}, "which a mean is not"),
        (STRINGS, {"silhouette_metric": "euclidean"}, "only to points"),
        ({**POINTS, "metric": "levenshtein"}, {}, "compares strings"),
        ({**STRINGS, "metric": "cosine"}, {}, "levenshtein or jaro_winkler"),
        ({**MATRIX, "metric": "cosine"}, {}, "already says"),
        ({**EDGES, "scale": "standard"}, {}, "applies to points"),
        ({**STRINGS, "missing": "drop"}, {}, "applies to points"),
        ({**POINTS, "metric": "gower", "scale": "minmax"}, {}, "scales each column itself"),
        ({**POINTS, "metric": "haversine", "scale": "minmax"}, {}, "unscaled degrees"),
        ({"points": [[1, 2, 3]], "metric": "haversine"}, {}, "exactly 2"),
        ({"points": [[10, 20], [120, 20]], "metric": "haversine"}, {}, "row 1 has the latitude"),
        ({"points": [[1], [2]], "metric": "correlation"}, {}, "at least 2 columns"),
    ],
)
def test_invalid_combination_error_names_the_cause(input_fields, parameters, expected):
    assert (
        expected
        in capture_problem(submit_body, {"input": input_fields, "parameters": parameters}).detail
    )


def test_min_clusters_above_the_row_count_is_rejected():
    request = {"input": POINTS, "variant": "adaptive", "parameters": {"min_clusters": 4}}
    problem = capture_problem(submit_body, request)
    assert (problem.status, problem.errors[0].location) == (422, "parameters.min_clusters")
    assert (
        load_inline_job({**request, "parameters": {"max_clusters": 4}}).spec.variant == "adaptive"
    )


def test_schema_and_core_declare_the_same_variants():
    """The import rules forbid sharing one list."""
    assert set(get_args(Variant)) == ALL
