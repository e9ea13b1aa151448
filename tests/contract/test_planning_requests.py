"""Candidates, loads and pairs in a request: what reaches the core, and what is rejected."""

import numpy as np
import pytest

from exemplar_jobs.schemas import Limits
from tests.support.offline import capture_problem, load_inline_job, submit_body, submit_predict

POINTS = {"points": [[0, 0], [0, 1], [9, 9]]}
NAMED = {**POINTS, "ids": ["a", "b", "c"]}
CANDIDATES = {"points": [[0, 0], [9, 8]]}
MATRIX = {"distance": [[1, 5], [2, 4], [6, 0]]}
EDGES = {"source": ["a", "a", "b"], "target": ["b", "n", "n"], "distance": [1, 2, 3]}
COVERAGE = {"objective": "coverage", "n_clusters": 1, "max_distance": 1}


def build_input(**fields):
    return {**POINTS, "candidates": CANDIDATES | fields}


@pytest.mark.parametrize(
    ("fields", "parameters", "expected"),
    [
        (MATRIX, {}, "set `candidates={}`"),
        ({**POINTS, "candidates": {}}, {}, "input.candidates: the rows are read as points"),
        ({"strings": ["a"], "candidates": {}}, {}, "not to strings"),
        (
            {**MATRIX, "candidates": CANDIDATES},
            {},
            "input.candidates.points: applies beside points",
        ),
        (build_input(dataset="d"), {}, "either `candidates.points` or `candidates.dataset`"),
        (build_input(capacity_column="c"), {}, "capacity_column: applies to a table"),
        (build_input(points=[[1]]), {}, "each candidate needs 2 values"),
        (build_input(points=[[1, 2], [3]]), {}, "input.candidates.points[1]: row 1 has 1 values"),
        (build_input(points=[[1, None]]) | {"missing": "mean"}, {}, "candidate 0, column 1"),
        (build_input(points=[[91, 0]]) | {"metric": "haversine"}, {}, "candidates.points[0][0]"),
        (build_input(ids=["x", "x"]), {}, "input.candidates.ids[1]: 'x' is already"),
        (
            build_input(ids=["x"]),
            {},
            "candidates.ids: has 1 values, but the input has 2 candidates",
        ),
        (build_input(opening_costs=[1]), {}, "input.candidates.opening_costs: has 1 values"),
        (build_input(opening_costs=[1, -1]), {}, "input.candidates.opening_costs[1]: an opening"),
        (build_input(opening_costs=[1, np.inf]), {}, "opening_costs[1]: must be a finite number"),
        (build_input(capacities=[None, -1]), {}, "input.candidates.capacities[1]: a capacity"),
        (build_input(roles=["never", "never"]), {}, "input.candidates.roles: every role"),
        (build_input(roles=["never", "yes"]), {}, "input.candidates.roles[1]"),
        (build_input(cost=[1, 2]), {}, "input.candidates.cost: unknown field"),
        (build_input() | {"exemplar_roles": ["never"] * 3}, {}, "use `candidates.roles`"),
        (build_input(), {"n_clusters": 3}, "3 clusters need as many candidates"),
        (
            build_input(),
            {"preference": [1, 2, 3]},
            "give one number, or `candidates.opening_costs`",
        ),
        (
            build_input(opening_costs=[1, 2]),
            {"preference_quantile": 0},
            "either this or `candidates.opening_costs`",
        ),
        (build_input(), {"textbook": True}, "input.candidates: is not part of the published"),
        ({**POINTS, "capacities": [1, 2, 3]}, {}, "takes it in `input.candidates`"),
        ({"distance": [[-1, 2]], "candidates": {}}, {}, "row 0, column 0: the distance -1"),
        ({"edges": EDGES, "candidates": {"ids": ["n"]}}, {}, "'b' is not one of input.candidates"),
        ({"edges": EDGES, "candidates": {"capacities": [1, 2]}}, {}, "in input.candidates.ids"),
        ({"edges": EDGES, "candidates": {}, "weights": [1, 2]}, {}, "list them in `ids`"),
        ({**POINTS, "demands": [1, 2]}, {}, "input.demands: has 2 values"),
        ({**POINTS, "demands": [1, -2, 3]}, {}, "input.demands[1]: a demand must be"),
        ({**POINTS, "demands": [1, 1e308, 1e308]}, {}, "input.demands[1]: is too large to add"),
        ({**POINTS, "demand_column": "d"}, {}, "applies to a dataset"),
        ({**POINTS, "must_link": [[0, 3]]}, {}, "must_link[0][1]: 3 is not a row number from 0"),
        ({**POINTS, "must_link": [[0, -1]]}, {}, "-1 is not a row number"),
        ({**POINTS, "must_link": [["a", "b"]]}, {}, "the rows have no `ids`"),
        ({**POINTS, "must_link": [[0, 1], [0, 1, 2]]}, {}, "input.must_link[1]: Expected `array`"),
        ({**POINTS, "must_link": [0, 1]}, {}, "input.must_link[0]"),
        ({**NAMED, "cannot_link": [["a", "z"]]}, {}, "'z' is neither one of the ids"),
        ({**NAMED, "cannot_link": [["a", 0]]}, {}, "cannot be kept from itself"),
        ({**POINTS, "ids": [1, 2, 3], "must_link": [[0, 1]]}, {}, "a number is an id"),
        ({**POINTS, "must_link": [], "must_link_dataset": "d"}, {}, "not both"),
        (
            POINTS,
            {"min_load": 3, "max_load": 2},
            "max_load: must be at least `min_load`, which is 3",
        ),
        (POINTS, {"max_load": 0}, "parameters.max_load"),
        (POINTS, {"objective": "coverage", "max_distance": 1}, "coverage needs `n_clusters`"),
        (POINTS, {"objective": "coverage", "n_clusters": 1}, "coverage needs `max_distance`"),
        (POINTS, COVERAGE | {"outlier_distance": 1}, "combined with `objective=coverage`"),
        ({"similarity": [[1]]}, {"outlier_distance": 1}, "does not suit similarity"),
    ],
)
def test_invalid_request_error_names_the_cause(fields, parameters, expected):
    assert (
        expected in capture_problem(submit_body, {"input": fields, "parameters": parameters}).detail
    )


@pytest.mark.parametrize(
    ("fields", "parameters"),
    [(build_input(), {}), ({**POINTS, "must_link": [[0, 1]]}, {}), (POINTS, {"max_load": 2})],
)
def test_candidates_and_constraints_require_variant_ap(fields, parameters):
    request = {"input": fields, "parameters": parameters, "variant": "minimax"}
    assert "requires `variant=ap`" in capture_problem(submit_body, request).detail


def test_the_candidates_reach_the_core():
    fields = build_input(opening_costs=[3, 0], capacities=[None, 2], roles=["always", "allowed"])
    items = load_inline_job({"input": fields | {"demands": [1, 0, 2]}}).to_items()
    candidates = items.candidates
    assert (candidates.n, candidates.points.tolist()) == (2, CANDIDATES["points"])
    assert (candidates.opening_costs.tolist(), candidates.capacities.tolist()) == (
        [3, 0],
        [np.inf, 2],
    )
    assert (candidates.roles.tolist(), items.roles, items.demands.tolist()) == (
        [2, 0],
        None,
        [1, 0, 2],
    )


def test_a_square_matrix_of_candidates_is_not_mirrored():
    triangle = [[7, 0, 0], [1, 8, 0], [2, 3, 9]]
    items = load_inline_job({"input": {"distance": triangle, "candidates": {}}}).to_items()
    assert (items.data.values.tolist(), items.candidates.n) == (triangle, 3)


@pytest.mark.parametrize(
    ("targets", "candidates", "expected_targets", "count"),
    [
        (["b", "n", "n"], {}, [0, 1, 1], 2),
        (["b", "n", "n"], {"ids": ["n", "unused", "b"]}, [2, 0, 0], 3),
        ([1, 0, 0], {}, [1, 0, 0], 2),
        ([1, 0, 0], {"opening_costs": [1, 2, 3]}, [1, 0, 0], 3),
    ],
)
def test_edge_sources_and_targets_are_indexed_separately(
    targets, candidates, expected_targets, count
):
    items = load_inline_job(
        {"input": {"edges": EDGES | {"target": targets}, "candidates": candidates}}
    ).to_items()
    assert (items.data.n, items.data.source.tolist()) == (2, [0, 0, 1])
    assert (items.candidates.n, items.data.target.tolist()) == (count, expected_targets)


@pytest.mark.parametrize(
    ("ids", "pair"),
    [(None, [2, 0]), ("abc", ["c", "a"]), ("abc", [2, 0]), ([2, 1, 0], [0, 2]), ("789", [9, 7])],
)
def test_pair_endpoints_resolve_as_ids_before_row_indices(ids, pair):
    fields = {**POINTS, "ids": ids and list(ids), "cannot_link": [pair], "must_link": []}
    items = load_inline_job({"input": fields}).to_items()
    assert (items.cannot_link.tolist(), items.must_link) == ([[2, 0]], None)


def test_long_arrays_are_read_in_slices_and_checked_against_limits():
    n = 30_000
    pairs = [[row, row + 1] for row in range(n - 1)]
    candidates = {"points": [[row] for row in range(n)], "capacities": [None, 1.5] * (n // 2)}
    fields = {"points": candidates["points"], "must_link": pairs, "candidates": candidates}
    items = load_inline_job({"input": fields}).to_items()
    assert items.must_link.tolist() == pairs
    assert items.candidates.capacities[-2:].tolist() == [np.inf, 1.5]
    pairs[-1] = [0, 0.5]
    assert (
        capture_problem(submit_body, {"input": fields}).errors[0].location
        == f"input.must_link[{n - 2}][1]"
    )
    for oversized in ({"candidates": candidates}, {"must_link": pairs[:50]}):
        assert (
            "max_rows"
            in capture_problem(
                submit_body, {"input": POINTS | oversized}, Limits(max_rows=9)
            ).detail
        )


def test_a_new_row_of_a_matrix_needs_a_value_for_each_candidate():
    parent = submit_body({"input": {**MATRIX, "candidates": {}}})
    problem = capture_problem(submit_predict, {"input": {"distance": [[1, 2, 3]]}}, parent)
    assert "needs 2 values, one per candidate" in problem.detail
